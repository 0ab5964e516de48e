"""Converted models: their file format, and loading a model of either kind for the runtime."""

from ringcheck.convert.artifact.container import Artifact, is_artifact, parse_artifact
from ringcheck.convert.artifact.conversion import Conversion, ProfileChoice
from ringcheck.convert.artifact.loading import load_network

__all__ = [
    "Artifact",
    "Conversion",
    "ProfileChoice",
    "is_artifact",
    "load_network",
    "parse_artifact",
]
