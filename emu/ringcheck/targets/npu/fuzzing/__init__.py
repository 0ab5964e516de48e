"""Generating, shrinking and sweeping the NPU's steps."""
