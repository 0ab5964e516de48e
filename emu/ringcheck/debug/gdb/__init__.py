"""A gdb server that can also go backwards. docs/debugging.md is its guide."""
