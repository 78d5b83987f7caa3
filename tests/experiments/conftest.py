"""What the sweep tests share."""

import pytest


@pytest.fixture
def small():
    """Settings under which a run takes a moment, and shares its programs with the quick studies."""
    return {
        "steps": 200,
        "checkpoints": 3,
        "net_arch": [8],
        "batch_size": 8,
        "critic_updates": 10,
        "seeds": 2,
        "measure": {"episodes": 3},
    }


@pytest.fixture
def stamps():
    """When each stored run's checkpoints were written."""
    return lambda out: {p: p.stat().st_mtime_ns for p in out.glob("store/*/run/checkpoints/*")}
