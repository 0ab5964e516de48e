"""The interrupt controller."""
