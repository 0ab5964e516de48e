"""Running an image by itself, with no host to talk to."""
