"""Running models through the driver."""
