"""The training loop, its two drivers and the presets."""
