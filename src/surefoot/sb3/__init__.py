"""Surefoot for Stable-Baselines3 users."""
