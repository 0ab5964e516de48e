"""The `Target` interface, its registry, and the one way to play a scenario."""
