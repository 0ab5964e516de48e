"""The reference NPU, whose ring protocol docs/protocol.md specifies."""
