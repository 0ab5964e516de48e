"""LiteRT in a child process: it gives the compiler shapes, and runs operators on the CPU."""
