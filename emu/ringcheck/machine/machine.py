"""A whole chip: the controller, its memories and blocks, and the clock that orders them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import field
from functools import partial
from operator import attrgetter
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from ringcheck.cpu.bindings import NEVER
from ringcheck.cpu.core import MAX_SHADOWED_BYTES, Core, CoreState, Span, WatchedRange
from ringcheck.cpu.sanitizer import NativeSanitizer
from ringcheck.machine import events
from ringcheck.machine.bus import find_ram
from ringcheck.machine.crash_state import CrashState
from ringcheck.machine.debug_port import DebugPort
from ringcheck.machine.fault_amounts import amount_problem
from ringcheck.machine.image import Image
from ringcheck.machine.loader import device_tree_address, load_into, require_apart, start_address
from ringcheck.machine.platform import PAGE_BYTES, Platform
from ringcheck.machine.ram import Ram
from ringcheck.machine.regions import whole_pages
from ringcheck.machine.run_loop import RunLoop
from ringcheck.machine.state import SavedState, capture
from ringcheck.machine.status import Activity, Stop, StopReason
from ringcheck.machine.user_devices import blame_device, checked_after, states_as_loaded
from ringcheck.tomlfile import quote, suggestion
from ringcheck_models.block import CpuInterrupt, InterruptSink, ResetKind
from ringcheck_models.console_input import ConsoleInput
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

__all__ = [
    "CPU_FAULTS",
    "MAX_SHADOWED_BYTES",
    "Activity",
    "Machine",
    "Snapshot",
    "Stop",
    "StopReason",
]

CPU_FAULTS = ("stall", "livelock")
LIVELOCK_ONSET_CYCLES = 500_000


@frozen(eq=False)
class Snapshot:
    owner: Core = field(repr=False)
    core: CoreState = field(repr=False)
    objects: SavedState = field(repr=False)


class Machine(RunLoop):
    """Implements `Soc` for its blocks. docs/emulator.md explains time, paging and snapshots."""

    shared_attributes = ("_core", "_hart", "_port", "_listeners", "memories", "_window_pages")

    def __init__(
        self, platform: Platform, console_input: bytes = b"", sanitized: bool = False
    ) -> None:
        self.platform = platform
        self.console_input: ConsoleInput = ConsoleInput(console_input)
        self.image: Image | None = None
        """Where `location` finds source lines."""
        self.crash_state: CrashState | None = None
        """The state at the first failure, if `keep_crash_state` was called then."""

        pages = whole_pages(platform.storage)
        spans = [Span(m.base, m.size_bytes, m.access, alias_of=m.alias_of) for m in pages]
        spans += [Span(w.base, w.size_bytes, "rx", True) for w in platform.windows.values()]
        core = Core(spans, platform.boot_address, platform.cpu, sanitized)
        self._rams = tuple(Ram(core, spec) for spec in platform.storage)
        self.memories: Mapping[str, Ram] = dict(zip(platform.memories, self._rams, strict=False))
        self._largest_first = sorted(self._rams, key=lambda ram: -ram.size_bytes)
        super().__init__(core, DebugPort(core, [Ram(core, spec) for spec in pages]), platform.cpu)
        self._hart.held = platform.start_held
        self._window_pages = frozenset(
            page for w in platform.windows.values() for page in range(w.base, w.end, PAGE_BYTES)
        )
        self._is_running = False
        self._livelock_onset: int | None = None
        self._build_blocks()

    # Where the controller is

    now: int = cast(Any, property(attrgetter("_hart.cycle")))  # Runs no Python.

    @property
    def instructions(self) -> int:
        return int(self._hart.retired)

    @property
    def pc(self) -> int:
        """The instruction that is making a register access, or else the next one."""
        return int(self._hart.pc)

    @property
    def registers(self) -> tuple[int, ...]:
        """x0 to x31."""
        return tuple(self._hart.x)

    @property
    def float_registers(self) -> tuple[int, ...]:
        """The bits of f0 to f31, or none if the core lacks them."""
        extensions = self.platform.cpu.extensions
        mask = (1 << (64 if "d" in extensions else 32)) - 1
        return tuple(each & mask for each in self._hart.f) if "f" in extensions else ()

    @property
    def activity(self) -> Activity:
        hart = self._hart
        if hart.held:
            return Activity.HELD
        if hart.stalled or hart.trap_loop or (hart.livelocked and not hart.trap_depth):
            return Activity.STALLED
        return Activity.ASLEEP if hart.asleep else Activity.RUNNING

    @property
    def has_cpu_fault(self) -> bool:
        """Whether one of the `CPU_FAULTS` has been injected since the last reset."""
        return bool(self._hart.stalled or self._hart.livelock_armed)

    @property
    def is_waking(self) -> bool:
        """Whether the controller is asleep with an interrupt pending that will wake it."""
        return self.activity is Activity.ASLEEP and self._core.is_woken()

    @property
    def is_in_trap(self) -> bool:
        return bool(self._hart.trap_depth)

    @property
    def is_in_nmi(self) -> bool:
        """Whether the latest trap is an NMI. On some cores an NMI has an exception's cause."""
        return bool(self._hart.is_in_nmi and self._hart.mcause == self.platform.cpu.nmi.cause)

    @property
    def next_action_cycle(self) -> int | None:
        return self._clock.next_cycle()

    def location(self, pc: int | None = None) -> str:
        """The function and source line of an address, by default the current instruction's.

        That is the `wfi` during sleep, and the instruction that started a trap loop.
        """
        hart = self._hart
        if pc is None:
            pc = self._event_pc
        if pc is None:
            pc = hart.trap_origin if hart.trap_loop else hart.pc - 4 * hart.asleep
        found = self.image.locate(pc) if self.image else None
        if found is None:
            return f"pc {pc:#010x}"
        return str(found) if found.file else f"{found} (pc {pc:#010x})"

    # The host's side. An address with nothing behind it raises BusError.

    def load(self, image: Image, *, by_host: bool = False) -> None:
        """Load an image and its `loads`. If the host loads the image, then only the latter."""
        require_apart(self.platform, image)
        load_into(self._rams, self.platform, image.loads if by_host else image.parts)
        self.image = image
        if not by_host:
            self._enter_image()

    def read(self, address: int, length_bytes: int) -> bytes:
        ram = self._largest_first[0]
        if not ram.base <= address <= address + length_bytes <= ram.end:
            ram = find_ram(self._largest_first, address, length_bytes)
        return ram.read(address, length_bytes)

    def write(self, address: int, data: bytes) -> None:
        find_ram(self._largest_first, address, len(data)).write(address, data)
        self.emit(events.HostWrite(self._hart.cycle, "host", address, len(data)))

    def read_register(self, address: int) -> int:
        block, offset = self._registers[address]
        return block.read(offset) & 0xFFFF_FFFF

    def write_register(self, address: int, value: int) -> None:
        block, offset = self._registers[address]
        value &= 0xFFFF_FFFF
        shown = 0 if offset in block.secret_offsets else value
        self.emit(events.HostRegisterWrite(self._hart.cycle, "host", address, shown))
        block.write(offset, value)

    def inject(self, block_name: str, fault: str, amount: int = 0) -> None:
        """Make a block, or "cpu", misbehave. A reset ends either of the `CPU_FAULTS`."""
        block = self.blocks.get(block_name)
        if block is None and block_name != "cpu":
            raise InputError(
                f'platform "{self.platform.name}": has no block {quote(block_name)}',
                suggestion(block_name, ["cpu", *self.blocks]),
            )
        known = CPU_FAULTS if block is None else block.faults
        if fault not in known:
            raise InputError(f"{block_name}: has no fault {quote(fault)}", suggestion(fault, known))
        if problem := amount_problem(self.platform, block_name, fault, amount):
            raise InputError(f"{block_name}: amount: {problem}")
        self.emit(events.FaultInjected(self.now, block_name, fault, amount))
        if block is not None:
            block.inject(fault, amount)
        elif fault == "stall":
            self._hart.stalled = True
        elif not self._hart.livelock_armed:
            self._hart.livelock_armed = True
            self._livelock_onset = self.after(LIVELOCK_ONSET_CYCLES, self._stall_unless_livelocked)

    # Running

    def run(
        self,
        max_cycles: int | None = None,
        max_instructions: int | None = None,
        until_host_interrupt: bool = False,
    ) -> Stop:
        """Run until a limit, counted from now. Actions due at the last cycle have run."""
        run = self.debug.run_instead or self.run_directly
        return run(max_cycles, max_instructions, until_host_interrupt)

    def run_directly(
        self, max_cycles: int | None, max_instructions: int | None, until_host_interrupt: bool
    ) -> Stop:
        self._require_stopped("run")
        hart = self._hart
        self._port.retired_limit = _limit(hart.retired, max_instructions)
        self._is_running = True
        try:
            reason = self._run(_limit(hart.cycle, max_cycles), until_host_interrupt)
        except Exception as error:
            if blamed := blame_device(error, map(type, self.blocks.values())):
                raise blamed from None
            raise
        finally:
            self._is_running = False
        return tuple.__new__(Stop, (reason, hart.cycle, hart.retired))

    def snapshot(self, *extra_roots: object) -> Snapshot:
        """Save the chip, its listeners and whatever else is given. Coverage is not saved."""
        self._require_stopped("snapshot")
        return Snapshot(self._core, self._core.save(), capture(self, *extra_roots))

    def restore(self, snapshot: Snapshot) -> None:
        self._require_stopped("restore")
        if snapshot.owner is not self._core:
            raise ValueError("the snapshot is of another machine")
        for action in self.debug.before_restore:
            action()
        self._core.restore(snapshot.core)
        snapshot.objects.restore()

    # Observing

    @property
    def edges(self) -> NDArray[np.uint8]:
        """Live hit counts of hashed control-flow edges. A count stops at 255."""
        return self._core.edges

    @property
    def sanitizer(self) -> NativeSanitizer | None:
        return self._core.sanitizer

    def counters(self) -> dict[str, dict[str, int]]:
        """By block, for those that have any."""
        by_block = ((name, block.counters()) for name, block in self.blocks.items())
        return {name: counters for name, counters in by_block if counters}

    def clear_edges(self) -> None:
        self._core.set_edges(0)

    def executed_ranges(self) -> list[tuple[int, int]]:
        """Each (start, end) of addresses that this machine ever executed. `end` is exclusive."""
        return self._core.executed_ranges()

    def limit_stack(self, low: int, high: int) -> None:
        """Emit `StackOverflow` each time that sp goes from `low <= sp <= high` to outside."""
        hart = self._hart
        hart.stack_low, hart.stack_high, hart.stack_limited = low, high, True
        hart.stack_entered = low <= hart.x[2] <= high

    @property
    def is_in_stack(self) -> bool:
        """Whether sp is inside the limits that `limit_stack` set."""
        return bool(self._hart.stack_limited and self._hart.stack_entered)

    def watch(
        self, address: int, length_bytes: int, reads: bool = False, *, at_once: bool = False
    ) -> None:
        """Report the controller's stores in this range, and loads if asked, in `WatchedAccesses`.

        Where a batch ends depends on where runs stop. A listener that acts on the machine needs
        `at_once`, which ends the batch with the instruction that made the access.
        """
        if not 0 <= address < address + length_bytes <= 1 << 32:
            raise ValueError(f"cannot watch {length_bytes:,} bytes at {address:#010x}")
        added = WatchedRange(address, length_bytes, reads, at_once)
        self._core.set_watches((*self._core.watches, added))

    def unwatch(
        self, address: int, length_bytes: int, reads: bool = False, *, at_once: bool = False
    ) -> None:
        """Undo one call of `watch` with the same arguments."""
        watches = list(self._core.watches)
        watches.remove(WatchedRange(address, length_bytes, reads, at_once))
        self._core.set_watches(tuple(watches))

    @property
    def fence_count(self) -> int:
        """How many fences have ordered earlier writes before later writes or outputs."""
        return int(self._hart.fence_count)

    def track_unfenced(self, memory_name: str) -> None:
        """Enable `unfenced` for a RAM of up to 256K."""
        self._core.start_shadow(self.memories[memory_name].base)

    def unfenced(self, address: int, length_bytes: int) -> bool:
        """Whether the controller has changed any of these bytes since its last fence or reset."""
        find_ram(self._rams, address, length_bytes)
        return self._core.differs_from_shadow(int(address), int(length_bytes))

    # The rest of `Soc`

    def pulse(self, line: int) -> None:
        self._wiring.pulse(line)

    def set_line(self, line: int, level: bool, source: str) -> None:
        self._wiring.set_line(line, level, source)

    def set_cpu_interrupt(self, interrupt: CpuInterrupt, level: bool, source: str = "") -> None:
        self._wiring.set_cpu_interrupt(interrupt, level, source)

    def request_interrupt(self, line: int, level: int, is_vectored: bool) -> None:
        clic = self._hart.clic
        clic.line, clic.requested_level, clic.is_vectored = line, level, is_vectored

    def set_timebase(self, offset_ticks: int, cycles_per_tick: int) -> None:
        self._core.set_timebase(offset_ticks, cycles_per_tick)

    def map_window_page(self, window_address: int, target_address: int | None) -> None:
        if window_address not in self._window_pages:
            raise ValueError(f"{window_address:#010x} is not a page of a window")
        offset = None
        if target_address is not None:
            if target_address % PAGE_BYTES:
                raise ValueError(f"{target_address:#010x} is not the start of a page")
            ram = find_ram(self._rams, target_address, PAGE_BYTES)
            offset = ram.arena_offset + target_address - ram.base
        self._core.map_window_page(window_address, offset)

    def hold_cpu(self) -> None:
        self._hart.held = True

    def restart_cpu(self) -> None:
        hart = self._hart
        hart.held = hart.stalled = hart.livelock_armed = hart.livelocked = False
        self.cancel(self._livelock_onset)
        self.after(0, self._reset_cpu)

    def reboot(self) -> None:
        self.after(0, self._reset_blocks_and_reload)
        self.restart_cpu()

    # Inside

    def _reset_blocks_and_reload(self) -> None:
        self._clock.cancel_those_of(self.blocks.values())
        self._wiring.clear()
        for block in self.blocks.values():
            block.reset(ResetKind.COLD)
        if self.image is not None:
            load_into(self._rams, self.platform, self.image.parts, again=True)

    def _enter_image(self) -> None:
        if self.image is not None and self.platform.start_at_entry:
            self._hart.pc = start_address(self.platform, self.image)
        if self.platform.device_tree:
            self._hart.x[11] = device_tree_address(self.platform)

    def _stall_unless_livelocked(self) -> None:
        """A livelock sets in when interrupts are next enabled, which some firmware never does."""
        self._hart.stalled |= not self._hart.livelocked

    def _build_blocks(self) -> None:
        if states := states_as_loaded(spec.block_type for spec in self.platform.blocks.values()):
            self.after = partial(checked_after, self.after)
            for state in states:
                state.restore()
        for name, spec in self.platform.blocks.items():
            with self._blaming(name):
                make = spec.stand_in or spec.block_type
                block = self.blocks[name] = make(self, spec.placement, spec.settings)
            block.size_bytes = spec.size_bytes
            if isinstance(block, InterruptSink):
                self._wiring.sink = block
        for name, block in self.blocks.items():
            with self._blaming(name):
                block.connect()

    @contextmanager
    def _blaming(self, block_name: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise InputError(f"{self.platform.source}: block {block_name}: {error}") from None

    def _require_stopped(self, method: str) -> None:
        if self._is_running:
            raise RuntimeError(f"{method}() cannot be called during a run; use request_stop()")

    def _reset_cpu(self) -> None:
        self._core.reset()
        self._enter_image()
        self.emit(events.CpuRestart(self.now, "cpu"))


def _limit(count: int, allowance: int | None) -> int:
    return NEVER if allowance is None else min(count + max(allowance, 0), NEVER - 1)
