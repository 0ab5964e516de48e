"""Looking into a run: coverage."""
