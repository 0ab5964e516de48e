"""The cycle counter and its alarm."""
