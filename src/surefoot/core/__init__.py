"""Records, protocols, settings, errors and networks that every other package shares."""
