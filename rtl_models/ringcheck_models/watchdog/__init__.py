"""The block type `watchdog`."""
