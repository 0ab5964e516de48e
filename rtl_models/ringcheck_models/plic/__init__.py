"""The RISC-V platform-level interrupt controller."""
