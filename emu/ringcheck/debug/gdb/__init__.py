"""A gdb server that can also go backwards. docs/debugging.md is its guide."""

from ringcheck.debug.gdb.server import debug_run

__all__ = ["debug_run"]
