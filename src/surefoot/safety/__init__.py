"""The stated risk, its calibration, and the guardrails that act on it."""
