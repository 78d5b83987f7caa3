"""Loading a stored policy, acting with it, measuring it and exporting it."""
