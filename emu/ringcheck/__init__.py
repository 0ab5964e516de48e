"""Firmware emulator and command-processor verification suite for NPUs."""
