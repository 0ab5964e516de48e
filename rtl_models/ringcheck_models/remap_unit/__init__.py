"""The code window's remap unit."""
