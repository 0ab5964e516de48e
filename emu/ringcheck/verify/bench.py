"""The reference chip with an image and its monitors, as a transport for the host driver."""

from __future__ import annotations

from dataclasses import dataclass

from ringcheck.files import StrPath
from ringcheck.host.device import ALL_FEATURES, Device
from ringcheck.host.errors import DeviceError
from ringcheck.host.raw import RawDevice
from ringcheck.machine.events import Trap
from ringcheck.machine.image import Image, load_image
from ringcheck.machine.loader import platform_hints, require_extensions
from ringcheck.machine.machine import Machine, StopReason
from ringcheck.machine.platform import PAGE_BYTES, Platform, load_platform
from ringcheck.tomlfile import quote
from ringcheck.verify.monitors import attach_monitors
from ringcheck.verify.violation import Violation
from ringcheck_firmware.reference import IMAGE_PATH
from ringcheck_models.cache_unit.host_cache import HostCache
from ringcheck_models.cache_unit.model import CacheUnit
from ringcheck_models.catalog import BLOCK_TYPES
from ringcheck_models.events import SlotMapped, SlotUnmapped
from ringcheck_protocol import registers
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.control import ControlBlock
from ringcheck_protocol.errors import InputError, RingcheckError
from ringcheck_protocol.image import MAX_IMAGE_BYTES, read_header

STORM_TRAPS = 10_000

_MEMORIES = ("itcm", "dtcm", "tensor", "ddr")
_BLOCKS = {
    "chip_info": registers.INFO_BASE,
    "reset_controller": registers.RESET_BASE,
    "mailbox": registers.MAILBOX_BASE,
    "iommu": registers.IOMMU_BASE,
}


class ViolationError(RingcheckError):
    """A monitor saw the firmware break a requirement."""

    def __init__(self, violation: Violation) -> None:
        super().__init__(violation)
        self.violation = violation


class InstructionLimitError(DeviceError):
    """The run used up its allowance of instructions."""


@dataclass
class PagingCounts:
    page_ins: int = 0
    evictions: int = 0

    def count_page_in(self, _: SlotMapped) -> None:
        self.page_ins += 1

    def count_eviction(self, _: SlotUnmapped) -> None:
        self.evictions += 1


class Bench:
    """Implements `Transport`. A wait raises ViolationError as soon as a monitor objects."""

    def __init__(
        self,
        image: Image,
        platform: Platform,
        *,
        monitors: bool = True,
        check_results: bool = True,
        max_instructions: int | None = None,
    ) -> None:
        _require_ring_chip(platform)
        self.image = image
        self.image_bytes = _flatten(image, platform)
        self.machine = machine = Machine(platform)
        machine.image = image
        self.max_instructions = max_instructions
        self.checks_results = monitors and check_results
        self.paging = PagingCounts()
        machine.subscribe(SlotMapped, self.paging.count_page_in)
        machine.subscribe(SlotUnmapped, self.paging.count_eviction)
        self.monitors = (
            attach_monitors(machine, self.image_bytes, check_results) if monitors else None
        )
        self._trap_storm: Trap | None = None
        if not monitors:  # With them, the first unexpected trap ends the run.
            machine.subscribe(Trap, self._notice_storm)
        caches = (each.host for each in machine.blocks.values() if isinstance(each, CacheUnit))
        memory: HostCache | Machine = next(caches, None) or machine
        self.read, self.write = memory.read, memory.write
        self.read_register, self.write_register = machine.read_register, machine.write_register
        self.inject, self.emit = machine.inject, machine.emit

    @property
    def now(self) -> int:
        return self.machine.now

    def raw_device(self) -> RawDevice:
        return RawDevice(self, self.image_bytes, self.image.name)

    def wait_for_interrupt(self, max_cycles: int) -> bool:
        machine, limit = self.machine, self.max_instructions
        self._raise_violation()
        allowance = None if limit is None else limit - machine.instructions
        stop = machine.run(max_cycles, allowance, until_host_interrupt=True)
        self._raise_violation()
        if self._trap_storm is not None:
            raise DeviceError(f"the firmware traps without end: {self._trap_storm}")
        if stop.reason is StopReason.INSTRUCTION_LIMIT:
            raise InstructionLimitError(f"the run reached its limit of {limit:,} instructions")
        return machine.host_interrupt

    def close(self) -> None:
        """Make the checks that are left until the end. The machine stays usable."""
        if self.monitors is not None:
            self.monitors.check()
        self._raise_violation()

    def _notice_storm(self, trap: Trap) -> None:
        """Waiting out a bound would take millions of traps, and so most of a minute."""
        debug = self.machine.debug
        if max(debug.trap_depth, debug.repeated_faults) > STORM_TRAPS:
            self._trap_storm = trap
            self.machine.request_stop()

    def _raise_violation(self) -> None:
        if self.monitors is not None and self.monitors.violation is not None:
            raise ViolationError(self.monitors.violation)


class EmulatedDevice(Device):
    """A device on the emulator, which can also be made to misbehave."""

    def __init__(self, bench: Bench, features: Feature = ALL_FEATURES, epoch: int = 1) -> None:
        self.bench = bench
        super().__init__(bench.raw_device(), features, epoch)

    def inject(self, block: str, fault: str, amount: int = 0) -> None:
        """Give a block one of its faults, as in `inject("dma0", "hang")`."""
        self.bench.inject(block, fault, amount)

    def counters(self) -> dict[str, dict[str, int]]:
        """What each block has done so far, as in `counters()["core0"]["stalled_cycles"]`."""
        return self.bench.machine.counters()


def open_device(
    image: StrPath | None = None,
    platform: StrPath = "npu",
    *,
    monitors: bool = True,
    features: Feature = ALL_FEATURES,
) -> EmulatedDevice:
    """Boot an image, by default the reference firmware, on the emulator."""
    bench = Bench(load_image(image or IMAGE_PATH), load_platform(platform), monitors=monitors)
    return EmulatedDevice(bench, features)


def _flatten(image: Image, platform: Platform) -> bytes:
    try:
        flat = image.flatten(0, MAX_IMAGE_BYTES)
        read_header(flat, image.name)
    except InputError as error:
        hints = [] if image.container == "raw" else platform_hints(image, besides="npu")
        raise InputError(error.message, *error.notes, *hints) from None
    require_extensions(platform, image)
    ddr_bytes = platform.memories["ddr"].size_bytes
    needed_bytes = ControlBlock.size_bytes + -ControlBlock.size_bytes % PAGE_BYTES + len(flat)
    if ddr_bytes < needed_bytes:
        raise InputError(
            f"{platform.source}: memories.ddr.size: is {ddr_bytes:,} bytes, and {image.name}"
            f" and its control block need {needed_bytes:,}"
        )
    return flat


def _require_ring_chip(platform: Platform) -> None:
    if platform.target != "ring":
        found = "names none" if platform.target is None else f"names {quote(platform.target)}"
        raise InputError(f'{platform.source}: target: must be "ring", and the platform {found}')
    placed = {(block.block_type, block.base) for block in platform.blocks.values()}
    missing = [f"memory {name}" for name in _MEMORIES if name not in platform.memories]
    missing += [
        f"{kind} at {base:#010x}"
        for kind, base in _BLOCKS.items()
        if (BLOCK_TYPES[kind], base) not in placed
    ]
    if not missing and (platform.memories["itcm"].base or platform.boot_address):
        missing.append("itcm and boot address at 0")
    if missing:
        raise InputError(
            f"{platform.source}: the ring protocol needs the reference chip, "
            f"and this platform has no {missing[0]}",
            'hint: extend "npu", and move none of its memories or blocks',
        )
