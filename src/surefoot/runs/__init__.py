"""The run directory, which is the only link between the stages."""
