"""The audio unit."""
