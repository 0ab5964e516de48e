"""TFLite models, read, routed and lowered to command buffers."""
