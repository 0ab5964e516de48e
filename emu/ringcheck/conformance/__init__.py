"""Testing a firmware against each requirement of its target."""
