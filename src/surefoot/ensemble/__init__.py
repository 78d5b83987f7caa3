"""Turning a run's checkpoints into one policy."""
