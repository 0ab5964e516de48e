"""The default session, which sends one message at a time and waits for its result."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from ringcheck.checks.reporter import Breach, CheckFailed
from ringcheck.machine.events import CpuRestart, FaultInjected
from ringcheck.machine.machine import Machine
from ringcheck.scenario import StepFailed
from ringcheck.scenario.triggers import faults_by_block
from ringcheck.target.chip import ChipSession
from ringcheck.target.declaration import declaration_of
from ringcheck.target.messages.monitors import GeneralMonitors
from ringcheck_models.block import Event
from ringcheck_models.events import ChipReset

if TYPE_CHECKING:
    from ringcheck.target.interface import Target

PROGRESS_ATTEMPTS = 4
MAX_RESETS_IN_A_WAIT = 64

_FIRST_POLL_CYCLES = 256
_KEY = "a message"


@dataclass(frozen=True, slots=True)
class MessageSent(Event):
    kind: ClassVar[str] = "message_sent"


class MessageSession(ChipSession):
    """It works through the target's `start`, `is_ready`, `send`, `receive` and `check`."""

    machine: Machine

    def __init__(self, target: Target) -> None:
        super().__init__(target.chip)
        self.target: Any = target
        """For the steps and conformance cases of a target's own."""
        self.last_result: Any = None
        """What `receive` gave for the latest message that had a result."""
        declaration = self._declaration = declaration_of(type(target))
        self.messages = declaration.step_set.messages
        kind, fields = next(iter(declaration.valid_messages.items()))
        self._probe = self.messages[kind].encode(fields)
        self._reporter = self.chip.emulated.reporter
        self._monitors = GeneralMonitors(target)
        self._result_cycles: int | None = None
        self._faults: tuple[FaultInjected, ...] = ()
        self._fault_count = self._reset_count = self._due_cycle = 0
        self._must_start = True
        self._is_starting = self._is_ready = self._has_result = self._has_checked = False
        self._awaited: tuple[str, bytes] | None = None
        self._last_label = ""
        self._reporter.list_idle(self._idle_checks)
        self.machine.subscribe(FaultInjected, self._on_fault)
        self._reporter.listen(CpuRestart, self._on_reset)
        self._reporter.listen(ChipReset, self._on_reset)

    def boot(self) -> None:
        self._wait_until(lambda: self._is_ready)

    def exchange(self, label: str, message: bytes) -> bool:
        """Send a message and wait. Returns whether it had a result, and not a reset."""
        self._wait_until(lambda: self._is_ready)
        self.command_count += 1
        self._reporter.states.add((self._last_label, label))
        self._awaited, self._last_label, self._has_result = (label, message), label, False
        self._ask("send", message)
        self._monitors.configure()
        cycles = self._result_cycles = self._declaration.setting(self.target, "result_cycles")
        if self._awaited is not None:  # Or else sending it has reset the chip.
            self._monitors.expect_result(_KEY, f"the result of a {label} message", cycles)
        self._due_cycle = self.machine.now + cycles
        self.machine.emit(MessageSent(self.machine.now, "host"))
        self._wait_until(lambda: self._awaited is None)
        return self._has_result

    def run(self, cycles: int) -> None:
        end_cycle = self.machine.now + cycles
        self._wait_until(lambda: self.machine.now >= end_cycle, end_cycle)

    def check_progress(self) -> None:
        assert self.faults is not None
        self.faults.stop()
        self._forget_faults()
        if not any(self.exchange("fresh", self._probe) for _ in range(PROGRESS_ATTEMPTS)):
            raise StepFailed(
                "fresh work did not complete", "a result", "reset after reset", "result"
            )

    def finish(self) -> None:
        """A second result, or a boot that never ends, may take a while to show."""
        self._wait_until(lambda: self._is_ready)
        self.run(self._result_cycles or self._declaration.setting(self.target, "result_cycles"))

    def _forget_faults(self) -> None:
        """Only a block that can be disarmed is known to be rid of its faults."""
        known = faults_by_block(self.machine.platform)
        self._faults = tuple(each for each in self._faults if "disarm" not in known[each.source])
        self.chip.injected = frozenset(each.fault for each in self._faults)

    def _idle_checks(self) -> Iterator[str]:
        if not self._declaration.gives(self.target, "is_ready"):
            yield "BOOT: the target defines no is_ready"
        if not self.command_count:
            yield "ONE-RESULT: no message was sent"
        if not self._declaration.gives(self.target, "check"):
            yield "results: the target defines no check"
        elif not self._has_checked:
            yield "results: no message had a result"
        yield from self._monitors.unchecked()

    def _wait_until(self, is_done: Callable[[], bool], end_cycle: int = 0) -> None:
        """The monitors bound every wait. Polls grow apart, and a host interrupt brings one on."""
        machine, start_cycle, resets_before = self.machine, self.machine.now, self._reset_count
        pause_cycles = 0
        while True:
            self.chip.emulated.run(pause_cycles, not machine.host_interrupt)
            self._poll()
            if is_done():
                return
            if self._reset_count - resets_before > MAX_RESETS_IN_A_WAIT:
                raise StepFailed(
                    "the firmware does not stay up", "a boot", "reset after reset", "boot"
                )
            pause_cycles = max(_FIRST_POLL_CYCLES, machine.now - start_cycle)
            # A deadline is met only at a poll, so there is one in its last cycle.
            for cycle in (end_cycle, self._due_cycle):
                if cycle > machine.now:
                    pause_cycles = min(pause_cycles, cycle - machine.now)

    def _poll(self) -> None:
        monitors = self._monitors
        if self._must_start:
            self._start()
        elif not self._is_ready:
            if self._ask("is_ready"):
                self._is_ready = True
                monitors.configure()
                monitors.deadlines.met("boot")
                self._check(monitors.reset_writes.ready)
                self.tell(f"The firmware was ready at cycle {self.machine.now:,}.")
        else:
            self._collect()

    def _collect(self) -> None:
        if (result := self._ask("receive")) is not None:
            self._check(self._monitors.results.result, _KEY)
            assert self._awaited is not None
            (label, message), self._awaited, self._has_result = self._awaited, None, True
            shown = " ".join(str(self._declaration.call(repr, result)).split())
            self.tell(f"A {label} message of {len(message):,} bytes had the result {shown:.200}.")
            self._has_checked, self.last_result = True, result
            kind = next(iter(self.messages)) if message == self._probe else label
            self._ask("check", message, result, kind=kind)

    def _start(self) -> None:
        self._must_start, fault_count = False, self._fault_count
        self._is_starting = True  # A restart that the host asks for here is part of this boot.
        self._ask("start")
        self._declaration.check_settings(self.target)
        self._monitors.configure()
        boot_cycles = self._declaration.setting(self.target, "boot_cycles")
        self._monitors.deadlines.expect("boot", boot_cycles, "BOOT", "a ready firmware")
        self._due_cycle = self.machine.now + boot_cycles
        self.machine.run(0)
        self._is_starting = False
        self._must_start = self._fault_count != fault_count and self._must_start

    def _on_reset(self, event: Event) -> None:
        self._must_start, self._is_ready = True, False
        if self._is_starting:
            return
        if not self._fault_count:
            raise Breach("RESET-CAUSE", "no reset", f"one at cycle {event.cycle:,}")
        self._begin_epoch()
        self.machine.request_stop()

    def _begin_epoch(self) -> None:
        self._must_start, self._is_ready = True, False
        self._reset_count += 1
        if self._awaited is not None:
            self.tell(f"A reset dropped the {self._awaited[0]} message.")
        self._awaited = None
        self._monitors.results.drop_all()
        self._monitors.reset_writes.reset(stops_engines=False)

    def _on_fault(self, event: FaultInjected) -> None:
        if event.fault != "disarm":
            self._fault_count += 1
            self._faults += (event,)
            self.chip.injected |= {event.fault}
            self._reporter.states.add(
                (event.source, event.fault, self._awaited and self._awaited[0])
            )

    def _ask(self, name: str, *arguments: object, kind: str = "") -> Any:
        """`kind` is that of the message which is checked, and goes in a failure's signature."""
        try:
            return self._declaration.ask(self.target, name, *arguments)
        except CheckFailed as failed:
            fields = [f"{kind} {field}".strip() for field in failed.fields or [""]]
            self._fail(Breach(failed.rule, failed.expected, failed.observed, field=fields))

    def _fail(self, breach: Breach) -> None:
        self._reporter.stop_checking(breach)
        self._reporter.raise_violation()

    def _check(self, check: Callable[..., object], *arguments: object) -> None:
        self._reporter.run(check, *arguments)
        self._reporter.raise_violation()
