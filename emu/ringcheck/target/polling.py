"""What the sessions for messages and for rings share: boots, resets, faults and bounded waits."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from ringcheck.checks.deadlines import Deadline, Deadlines
from ringcheck.checks.reporter import Breach, CheckFailed
from ringcheck.checks.requirements import ViolationError
from ringcheck.machine.events import CpuRestart, FaultInjected
from ringcheck.scenario import Inconclusive, StepFailed
from ringcheck.scenario.triggers import faults_by_block
from ringcheck.target.chip import ChipSession
from ringcheck.target.declaration import declaration_of
from ringcheck.target.general_monitors import GeneralMonitors
from ringcheck.target.hooks import call_hook
from ringcheck.target.rewrites import NO_LOADS, PendingRewrite, Rewrites
from ringcheck.target.transport import NO_MONITORS
from ringcheck_models.block import Event
from ringcheck_models.events import ChipReset
from ringcheck_protocol.frozen import frozen

if TYPE_CHECKING:
    from ringcheck.target.interface import Target

MAX_RESETS_IN_A_WAIT = 64

_FIRST_POLL_CYCLES = 256


@frozen
class MessageSent(Event):
    kind: ClassVar[str] = "message_sent"


class PollingSession(ChipSession):
    """It works through the target's `start`, `is_ready` and `check`, on the emulator or a board."""

    def __init__(self, target: Target) -> None:
        super().__init__(target.chip)
        self.target: Any = target
        """For the steps and conformance cases of a target's own."""
        self.last_result: Any = None
        """The latest result."""
        self._declaration = declaration_of(type(target))
        self.messages = self._declaration.step_set.messages
        self._transport = self.chip.transport
        self._deadline: Deadline | None = None
        self._result_cycles: int | None = None
        self._faults: tuple[FaultInjected, ...] = ()
        self._notes: tuple[str, ...] = ()
        self._fault_count = self._reset_count = 0
        self._must_start = True
        self._is_starting = self._is_ready = self._is_interrupted = self._has_checked = False
        self._monitors = self._rewrites = None
        if self.machine is not None:
            self._monitors = GeneralMonitors(target)
            self._rewrites = Rewrites(self.machine, self.tell)
            reporter = self._monitors.reporter
            reporter.list_idle(self._idle_checks)
            self.machine.subscribe(FaultInjected, self._on_fault)
            reporter.listen(CpuRestart, self._on_reset)
            reporter.listen(ChipReset, self._on_reset)

    def boot(self) -> None:
        self._wait_until(lambda: self._is_ready)

    def run(self, cycles: int) -> None:
        end_cycle = self._transport.now + cycles
        self._wait_until(lambda: self._transport.now >= end_cycle, end_cycle)

    @abstractmethod
    def check_progress(self) -> None:
        """Withdraw the faults. Fresh work must then complete."""

    def inject(self, block: str, fault: str, amount: int) -> None:
        super().inject(block, fault, amount)
        if self.machine is None:
            self._on_fault(FaultInjected(self._transport.now, block, fault, amount))

    def finish(self) -> None:
        """A second result, or a boot that never ends, may take a while to show."""
        self.boot()
        self.run(self._result_cycles or self._setting("result_cycles"))

    def unchecked(self) -> tuple[str, ...]:
        return super().unchecked() if self.machine else (NO_MONITORS, *self._idle_checks())

    @abstractmethod
    def _collect(self) -> None:
        """Take any results from the device, which is ready."""

    def _stop_faults(self) -> None:
        if self.faults is not None:
            self.faults.stop()

    def _forget_faults(self) -> None:
        """Only a block that can be disarmed is known to be rid of its faults."""
        if self.machine is not None:
            known = faults_by_block(self.machine.platform)
            self._faults = tuple(e for e in self._faults if "disarm" not in known[e.source])
            self.chip.injected = frozenset(each.fault for each in self._faults)

    def _idle_checks(self, granted: str = "") -> Iterator[str]:
        yield from self._notes
        if not self._declaration.gives(self.target, "is_ready"):
            yield "BOOT: the target defines no is_ready"
        if not self.command_count:
            yield "ONE-RESULT: no message was sent"
        if not self._declaration.gives(self.target, "check"):
            yield "results: the target defines no check"
        elif not self._has_checked:
            yield "results: no message had a result"
        if self._monitors and self._rewrites:
            yield from self._monitors.unchecked(granted)
            yield from dict.fromkeys(f"a rewrite: {each}" for each in self._rewrites.unmade())

    def _note_off(self, checks: str) -> None:
        self._notes += (checks,) * (checks not in self._notes)

    def _note_state(self, state: Hashable) -> None:
        if self._monitors:
            self._monitors.reporter.states.add(state)

    def _emit(self, event: Event) -> None:
        if self.machine is not None:
            self.machine.emit(event)

    def _rewrite(self, pending: PendingRewrite) -> None:
        if self._rewrites is None:
            raise Inconclusive(NO_LOADS)
        self._rewrites.add(pending)

    def _pass_time(self, cycles: int) -> None:
        """It may return early, as at a host interrupt."""
        if (machine := self.machine) is not None:
            self.chip.emulated.run(cycles, not machine.host_interrupt)
            self._is_interrupted = machine.host_interrupt
        else:
            self._is_interrupted = self._transport.wait_for_interrupt(max(cycles, 1))

    def _expect(self, rule: str, expected: str, cycles: int) -> None:
        self._deadline = Deadline(self._transport.now, cycles, rule, expected)

    def _wait_until(self, is_done: Callable[[], bool], end_cycle: int = 0) -> None:
        """A deadline bounds every wait. Polls grow apart, and a host interrupt brings one on."""
        start_cycle, resets_before, pause_cycles = self._transport.now, self._reset_count, 0
        faults_before = self._fault_count
        while True:
            self._pass_time(pause_cycles)
            now = self._transport.now  # Before the poll, since a board's time runs on in it.
            self._poll()
            deadline = self._deadline
            due_cycle = deadline.start_cycle + deadline.cycles if deadline else 0
            if deadline and now >= due_cycle:
                self._miss(deadline)
            if is_done():
                return
            # Each fault that comes in the wait may be a reset, or the cause of one.
            allowed_resets = MAX_RESETS_IN_A_WAIT + self._fault_count - faults_before
            if self._reset_count - resets_before > allowed_resets:
                raise StepFailed(
                    "the firmware does not stay up", "a boot", "reset after reset", "boot"
                )
            pause_cycles = max(_FIRST_POLL_CYCLES, now - start_cycle)
            for cycle in (end_cycle, due_cycle):
                if cycle > now:
                    pause_cycles = min(pause_cycles, cycle - now)

    def _miss(self, deadline: Deadline) -> NoReturn:
        rule, observed = deadline.requirement, f"none by cycle {self._transport.now:,}"
        if self._monitors is None:
            self._fail(Breach(rule, str(deadline), observed, field="overdue"))
        watch = Deadlines(self._monitors.reporter)
        self._fail(watch.overdue(rule, str(deadline), observed, deadline.cycles))

    def _poll(self) -> None:
        if self._must_start:
            self._start()
        elif self._is_ready:
            self._collect()
        elif self._ask("is_ready"):
            self._is_ready, self._deadline = True, None
            if monitors := self._monitors:
                monitors.configure()
                monitors.reporter.run(monitors.reset_writes.ready)
                monitors.reporter.raise_violation()
            self.tell(f"The firmware was ready at cycle {self._transport.now:,}.")

    def _start(self) -> None:
        self._must_start, fault_count = False, self._fault_count
        self._is_starting = True  # A restart that the host asks for here is part of this boot.
        self._ask("start")
        self._declaration.check_settings(self.target)
        if self._monitors:
            self._monitors.configure()
        self._expect("BOOT", "a ready firmware", self._setting("boot_cycles"))
        self._end_starting()
        self._must_start = self._fault_count != fault_count and self._must_start

    def _end_starting(self) -> None:
        if self.machine is not None:
            self.machine.run(0)  # A restart that has been asked for happens now.
        self._is_starting = False

    def _on_reset(self, event: Event) -> None:
        self._must_start, self._is_ready = True, False
        if self._is_starting:
            return
        if not self._fault_count:
            raise Breach("RESET-CAUSE", "no reset", f"one at cycle {event.cycle:,}")
        self._begin_epoch()
        self.chip.emulated.machine.request_stop()

    def _begin_epoch(self) -> None:
        self._must_start, self._is_ready, self._deadline = True, False, None
        self._reset_count += 1
        if self._monitors and self._rewrites:
            self._rewrites.stop()
            self._monitors.reset_writes.reset(stops_engines=False)

    def _on_fault(self, event: FaultInjected) -> None:
        if event.fault != "disarm":
            self._fault_count += 1
            self._faults += (event,)
            self.chip.injected |= {event.fault}
            self._note_state((event.source, event.fault, self._awaited_label()))

    def _awaited_label(self) -> str | None:
        return None

    def _setting(self, name: str) -> Any:
        return self._declaration.setting(self.target, name)

    def _ask(self, name: str, *arguments: object) -> Any:
        try:
            return self._declaration.ask(self.target, name, *arguments)
        except CheckFailed as failed:
            self._fail(_breach(failed, ""))

    def _check_result(self, kind: str, versions: list[Any], result: Any) -> None:
        """It must be right for a message as it was sent, or else as it was rewritten."""
        self._has_checked, self.last_result = True, result
        objections = []
        for message in versions:
            try:
                self._declaration.ask(self.target, "check", message, result)
            except CheckFailed as failed:
                objections.append(failed)
            else:
                return
        self._fail(_breach(objections[0], kind))

    def _fail(self, breach: Breach) -> NoReturn:
        if self._monitors:
            self._monitors.reporter.fail(breach)
        raise ViolationError(breach.failure(call_hook(self.target, "protocol_requirements")))


def _breach(failed: CheckFailed, kind: str) -> Breach:
    """`kind` is that of the message which was checked, and goes in the signature."""
    fields = [f"{kind} {field}".strip() for field in failed.fields or [""]]
    return Breach(failed.rule, failed.expected, failed.observed, field=fields)
