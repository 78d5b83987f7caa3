"""Telling a run's own simulator from another, by reading it and by replaying a few steps."""
