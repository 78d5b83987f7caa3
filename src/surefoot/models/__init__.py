"""What the log alone can tell: a model of the dynamics, and each policy's risk and value."""
