"""The machine as a debugger or a report sees it. No snapshot holds or undoes what is set here."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from numpy.typing import NDArray

from ringcheck.cpu.bindings import NEVER, PAGE_BYTES, RECENT_ACCESSES, RECENT_BRANCHES
from ringcheck.cpu.core import Core
from ringcheck.machine.ram import Ram
from ringcheck.machine.state import Shared
from ringcheck.machine.status import Stop
from ringcheck_protocol.frozen import frozen

TraceListener = Callable[[NDArray[Any]], object]


@frozen
class Branch:
    """A conditional branch, taken or not, a jump, a trap or a return from one."""

    source: int
    target: int


@frozen
class RegisterAccess:
    cycle: int
    pc: int
    address: int
    value: int
    size: int
    """In bytes."""
    is_write: bool
    was_refused: bool


class DebugPort(Shared):
    def __init__(self, core: Core, rams: Sequence[Ram]) -> None:
        self._core = core
        self._rams = rams
        self._trace_listeners: list[TraceListener] = []
        self.before_restore: list[Callable[[], object]] = []
        """Called while the machine is still as its run left it."""
        self.run_instead: Callable[[int | None, int | None, bool], Stop] | None = None
        """A debugger takes the host's calls of `Machine.run` here, and decides when they run."""

    def set_breakpoints(self, addresses: Collection[int]) -> None:
        """A run stops with BREAKPOINT once one of these is fetched, and before it executes."""
        self._core.set_breakpoints(sorted(addresses))

    def stop_at_ebreak(self, stops: bool) -> None:
        """Treat each `ebreak` that is not a semihosting call as if it had a breakpoint."""
        self._core.port.stops_at_ebreak = stops

    def pass_breakpoint(self, passes: bool = True) -> None:
        """Let the instruction that is next now run, even if it has a breakpoint. Or undo that."""
        hart, port = self._core.hart, self._core.port
        port.passed_pc, port.passed_retired = hart.pc, hart.retired if passes else NEVER

    def trace(self, listener: TraceListener) -> None:
        """Step every instruction, and give the listener batches of `bindings.TRACE_ENTRY`.

        A batch comes before any event that follows its instructions. `bits` is the 32-bit form of
        `encoding`, and `result` what it left in the register `destination`. A trap has a `length`
        of 0, its cause in `bits` and `mtval` in `result`. A conditional branch compared `left` with
        `right`.
        """
        self._trace_listeners.append(listener)
        self._core.port.is_tracing = True

    def end_trace(self, listener: TraceListener) -> None:
        self._trace_listeners.remove(listener)
        self._core.port.is_tracing = bool(self._trace_listeners)

    def deliver_trace(self) -> None:
        entries = self._core.take_trace()
        for listener in self._trace_listeners:
            listener(entries)

    @property
    def reports_at_once(self) -> bool:
        return self._core.reports_at_once

    def report_at_once(self, at_once: bool = True) -> None:
        """Treat every watch as `at_once`: slower, but a monitor stops at the access at fault."""
        self._core.reports_at_once = at_once
        self._core.set_watches(self._core.watches)

    def recent_branches(self) -> list[Branch]:
        """Oldest first."""
        hart = self._core.hart
        numbers = range(max(hart.branch_count - RECENT_BRANCHES + 1, 0), hart.branch_count)
        entries = (hart.branches[number % RECENT_BRANCHES] for number in numbers)
        return [Branch(entry.source, entry.target) for entry in entries]

    def recent_accesses(self) -> list[RegisterAccess]:
        """The controller's latest accesses to registers, oldest first."""
        hart = self._core.hart
        numbers = range(max(hart.access_count - RECENT_ACCESSES, 0), hart.access_count)
        entries = (hart.accesses[number % RECENT_ACCESSES] for number in numbers)
        return [RegisterAccess(*(getattr(e, name) for name, _ in e._fields_)) for e in entries]

    def set_register(self, number: int, value: int) -> None:
        if number:
            self._core.hart.x[number] = value
            if self._core.sanitizer is not None:
                self._core.sanitizer.forget_register(number)

    def set_float_register(self, number: int, data: bytes) -> None:
        self._core.hart.f[number] = int.from_bytes(data.ljust(8, b"\xff"), "little")
        if self._core.sanitizer is not None:
            self._core.sanitizer.forget_register(number, is_float=True)

    def set_pc(self, address: int) -> None:
        self._core.hart.pc = address & ~1
        self._core.hart.asleep = self._core.hart.trap_loop = False

    @property
    def privilege(self) -> int:
        """3 in machine mode, 0 in user mode."""
        return int(self._core.hart.privilege)

    @property
    def spins_in_place(self) -> bool:
        """The controller is in a jump to itself, such as `j .`, which only an interrupt can end."""
        return self._core.spins_in_place()

    @property
    def repeated_faults(self) -> int:
        """How many exceptions in a row had one cause, pc and registers. An `ecall` clears it."""
        return int(self._core.hart.repeated_faults)

    @property
    def trap_depth(self) -> int:
        """How many traps have been entered and not left by `mret`."""
        return int(self._core.hart.trap_depth)

    def read_csr(self, number: int) -> int | None:
        return self._core.read_csr(number)

    def write_csr(self, number: int, value: int) -> None:
        self._core.write_csr(number, value)

    def peek(self, address: int, length_bytes: int) -> bytes:
        """Memory as the controller sees it, up to the first byte with no RAM behind it."""
        pieces = self._pieces(address, length_bytes)
        return b"".join(ram.read(start, length) for ram, start, length in pieces)

    def poke(self, address: int, data: bytes) -> bool:
        """Write all of it as another master would, or nothing."""
        pieces = self._pieces(address, len(data))
        if sum(length for _, _, length in pieces) < len(data):
            return False
        for ram, start, length in pieces:
            ram.write(start, data[:length])
            data = data[length:]
        return True

    def _pieces(self, address: int, length_bytes: int) -> list[tuple[Ram, int, int]]:
        pieces, end = [], min(address + length_bytes, 1 << 32)
        while address < end and (offset := self._core.offset_behind(address)) is not None:
            ram = next(ram for ram in self._rams if 0 <= offset - ram.arena_offset < ram.size_bytes)
            length = min(end - address, PAGE_BYTES - address % PAGE_BYTES)
            pieces.append((ram, ram.base + offset - ram.arena_offset, length))
            address += length
        return pieces
