"""Simulators: known tasks, compiled ports and the Gymnasium adapter."""

from surefoot.envs import samples as samples
