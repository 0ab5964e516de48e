"""The block type `doorbell`."""
