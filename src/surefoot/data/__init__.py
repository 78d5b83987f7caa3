"""Transitions in memory: the replay buffer, its scales, and the episodes among them."""
