"""Converted models: their file format, and loading a model of either kind for the runtime."""

from ringcheck.convert.artifact.container import Artifact, is_artifact, parse_artifact
from ringcheck.convert.artifact.conversion import Conversion, Target
from ringcheck.convert.artifact.loading import load_network, open_session

__all__ = [
    "Artifact",
    "Conversion",
    "Target",
    "is_artifact",
    "load_network",
    "open_session",
    "parse_artifact",
]
