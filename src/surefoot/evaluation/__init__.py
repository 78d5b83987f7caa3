"""Rollouts, sensor noise, statistics and races."""
