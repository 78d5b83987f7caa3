"""How JAX shares a machine's GPU. JAX reads this when it starts, so it is not imported here."""

import os


def share_gpu() -> None:
    """Take memory as it is needed. Otherwise each process claims three quarters of the GPU."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
