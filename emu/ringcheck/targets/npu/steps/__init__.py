"""The scenario steps of the ring protocol."""
