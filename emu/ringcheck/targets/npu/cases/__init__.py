"""A module for each area of the specification. Every `Case` in them is found and run."""
