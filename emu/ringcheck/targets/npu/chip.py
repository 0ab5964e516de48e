"""What the ring protocol needs of a platform and an image."""

from ringcheck.machine.image import Image
from ringcheck.machine.loader import platform_hints
from ringcheck.machine.platform import PAGE_BYTES, Platform
from ringcheck_models.catalog import block_type
from ringcheck_protocol import registers
from ringcheck_protocol.control import ControlBlock
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.image import MAX_IMAGE_BYTES, read_header

_MEMORIES = ("itcm", "dtcm", "tensor", "ddr")
_BLOCKS = {
    "chip_info": registers.INFO_BASE,
    "reset_controller": registers.RESET_BASE,
    "mailbox": registers.MAILBOX_BASE,
    "iommu": registers.IOMMU_BASE,
}


def packed_bytes(image: Image, platform: Platform) -> bytes:
    """The image as the host loads it. Either is refused if it does not suit the protocol."""
    _require_ring_chip(platform)
    try:
        flat = image.flatten(0, MAX_IMAGE_BYTES)
        read_header(flat, image.name)
    except InputError as error:
        hints = [] if image.container == "raw" else platform_hints(image, besides="npu")
        raise InputError(error.message, *error.notes, *hints) from None
    ddr_bytes = platform.memories["ddr"].size_bytes
    needed_bytes = ControlBlock.size_bytes + -ControlBlock.size_bytes % PAGE_BYTES + len(flat)
    if ddr_bytes < needed_bytes:
        raise InputError(
            f"{platform.source}: memories.ddr.size: is {ddr_bytes:,} bytes, and {image.name}"
            f" and its control block need {needed_bytes:,}"
        )
    return flat


def _require_ring_chip(platform: Platform) -> None:
    placed = {(block.block_type, block.base) for block in platform.blocks.values()}
    missing = [f"memory {name}" for name in _MEMORIES if name not in platform.memories]
    missing += [
        f"{kind} at {base:#010x}"
        for kind, base in _BLOCKS.items()
        if (block_type(kind), base) not in placed
    ]
    if not missing and (platform.memories["itcm"].base or platform.boot_address):
        missing.append("itcm and boot address at 0")
    if missing:
        raise InputError(
            f"{platform.source}: the ring protocol needs the reference chip, "
            f"and this platform has no {missing[0]}",
            'hint: extend "npu", and move none of its memories or blocks',
        )
