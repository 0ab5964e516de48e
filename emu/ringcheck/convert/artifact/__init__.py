"""Converted models: their file format, and loading a model of either kind for the runtime."""
