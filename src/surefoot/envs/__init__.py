"""Simulators: known tasks, compiled ports and the Gymnasium adapter."""
