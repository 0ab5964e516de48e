"""The reference firmware: its C sources, and the tools that build and pack an image."""
