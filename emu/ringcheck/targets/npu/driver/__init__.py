"""The host's driver for the rings."""
