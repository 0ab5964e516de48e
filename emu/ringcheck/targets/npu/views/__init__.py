"""The NPU in timelines, bundles and gdb."""
