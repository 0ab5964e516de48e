"""The block types that a platform file can name. A chip imports only those that it has."""

from importlib import import_module

from ringcheck_models.block import Block

BLOCK_TYPE_NAMES = (
    *("cache_unit", "chip_info", "clint", "clock_unit", "compute_core", "data_mover"),
    *("ddr_arbiter", "ecc_unit", "finisher", "interrupt_controller", "iommu", "mailbox", "plic"),
    *("power_controller", "remap_unit", "reset_controller", "stub", "tcm_banks", "timer"),
    *("uart16550", "doorbell", "dma_channel", "watchdog", "reset_line", "clic", "ipc_mailbox"),
    *("vision_unit", "audio_unit", "key_store"),
)


def block_type(name: str) -> type[Block]:
    """The type `data_mover` is the class `DataMover`, in `data_mover/model.py`."""
    model: type[Block] = getattr(
        import_module(f"ringcheck_models.{name}.model"), name.title().replace("_", "")
    )
    return model
