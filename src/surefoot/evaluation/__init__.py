"""Measuring stored policies on test episodes, which cannot influence them."""
