"""A chip under a scenario, with a user's target as its host."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, ClassVar

from ringcheck.fuzz.own.monitors import RULES, GeneralMonitors
from ringcheck.fuzz.own.protocol import OwnProtocol
from ringcheck.fuzz.own.target import CheckFailed, Chip
from ringcheck.machine.events import CpuRestart, FaultInjected
from ringcheck.machine.machine import Machine, StopReason
from ringcheck.scenario import Failure, Session, StepFailed
from ringcheck.scenario.session import LineListener
from ringcheck.scenario.triggers import faults_by_block
from ringcheck.verify.bench import ViolationError
from ringcheck.verify.monitors.reporter import Breach
from ringcheck_models.block import Event
from ringcheck_models.events import ChipReset
from ringcheck_protocol.errors import InputError

PROGRESS_ATTEMPTS = 4
MAX_RESETS_IN_A_WAIT = 64

_FIRST_POLL_CYCLES = 256
_KEY = "a message"


@dataclass(frozen=True, slots=True)
class MessageSent(Event):
    kind: ClassVar[str] = "message_sent"


class OwnSession(Session):
    machine: Machine

    def __init__(
        self,
        machine: Machine,
        protocol: OwnProtocol,
        probe: bytes,
        seed: int,
        on_line: LineListener | None = None,
    ) -> None:
        """`probe` is a valid message, for checks of progress."""
        super().__init__(machine, seed, on_line)
        self.max_instructions: int | None = None
        self.command_count = 0
        self.states: set[Hashable] = set()
        self._protocol, self._probe = protocol, probe
        self._chip = Chip(machine)
        self.target = protocol.call_plainly(protocol.target_type, self._chip)
        if getattr(self.target, "chip", None) is not self._chip:
            raise InputError(f"{protocol.place}: __init__ does not call super().__init__(chip)")
        protocol.members.check_instance(self.target)
        self._monitors = GeneralMonitors(machine, protocol, self.target)
        self._result_cycles: int | None = None
        self._faults: tuple[FaultInjected, ...] = ()
        self._fault_count = self._reset_count = self._due_cycle = 0
        self._must_start = True
        self._is_starting = self._is_ready = self._has_result = self._has_checked = False
        self._awaited: tuple[str, bytes] | None = None
        self._last_label = ""
        machine.subscribe(FaultInjected, self._on_fault)
        self._monitors.reporter.listen(CpuRestart, self._on_reset)
        self._monitors.reporter.listen(ChipReset, self._on_reset)

    def boot(self) -> None:
        self._wait_until(lambda: self._is_ready)

    def exchange(self, label: str, message: bytes) -> bool:
        """Send a message and wait. Returns whether it had a result, and not a reset."""
        self._wait_until(lambda: self._is_ready)
        self.command_count += 1
        self.states.add((self._last_label, label))
        self._awaited, self._last_label, self._has_result = (label, message), label, False
        self._ask("send", message)
        self._monitors.configure()
        cycles = self._result_cycles = self._protocol.setting(self.target, "result_cycles")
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
        # Only a block that can be disarmed is known to be rid of its faults.
        known = faults_by_block(self.machine.platform)
        self._faults = tuple(each for each in self._faults if "disarm" not in known[each.source])
        self._chip.injected = frozenset(each.fault for each in self._faults)
        if not any(self.exchange("fresh", self._probe) for _ in range(PROGRESS_ATTEMPTS)):
            raise StepFailed(
                "fresh work did not complete", "a result", "reset after reset", "result"
            )

    def finish(self) -> None:
        """A second result, or a boot that never ends, may take a while to show."""
        self._wait_until(lambda: self._is_ready)
        self.run(self._result_cycles or self._protocol.setting(self.target, "result_cycles"))

    def unchecked(self) -> tuple[str, ...]:
        """The checks that were off, or had nothing to check, in the run so far."""
        gaps = []
        if not self._protocol.gives(self.target, "is_ready"):
            gaps.append("BOOT: the target defines no is_ready")
        if not self.command_count:
            gaps.append("ONE-RESULT: no message was sent")
        if not self._protocol.gives(self.target, "check"):
            gaps.append("results: the target defines no check")
        elif not self._has_checked:
            gaps.append("results: no message had a result")
        return (*gaps, *self._monitors.unchecked())

    def explain(self, error: Exception) -> Failure | None:
        if not isinstance(error, ViolationError):
            return super().explain(error)
        found = error.violation
        return Failure(
            RULES.get(found.requirement, "A check of the target's own failed."),
            found.requirement,
            found.expected,
            found.observed,
            instructions=found.instructions,
            location=found.location,
            signature=found.signature,
        )

    def _wait_until(self, is_done: Callable[[], bool], end_cycle: int = 0) -> None:
        """The monitors bound every wait. Polls grow apart, and a host interrupt brings one on."""
        machine, start_cycle, resets_before = self.machine, self.machine.now, self._reset_count
        pause_cycles = 0
        while True:
            limit = self.max_instructions
            allowance = None if limit is None else limit - machine.instructions
            stop = machine.run(pause_cycles, allowance, not machine.host_interrupt)
            self._raise_violation()
            if stop.reason is StopReason.INSTRUCTION_LIMIT:
                raise StepFailed(
                    f"the run reached its limit of {limit:,} instructions", "", "", "limit"
                )
            self._poll()
            if is_done():
                return
            if self._reset_count - resets_before > MAX_RESETS_IN_A_WAIT:
                raise StepFailed(
                    "the firmware does not stay up", "a boot", "reset after reset", "boot"
                )
            pause_cycles = max(_FIRST_POLL_CYCLES, machine.now - start_cycle)
            # A bound is met only at a poll, so there is one in its last cycle.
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
                monitors.progress.met("boot")
                self._check(monitors.reset_writes.ready)
                self.tell(f"The firmware was ready at cycle {self.machine.now:,}.")
        elif (result := self._ask("receive")) is not None:
            self._check(monitors.results.result, _KEY)
            assert self._awaited is not None
            (label, message), self._awaited, self._has_result = self._awaited, None, True
            shown = " ".join(str(self._protocol.call(repr, result)).split())
            self.tell(f"A {label} message of {len(message):,} bytes had the result {shown:.200}.")
            self._has_checked = True
            kind = next(iter(self._protocol.messages)) if message == self._probe else label
            self._ask("check", message, result, kind=kind)

    def _start(self) -> None:
        self._must_start, fault_count = False, self._fault_count
        self._is_starting = True  # A restart that the host asks for here is part of this boot.
        self._ask("start")
        self._protocol.check_settings(self.target)
        self._monitors.configure()
        boot_cycles = self._protocol.setting(self.target, "boot_cycles")
        self._monitors.progress.expect("boot", boot_cycles, "BOOT", "a ready firmware")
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
        self._reset_count += 1
        if self._awaited is not None:
            self.tell(f"A reset dropped the {self._awaited[0]} message.")
        self._awaited = None
        self._monitors.results.drop_all()
        self._monitors.reset_writes.reset(stops_engines=False)
        self.machine.request_stop()

    def _on_fault(self, event: FaultInjected) -> None:
        if event.fault != "disarm":
            self._fault_count += 1
            self._faults += (event,)
            self._chip.injected |= {event.fault}
            self.states.add((event.source, event.fault, self._awaited and self._awaited[0]))

    def _ask(self, name: str, *arguments: object, kind: str = "") -> Any:
        """`kind` is that of the message which is checked, and goes in a failure's signature."""
        try:
            return self._protocol.ask(self.target, name, *arguments)
        except CheckFailed as failed:
            fields = [f"{kind} {field}".strip() for field in failed.fields or [""]]
            breach = Breach(failed.rule, failed.expected, failed.observed, field=fields)
            self._monitors.reporter.stop_checking(breach)
            self._raise_violation()

    def _check(self, check: Callable[..., object], *arguments: object) -> None:
        self._monitors.reporter.run(check, *arguments)
        self._raise_violation()

    def _raise_violation(self) -> None:
        if (violation := self._monitors.reporter.violation) is not None:
            raise ViolationError(violation)
