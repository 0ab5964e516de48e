"""The block type `dma_channel`."""
