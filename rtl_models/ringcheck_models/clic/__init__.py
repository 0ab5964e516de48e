"""The block type `clic`."""
