"""Wire formats, registers and requirements of the ring protocol."""
