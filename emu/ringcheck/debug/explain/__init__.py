"""Ranking the source lines that may have caused a failure. docs/explain.md is the guide."""
