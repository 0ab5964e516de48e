"""The sizes and counts of the chip."""
