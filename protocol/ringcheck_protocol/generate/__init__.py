"""Generators of the files that restate the protocol: C headers, Python constants and tables."""
