"""A data mover channel."""
