"""The conformance suite: cases for each requirement of a device, and their runner."""
