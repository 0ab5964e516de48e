"""The keys of DECRYPT jobs."""
