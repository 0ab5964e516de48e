"""Mutation testing: how many small faults in an image its checks would catch."""
