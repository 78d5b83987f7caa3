"""Transitions that were logged elsewhere: in Minari datasets, earlier runs and CSV files."""

from surefoot.training.logged.sources import Data, read_logged

__all__ = ["Data", "read_logged"]
