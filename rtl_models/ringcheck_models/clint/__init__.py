"""The core-local interruptor of SiFive's cores and QEMU's virt board."""
