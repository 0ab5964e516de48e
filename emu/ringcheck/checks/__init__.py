"""Monitors that know no protocol. A target configures them, and adds its own."""
