"""The block type `reset_line`."""
