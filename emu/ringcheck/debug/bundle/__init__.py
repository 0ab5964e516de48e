"""Fault bundles: one file that explains a failure, and repeats it on another machine."""
