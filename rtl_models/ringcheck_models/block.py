"""What a hardware block is, and what the chip around it offers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from enum import Enum, IntEnum
from types import MappingProxyType
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.console_input import ConsoleInput
from ringcheck_models.plain_register import PlainRegister
from ringcheck_protocol.frozen import frozen


@frozen
class Event:
    """Something that happened on the chip. Monitors, fault triggers and the event log see it."""

    kind: ClassVar[str]
    """The name by which a scenario refers to this class of event."""

    cycle: int
    source: str
    """The name of the block, or "cpu", or "host"."""


@frozen
class ConsoleOutput(Event):
    """Bytes that the firmware printed."""

    kind: ClassVar[str] = "console_output"
    data: bytes


@frozen
class GuestExit(Event):
    """The firmware ended the run."""

    kind: ClassVar[str] = "guest_exit"
    passed: bool
    code: int


@frozen
class DmaStarted(Event):
    """A user's block began a transfer, with these bus addresses."""

    kind: ClassVar[str] = "dma_started"
    reads: tuple[range, ...]
    writes: tuple[range, ...]
    transfer: int
    """Its number among those of the block, from 1."""


@frozen
class DmaEnded(Event):
    kind: ClassVar[str] = "dma_ended"
    transfer: int | None
    """None for the latest of those that still run."""


class ResetKind(Enum):
    WARM = "warm"
    COLD = "cold"


class CpuInterrupt(IntEnum):
    """The controller's interrupt inputs, numbered as in `mip`."""

    SOFTWARE = 3
    TIMER = 7
    EXTERNAL = 11
    LOCAL16, LOCAL17, LOCAL18, LOCAL19, LOCAL20, LOCAL21, LOCAL22, LOCAL23 = range(16, 24)
    LOCAL24, LOCAL25, LOCAL26, LOCAL27, LOCAL28, LOCAL29, LOCAL30, LOCAL31 = range(24, 32)
    NMI = 32


class BusError(Exception):
    """Raised by a block to refuse an access. The controller takes an access fault."""


class Memory(Protocol):
    """A RAM. Addresses are bus addresses, and the caller keeps them inside the RAM."""

    name: str
    base: int
    size_bytes: int

    def holds(self, address: int, length_bytes: int) -> bool: ...

    def read(self, address: int, length_bytes: int) -> bytes: ...

    def write(self, address: int, data: bytes) -> None: ...

    def view(self, address: int, length_bytes: int) -> NDArray[np.uint8]:
        """The live bytes, for reading only."""

    def edit(self, address: int, length_bytes: int) -> NDArray[np.uint8]:
        """The live bytes, for writing at once: the range counts as changed now."""

    def clear(self) -> None:
        """Set every byte to zero."""


class Soc(Protocol):
    """The chip, as a block sees it. Every method may be called from a register access."""

    @property
    def now(self) -> int:
        """The exact current cycle. No reset rewinds it."""

    @property
    def memories(self) -> Mapping[str, Memory]: ...

    @property
    def blocks(self) -> Mapping[str, Block]:
        """Every block by name. Complete only once `Block.connect` is called."""

    @property
    def console_input(self) -> ConsoleInput:
        """What `--console-input` gave. It is empty without that."""

    def after(self, delay_cycles: int, action: Callable[[], None]) -> int:
        """Run the action later, and return a ticket. Ties run in the order they were set."""

    def cancel(self, ticket: int | None) -> None:
        """Withdraw an action. A ticket that is spent, or None, is ignored."""

    def emit(self, event: Event) -> None: ...

    def read(self, address: int, length_bytes: int) -> bytes:
        """Read memory on the host's behalf."""

    def write(self, address: int, data: bytes) -> None:
        """Write memory on the host's behalf."""

    def pulse(self, line: int) -> None:
        """Signal one input of the platform's interrupt controller."""

    def set_line(self, line: int, level: bool, source: str) -> None:
        """Drive one input of the interrupt controller. It is high while any source holds it so."""

    def set_cpu_interrupt(self, interrupt: CpuInterrupt, level: bool, source: str = "") -> None:
        """Drive one input of the controller, likewise."""

    def request_interrupt(self, line: int, level: int, is_vectored: bool) -> None:
        """For a CLIC: show the controller its most urgent line. A level of 0 stands for none."""

    def set_timebase(self, offset_ticks: int, cycles_per_tick: int) -> None:
        """Make the `time` CSR read `now // cycles_per_tick + offset_ticks`, modulo 2**64."""

    def set_host_interrupt(self, level: bool) -> None: ...

    def map_window_page(self, window_address: int, target_address: int | None) -> None:
        """Point a 4 KiB page of a code window at a page of RAM, or at nothing."""

    def serve_semihosting(self, handler: Callable[[int, int], int]) -> None:
        """Answer semihosting calls: the handler gets a0 and a1, and returns the new a0."""

    def hold_cpu(self) -> None:
        """Stop the controller after its current instruction, until `restart_cpu`."""

    def restart_cpu(self) -> None:
        """Reset the controller after its current instruction, and run from the boot address."""

    def reboot(self) -> None:
        """After the current instruction, reset every block, load the image again and restart."""


@frozen
class Placement:
    """Where the platform file puts one block."""

    name: str
    """As in the file, with the index appended if the entry has a `count`: `dma0`."""
    base: int
    interrupt: int | None = None
    """The block's first line at the interrupt controller."""
    index: int = 0
    cpu_interrupt: CpuInterrupt | None = None
    """The controller's input, for a block that is wired straight to it."""


@frozen
class NoSettings:
    pass


class Block:
    """A device with 32-bit registers.

    A snapshot captures a block's attributes and the containers and objects they reach. It does
    not look into the closures of a built-in block.
    """

    size_bytes: int = 0x100
    """How much of the address space it takes, unless the platform file gives a `size`."""
    register_names: Mapping[int, str] = MappingProxyType({})
    """By offset."""
    settings_type: ClassVar[type] = NoSettings
    """A frozen dataclass. Its fields (int, bool, str, tuple[str, ...]) are platform file keys.

    A block refuses a bad value by raising ValueError, there or in `connect`.
    """
    faults: ClassVar[tuple[str, ...]] = ()
    """The names that `inject` accepts."""
    fault_amounts: ClassVar[Mapping[str, range]] = MappingProxyType({})
    """The amounts that a fault takes, if not every one of 32 bits."""
    address_faults: ClassVar[tuple[str, ...]] = ()
    """The faults whose amount is an address in a memory."""
    secret_offsets: ClassVar[range] = range(0)
    """Registers that take secrets. Events show the host's writes to them as zero."""
    _transfer_count = 0

    def __init__(self, soc: Soc, placement: Placement, settings: object) -> None:
        self.soc = soc
        self.placement = placement
        self.name: str = placement.name

    def connect(self) -> None:
        """Look up other blocks. Called once, when all of them exist."""

    def read(self, offset: int) -> int:
        raise BusError

    def write(self, offset: int, value: int) -> None:
        raise BusError

    def read_narrow(self, offset: int, size_bytes: int) -> int:
        """An aligned access of 1 or 2 bytes. Most blocks take only 4."""
        raise BusError

    def write_narrow(self, offset: int, size_bytes: int, value: int) -> None:
        raise BusError

    def register_name(self, offset: int) -> str | None:
        """What reports call the register that holds this byte."""
        return self.register_names.get(offset) or self.register_names.get(offset & ~3)

    def plain_register(self, offset: int) -> PlainRegister | None:
        """Lets the core serve this word by itself, which is much faster. Asked once for each.

        `read` and `write` must do the same, since some accesses still go to them.
        """
        return None

    def is_steady(self, offset: int) -> bool:
        """Whether neither time nor more of the same accesses will change what this one reads.

        Firmware that only polls steady registers, with no action pending, is stuck.
        """
        return False

    def reset(self, kind: ResetKind) -> None:
        """Take part in a reset of the chip."""

    def inject(self, fault: str, amount: int) -> None:
        """Misbehave in one of the ways in `faults`. Only some of them use `amount`."""

    def counters(self) -> dict[str, int]:
        """What it has done so far, by name. No reset clears them, and reading changes nothing."""
        return {}

    def raise_interrupt(self, line_offset: int = 0) -> None:
        """An edge. Wired straight to the controller, it lasts until the block is next accessed."""
        if self.placement.interrupt is not None:
            self.soc.pulse(self.placement.interrupt + line_offset)
        elif self.placement.cpu_interrupt is not None:
            self.soc.set_cpu_interrupt(self.placement.cpu_interrupt, True, self.name)

    def set_interrupt(self, level: bool, line_offset: int = 0) -> None:
        """A level, which lasts until the block changes it."""
        if self.placement.interrupt is not None:
            self.soc.set_line(self.placement.interrupt + line_offset, bool(level), self.name)
        elif self.placement.cpu_interrupt is not None:
            source = f"{self.name} level {line_offset}"
            self.soc.set_cpu_interrupt(self.placement.cpu_interrupt, bool(level), source)

    def begin_dma(self, reads: Iterable[range] = (), writes: Iterable[range] = ()) -> int:
        """Show the monitors a transfer before the hardware checks or makes it. Gives its number."""
        sources, destinations = (
            tuple(range(each.start, each.stop) for each in side) for side in (reads, writes)
        )
        for span in (*sources, *destinations):
            if span.stop < span.start:  # It would count as empty, and so pass every check.
                raise ValueError(f"range({span.start:#x}, {span.stop:#x}) ends before it starts")
        transfer = self._transfer_count = self._transfer_count + 1
        self.soc.emit(DmaStarted(self.soc.now, self.name, sources, destinations, transfer))
        return transfer

    def end_dma(self, transfer: int | None = None) -> None:
        """One transfer will touch nothing more: by default, the latest that still runs."""
        self.soc.emit(DmaEnded(self.soc.now, self.name, transfer))

    def print(self, data: bytes) -> None:
        """Send bytes to the console."""
        self.soc.emit(ConsoleOutput(self.soc.now, self.name, bytes(memoryview(data))))

    def finish(self, passed: bool, code: int = 0) -> None:
        """End the run on the firmware's behalf."""
        self.soc.hold_cpu()
        self.soc.emit(GuestExit(self.soc.now, self.name, bool(passed), int(code)))


class InterruptSink(Block):
    """A block that receives `Soc.pulse` and `Soc.set_line`. A platform has at most one."""

    first_line: ClassVar[int] = 0
    line_count: ClassVar[int] = 32
    is_clic: ClassVar[bool] = False
    """Whether the core has a CLIC mode, and its own inputs are also lines here."""

    def latch(self, line: int) -> None:
        """Note a pulse on one input."""

    def set_level(self, line: int, level: bool) -> None:
        """Note the level of one input."""

    def claim(self, line: int) -> None:
        """For a CLIC: the core has taken this line, by its vector or by `mnxti`."""
