"""Registers that are described, not modelled."""
