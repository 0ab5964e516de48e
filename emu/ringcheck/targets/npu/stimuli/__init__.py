"""What the conformance cases are built from."""
