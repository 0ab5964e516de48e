"""A compute core."""
