"""Protocols of the user's own, as targets of scenarios, the fuzzer and sweeps."""
