"""Whether a run's policy is any good, on the evidence that the run stores, and what to do next."""
