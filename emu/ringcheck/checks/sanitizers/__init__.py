"""Checks of the firmware's use of memory, for any target. docs/sanitizers.md describes them."""
