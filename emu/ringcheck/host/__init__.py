"""The host driver, and the runtime that runs networks on it."""
