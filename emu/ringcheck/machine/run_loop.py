"""The loop that runs the core, serves its register accesses, and delivers events in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, TypeVar

from ringcheck.cpu import bindings
from ringcheck.cpu.bindings import EXIT_PAUSED, EXIT_READ, EXIT_WRITE, NEVER, REPLY_DONE
from ringcheck.cpu.core import Core
from ringcheck.cpu.features import CpuFeatures
from ringcheck.machine import events
from ringcheck.machine.access_log import AccessLog
from ringcheck.machine.bus import Registers
from ringcheck.machine.clock import Clock
from ringcheck.machine.custom_instructions import CustomInstructions
from ringcheck.machine.debug_port import DebugPort
from ringcheck.machine.interrupts import Wiring
from ringcheck.machine.status import StopReason
from ringcheck_models.block import Block, BusError, Event

EVENT_LOG_LENGTH = 1024

_UNUSUAL_REQUESTS = (
    bindings.EXIT_NARROW_READ,
    bindings.EXIT_NARROW_WRITE,
    bindings.EXIT_SEMIHOSTING,
    bindings.EXIT_CUSTOM,
)
_E = TypeVar("_E", bound=Event)
_Listener = Callable[[Any], object]


class RunLoop:
    """The base of `Machine`, which gives it memories and blocks."""

    def __init__(self, core: Core, debug: DebugPort, features: CpuFeatures) -> None:
        self._core, self._hart, self._port = core, core.hart, core.port
        self.debug = debug
        self.host_interrupt = False
        # Bytes are a batch of routine calls, which would take longer to decode than to run.
        self._event_log: deque[Event | bytes] = deque(maxlen=EVENT_LOG_LENGTH)
        self.blocks: dict[str, Block] = {}
        self._registers = Registers(self.blocks.values(), core)
        self._wiring = Wiring(core.hart)
        self._customs = CustomInstructions(
            core, features, self.blocks, self._serve_register, self._deliver_accesses
        )
        self._clock = Clock(core.hart, core.port)
        self.after, self.cancel = self._clock.after, self._clock.cancel

        self._subscriptions: tuple[tuple[type[Event], _Listener], ...] = ()
        self._listeners: dict[type[Event], tuple[_Listener, ...]] = {}  # Caches the above.
        self._call_listeners: tuple[_Listener, ...] = ()
        self._stop_requested = False
        self._event_pc: int | None = None
        self._semihosting: Callable[[int, int], int] | None = None

    def request_stop(self) -> None:
        """End this `run` after the current instruction, or the next one before it starts."""
        self._stop_requested = True
        self._port.deadline_cycle = 0

    @property
    def event_log(self) -> list[Event]:
        """The latest events, except `WatchedAccesses`."""
        return list(islice(self._latest_events(), EVENT_LOG_LENGTH))[::-1]

    def subscribe(
        self, event_type: type[_E], listener: Callable[[_E], object], *, routine_calls: bool = True
    ) -> None:
        """Call the listener with each event of this class or a subclass, as it happens.

        Firmware switches tasks much faster if no listener wants `routine_calls`. Those are the
        `Trap`s of an `ecall` that follows another, if neither is nested or retried.
        """
        if routine_calls and issubclass(events.Trap, event_type):
            self._call_listeners += (listener,)
            self._port.reports_calls = True
        self._subscriptions += ((event_type, listener),)
        self._listeners = {  # A new cache, so that a snapshot keeps the one that suits it.
            kind: (*listeners, listener) if issubclass(kind, event_type) else listeners
            for kind, listeners in self._listeners.items()
        }

    def emit(self, event: Event) -> None:
        self._event_log.append(event)
        for listener in self._listeners.get(type(event)) or self._listeners_of(type(event)):
            listener(event)

    def set_host_interrupt(self, level: bool) -> None:
        if level and not self.host_interrupt:
            self._port.deadline_cycle = 0
        self.host_interrupt = level

    def serve_semihosting(self, handler: Callable[[int, int], int]) -> None:
        self._semihosting = handler
        self._port.serves_semihosting = True

    def _latest_events(self) -> Iterator[Event]:
        for entry in reversed(self._event_log):
            if isinstance(entry, bytes):
                for cycle, *fields in reversed(list(bindings.ROUTINE_CALL.iter_unpack(entry))):
                    yield events.Trap(cycle, "cpu", *fields)
            else:
                yield entry

    def _listeners_of(self, event_type: type[Event]) -> tuple[_Listener, ...]:
        listeners = self._listeners.get(event_type)
        if listeners is None:
            listeners = self._listeners[event_type] = tuple(
                listener for kind, listener in self._subscriptions if issubclass(event_type, kind)
            )
        return listeners

    def _run(self, end_cycle: int, until_host_interrupt: bool) -> StopReason:
        hart, port, run_due_actions = self._hart, self._port, self._clock.run_due_actions
        port.reports_calls = bool(self._call_listeners)  # A restore may have removed some.
        while True:
            next_cycle = run_due_actions()
            if self._stop_requested:
                self._stop_requested = False
                return StopReason.REQUESTED
            if until_host_interrupt and self.host_interrupt:
                return StopReason.HOST_INTERRUPT
            if hart.retired >= port.retired_limit:
                return StopReason.INSTRUCTION_LIMIT
            at_end = hart.cycle >= end_cycle
            if hart.trap_loop and not hart.held and (at_end or end_cycle == NEVER):
                return StopReason.TRAP_LOOP
            if at_end:
                return StopReason.CYCLE_LIMIT
            port.deadline_cycle = next_cycle if next_cycle < end_cycle else end_cycle
            code = self._execute()
            if code == bindings.EXIT_IDLE:
                return StopReason.ASLEEP
            if code == bindings.EXIT_BREAKPOINT:
                return StopReason.BREAKPOINT
            if code == bindings.EXIT_CLAIM:
                self._wiring.claim(port.value)
            elif code != EXIT_PAUSED:
                self._report(code)

    def _execute(self) -> int:
        """Run the core and serve its register accesses, until it returns for another reason."""
        run_core, port, registers = self._core.run, self._port, self._registers
        while True:
            code = run_core()
            if port.call_count:
                self._event_log.append(self._core.take_calls())
            if port.trace_count:
                self.debug.deliver_trace()
            if port.log_count:
                self._deliver_accesses()
            try:
                if code == EXIT_READ:
                    block, offset = registers[port.address]
                    port.value = block.read(offset)
                elif code == EXIT_WRITE:
                    block, offset = registers[port.address]
                    block.write(offset, port.value)
                elif code in _UNUSUAL_REQUESTS:
                    self._serve_unusual(code)
                else:
                    return code
                port.reply = REPLY_DONE
            except BusError:
                port.reply = bindings.REPLY_REFUSED

    def _deliver_accesses(self) -> None:
        accesses = AccessLog(*self._core.take_log())
        batch = events.WatchedAccesses(self._hart.cycle, "cpu", accesses)
        for listener in self._listeners_of(events.WatchedAccesses):
            listener(batch)

    def _serve_unusual(self, code: int) -> None:
        if code == bindings.EXIT_SEMIHOSTING:
            assert self._semihosting is not None
            self._port.value = self._semihosting(*self._hart.x[10:12])
        elif code == bindings.EXIT_CUSTOM:
            self._customs.serve()
        else:
            self._serve_register(code == bindings.EXIT_NARROW_WRITE)

    def _serve_register(self, is_write: bool) -> None:
        port = self._port
        block, offset = self._registers[port.address & ~3]
        offset, size = offset + (port.address & 3), port.size
        if not is_write:
            value = block.read(offset) if size == 4 else block.read_narrow(offset, size)
            port.value = value & (1 << 8 * size) - 1
        elif size == 4:
            block.write(offset, port.value)
        else:
            block.write_narrow(offset, size, port.value)

    def _report(self, code: int) -> None:
        hart = self._hart
        event: events.Trap | events.StaleFetch | events.StackOverflow | events.SanitizerAlarm
        if code in (bindings.EXIT_TRAP, bindings.EXIT_ROUTINE_CALL):
            event = events.Trap(hart.cycle, "cpu", hart.mcause, hart.mepc, hart.mtval, hart.pc)
        elif code == bindings.EXIT_STALE_FETCH:
            event = events.StaleFetch(hart.cycle, "cpu", hart.pc)
        elif code == bindings.EXIT_STACK_OVERFLOW:
            event = events.StackOverflow(hart.cycle, "cpu", self._port.address, hart.x[2])
        elif code == bindings.EXIT_SANITIZER:
            event = events.SanitizerAlarm(hart.cycle, "cpu", hart.pc)
        else:
            raise RuntimeError(f"Unicorn stopped with error {self._port.value} at {hart.pc:#010x}")
        self._event_pc = None if hart.trap_loop else event.pc
        try:
            if code == bindings.EXIT_ROUTINE_CALL:
                self._event_log.append(event)
                for listener in self._call_listeners:
                    listener(event)
            else:
                self.emit(event)
        finally:
            self._event_pc = None
