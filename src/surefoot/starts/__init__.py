"""Where training episodes start."""
