"""Generators of the files that restate the protocol: C, Python, Verilog and tables."""
