"""Targets that are described by their commands, resources and rings."""
