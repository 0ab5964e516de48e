"""Hardware models: one folder for each block."""
