"""Loading a stored policy, acting with it and exporting it."""
