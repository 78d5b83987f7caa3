"""Off-policy learners, as pure functions over pytrees."""
