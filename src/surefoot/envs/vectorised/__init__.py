"""A Gymnasium vector environment, taken as it is: each of its copies becomes a `Simulator`."""
