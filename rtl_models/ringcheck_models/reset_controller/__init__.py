"""Resets and the watchdog."""
