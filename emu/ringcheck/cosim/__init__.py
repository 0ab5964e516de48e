"""The bridge to a Verilog simulator."""
