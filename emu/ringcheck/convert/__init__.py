"""TFLite models, read and lowered to command buffers."""
