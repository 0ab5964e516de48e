"""A LiteRT external delegate, which runs a converted model's NPU partitions on the emulator."""
