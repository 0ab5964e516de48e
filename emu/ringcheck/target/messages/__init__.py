"""What a target gets by default, from its `messages`, `send` and `receive`."""
