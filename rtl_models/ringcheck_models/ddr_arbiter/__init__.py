"""The DDR arbiter."""
