"""Where training episodes start."""

from surefoot.starts.context import StartContext
from surefoot.starts.gaussian_process import GaussianProcessSelector
from surefoot.starts.selectors import Scored

__all__ = ["GaussianProcessSelector", "Scored", "StartContext"]
