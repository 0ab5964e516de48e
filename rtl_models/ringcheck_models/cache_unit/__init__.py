"""The cache unit."""
