"""The chip: memories, bus, virtual clock, platform files, images and snapshots."""
