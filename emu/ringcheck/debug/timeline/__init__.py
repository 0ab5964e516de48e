"""A run as slices, marks and counters on the host's clock. docs/tracing.md describes them."""
