"""The clock unit."""
