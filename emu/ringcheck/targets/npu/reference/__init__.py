"""What docs/protocol.md says a request, command or job does. Nothing here needs a machine."""
