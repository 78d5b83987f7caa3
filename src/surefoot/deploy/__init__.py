"""Loading a stored policy, acting with it, measuring it and exporting it."""

from typing import Any


def __getattr__(name: str) -> Any:
    if name == "risk_quality":  # on first use, so that loading a policy does not import SciPy
        from surefoot.deploy.quality import risk_quality

        return risk_quality
    raise AttributeError(f"module 'surefoot.deploy' has no attribute {name!r}")
