"""The power controller."""
