"""`starts="auto"`."""

from surefoot.core.records import Starts
from surefoot.starts.context import StartContext
from surefoot.starts.selectors import uniform


def auto(context: StartContext) -> Starts | None:
    """Mix wide starts with the environment's own."""
    starts = uniform(context)
    return starts and starts._replace(chosen=context.rng.random(len(starts.seed)) < 0.7)
