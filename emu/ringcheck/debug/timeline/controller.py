"""The tracks of the controller, its pager and the SoC around it."""

from dataclasses import fields

from ringcheck.debug.timeline.items import Area, Kind, Track
from ringcheck.debug.timeline.routing import Tracker, on
from ringcheck.debug.timeline.trace_writer import TraceWriter
from ringcheck.machine.events import (
    CpuRestart,
    FaultInjected,
    HostRegisterWrite,
    StackOverflow,
    StaleFetch,
    Trap,
    TrapCause,
)
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import PAGE_BYTES
from ringcheck_models import events
from ringcheck_models.block import ConsoleOutput, Event, GuestExit, ResetKind
from ringcheck_protocol.control import ResetCause
from ringcheck_protocol.registers import PowerControllerRegisters

SAMPLE_CYCLES = 2_000
MAX_LINE_BYTES = 200
SHOWN_FUNCTIONS = 3

MARKS = Track(Area.CONTROLLER, 0, 0, "events")
_WRITES = Track(Area.HOST, 0, 1, "register writes")
_BUSY = Track(Area.CONTROLLER, 0, 2, "awake", "%")
_CONSOLE = Track(Area.CONTROLLER, 0, 3, "console")
_PAGE_INS = Track(Area.PAGER, 0, 0, "page-ins")
_SOC = Track(Area.SOC, 0, 0, "events")
_POWER = Track(Area.SOC, 0, 1, "power")
_MHZ = Track(Area.SOC, 0, 2, "clock", "MHz")
_THROTTLE = Track(Area.SOC, 0, 3, "throttle", "times slower")
_TRAFFIC = Track(Area.SOC, 0, 4, "other DDR traffic", "%")
_ECALLS = (TrapCause.USER_ECALL, TrapCause.MACHINE_ECALL, TrapCause.BREAKPOINT)


class Controller(Tracker):
    def __init__(self, writer: TraceWriter, machine: Machine) -> None:
        self._writer, self._machine = writer, machine
        self._sample = 0, 0, writer.now_ns
        self._line = b""

    def sample(self, cycle: int, instructions: int, is_last: bool = False) -> None:
        """Sleep has no event, so the counter is a mean from one sample to the next."""
        since_cycle, since_instructions, since_ns = self._sample
        if (cycles := cycle - since_cycle) >= (1 if is_last else SAMPLE_CYCLES):
            percent = round(100 * (instructions - since_instructions) / cycles)
            self._writer.count(_BUSY, min(percent, 100), since_ns)
            self._sample = cycle, instructions, self._writer.now_ns

    def finish(self) -> None:
        if self._line:
            self._show_line(self._line)

    @on(Trap)
    def _on_trap(self, trap: Trap) -> None:
        if not is_page_fault(self._machine, trap):
            kind = Kind.NOTE if trap.cause in _ECALLS else Kind.FAULT
            self._writer.mark(MARKS, kind, str(trap), function=function_at(self._machine, trap.pc))

    @on(StackOverflow, StaleFetch)
    def _on_misstep(self, event: StackOverflow | StaleFetch) -> None:
        function = function_at(self._machine, event.pc)
        self._writer.mark(MARKS, Kind.FAULT, event.kind.replace("_", " "), function=function)

    @on(events.WatchdogBarked)
    def _on_bark(self, _: events.WatchdogBarked) -> None:
        function = function_at(self._machine, self._machine.pc)
        self._writer.mark(MARKS, Kind.WATCHDOG, "watchdog bark", function=function)

    @on(events.ChipReset)
    def _on_reset(self, event: events.ChipReset) -> None:
        if event.cause is ResetCause.WATCHDOG:
            self._writer.mark(MARKS, Kind.WATCHDOG, "watchdog bite")
        self._writer.mark(MARKS, Kind.EPOCH, f"{event.reset_kind.value} reset")

    @on(CpuRestart)
    def _on_restart(self, _: CpuRestart) -> None:
        self._writer.mark(MARKS, Kind.NOTE, "boot")

    @on(GuestExit)
    def _on_exit(self, event: GuestExit) -> None:
        self._writer.mark(MARKS, Kind.NOTE if event.passed else Kind.FAULT, f"exit {event.code}")

    @on(ConsoleOutput)
    def _on_console(self, event: ConsoleOutput) -> None:
        *lines, rest = (self._line + event.data).split(b"\n")
        self._line = rest[:MAX_LINE_BYTES]
        for line in lines:
            self._show_line(line)

    def _show_line(self, line: bytes) -> None:
        if text := line[:MAX_LINE_BYTES].rstrip(b"\r").decode(errors="replace"):
            self._writer.mark(_CONSOLE, Kind.NOTE, text)


class Pager(Tracker):
    """A page-in lasts from the fetch that faults until its page is mapped."""

    def __init__(self, writer: TraceWriter, machine: Machine) -> None:
        self._writer, self._machine = writer, machine
        self._slots: set[Track] = set()
        self._contents: dict[int, str] = {}

    @on(Trap)
    def _on_trap(self, trap: Trap) -> None:
        if is_page_fault(self._machine, trap):
            name = f"page in {function_at(self._machine, trap.value)}"
            self._writer.begin(_PAGE_INS, Kind.PAGING, name, page=f"{trap.value & -PAGE_BYTES:#x}")

    @on(events.SlotMapped)
    def _on_mapped(self, event: events.SlotMapped) -> None:
        self._writer.end(_PAGE_INS, slot=event.slot)
        page = event.window_address
        if page not in self._contents:
            self._contents[page] = self._functions_in(page)
        self._slots.add(track := _slot_track(event.slot))
        self._writer.begin(track, Kind.RESIDENCY, f"page {page:#x}", holds=self._contents[page])

    @on(events.SlotUnmapped)
    def _on_unmapped(self, event: events.SlotUnmapped) -> None:
        self._writer.end(_slot_track(event.slot))

    @on(events.ChipReset)
    def _on_reset(self, _: events.ChipReset) -> None:
        self._writer.end(_PAGE_INS, outcome="reset")
        for track in sorted(self._slots):
            self._writer.end(track)

    def _functions_in(self, page: int) -> str:
        """The largest."""
        if (image := self._machine.image) is None:
            return ""
        symbols = dict.fromkeys(filter(None, image.debug_info.symbol_map[1]))
        inside = [each for each in symbols if page <= each.start < page + PAGE_BYTES]
        inside.sort(key=lambda symbol: symbol.start - symbol.end)
        more = len(inside) - SHOWN_FUNCTIONS
        names = ", ".join(symbol.name for symbol in inside[:SHOWN_FUNCTIONS])
        return names + f" and {more:,} more" * (more > 0)


class Surroundings(Tracker):
    """The rest of the SoC, injected faults, and the events of users' blocks."""

    def __init__(self, writer: TraceWriter, mhz: int | None) -> None:
        self._writer = writer
        if mhz is not None:
            writer.count(_MHZ, mhz)

    def on_foreign(self, event: Event) -> None:
        name = getattr(event, "kind", "") or type(event).__name__
        values = {field.name: getattr(event, field.name) for field in fields(event)[2:]}
        shown = {key: str(value)[:MAX_LINE_BYTES] for key, value in values.items()}
        details = ", ".join(f"{key} {value}" for key, value in shown.items())
        self._writer.mark(Track(Area.SOC, 0, 5, event.source), Kind.NOTE, name, fields=details)

    @on(FaultInjected)
    def _on_injected(self, event: FaultInjected) -> None:
        amount = f" {event.amount:,}" * bool(event.amount)
        self._writer.mark(_SOC, Kind.NOTE, f"injected: {event.source} {event.fault}{amount}")

    @on(events.ClockChanged)
    def _on_clock(self, event: events.ClockChanged) -> None:
        self._writer.count(_MHZ, event.mhz)
        self._writer.count(_THROTTLE, event.throttle)

    @on(events.TrafficChanged)
    def _on_traffic(self, event: events.TrafficChanged) -> None:
        self._writer.count(_TRAFFIC, event.percent)

    @on(events.BitsFlipped)
    def _on_memory_error(self, event: events.BitsFlipped) -> None:
        name = f"{'' if event.is_correctable else 'un'}correctable memory error"
        kind = Kind.NOTE if event.is_correctable else Kind.FAULT
        self._writer.mark(_SOC, kind, name, address=f"{event.address:#010x}")

    @on(events.PowerChanged)
    def _on_power(self, event: events.PowerChanged) -> None:
        if not event.control & PowerControllerRegisters.CONTROL_OFF and event.is_good:
            self._writer.end(_POWER)
        elif self._writer.opened(_POWER) is None:
            self._writer.begin(_POWER, Kind.NOTE, "engines without power")

    @on(events.ChipReset)
    def _on_reset(self, event: events.ChipReset) -> None:
        if event.reset_kind is ResetKind.COLD:
            self._writer.end(_POWER)


class RegisterWrites(Tracker):
    """The host's track, for a target that draws none: its doorbells show."""

    def __init__(self, writer: TraceWriter, machine: Machine) -> None:
        self._writer, self._blocks = writer, machine.blocks

    @on(HostRegisterWrite)
    def _on_write(self, event: HostRegisterWrite) -> None:
        for block in self._blocks.values():
            if 0 <= (offset := event.address - block.placement.base) < block.size_bytes:
                name = f"{block.name}.{block.register_name(offset) or hex(offset)}"
                self._writer.mark(_WRITES, Kind.REQUEST, f"{name} = {event.value:#x}")


def is_page_fault(machine: Machine, trap: Trap) -> bool:
    return trap.cause == TrapCause.INSTRUCTION_ACCESS_FAULT and any(
        window.base <= trap.value < window.end for window in machine.platform.windows.values()
    )


def function_at(machine: Machine, pc: int) -> str:
    symbol = machine.image.debug_info.symbol_at(pc) if machine.image else None
    return symbol.name if symbol else f"{pc:#010x}"


def _slot_track(slot: int) -> Track:
    return Track(Area.TCM, 0, slot, f"code slot {slot}")
