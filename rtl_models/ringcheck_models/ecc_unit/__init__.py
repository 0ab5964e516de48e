"""The ECC unit."""
