"""Injecting a fault at each instruction of a scenario in turn."""
