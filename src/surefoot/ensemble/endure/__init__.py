"""ENDURE as published: subsets of checkpoints, their validation, and the votes by risk."""
