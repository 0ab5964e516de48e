"""What steps act on. Each target has a subclass."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

from ringcheck.machine.machine import Machine
from ringcheck.machine.user_members import refuse_verdict
from ringcheck.scenario.model import Step
from ringcheck.scenario.outcome import Failure
from ringcheck.scenario.signature import STEP, Signature
from ringcheck.scenario.triggers import Alarm, FaultSchedule, Trigger
from ringcheck.text import printable
from ringcheck_protocol.errors import RingcheckError

LineListener = Callable[[str], object]


class FailureError(RingcheckError):
    """Ends a step with a failure of the firmware."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure


class StepFailed(FailureError):
    """The device did not do what a step expects. `field` goes in the failure's signature."""

    def __init__(self, what: str, expected: object, observed: object, field: str = "") -> None:
        signature = Signature(STEP, (str(field),) if field else ())
        failure = Failure(str(what), None, str(expected), str(observed), signature=signature)
        super().__init__(failure)


class Inconclusive(Exception):
    """A step cannot be played on this device, through no fault of the firmware."""


class HostSession(ABC):
    """`machine` is None on a board, where no fault can be timed from an event."""

    def __init__(self, machine: Machine | None) -> None:
        self.machine = machine
        self.seed = self.command_count = 0
        self.on_line: LineListener | None = None
        """It gets each line of the account as it comes."""
        self.account: list[str] = []
        self.marked: list[Step] | None = None
        """The steps since a `mark` that has had no `repeat` yet."""
        self.faults = None if machine is None else FaultSchedule(machine, self.tell)
        self._alarm = None if machine is None else Alarm(machine)
        self._missed_moments: tuple[Trigger, ...] = ()
        self._indent = ""

    def say(self, text: str) -> None:
        """Add narration to the account. What then happens is indented under it."""
        self._add_line(text)
        self._indent = "  "

    def tell(self, text: str) -> None:
        """Add something that happened to the account."""
        self._add_line(self._indent + text)

    def begin(self, step: Step) -> None:  # noqa: B027 (optional)
        """Called before each step, to bound its time."""

    @abstractmethod
    def run(self, cycles: int) -> None:
        """Let time pass."""

    def run_until(self, trigger: Trigger, max_cycles: int) -> None:
        alarm = self._alarm
        if alarm is None:
            raise Inconclusive("the transport cannot time a step from an event")
        alarm.set(trigger)
        self.wait_until(lambda: alarm.has_rung, max_cycles)
        if not alarm.has_rung:
            self._missed_moments += (trigger,)
        alarm.set(None)

    def wait_until(self, condition: Callable[[], bool], max_cycles: int) -> None:
        """Let time pass. Whatever makes the condition true also stops the machine."""
        assert self.machine is not None
        self.machine.run(max_cycles)

    def inject(self, block: str, fault: str, amount: int) -> None:
        if self.faults is None:
            raise Inconclusive("the transport injects no faults")
        self.faults.inject(block, fault, amount)

    def finish(self) -> None:  # noqa: B027 (optional)
        """Make the checks that are left until the end."""

    def conclude(self) -> None:
        """What a player calls. A subclass overrides `finish` instead."""
        refuse_verdict(self.finish, self.finish())  # type: ignore[func-returns-value]

    def doubts(self) -> list[str]:
        """What was meant to be tested and was not."""
        missed = [f"a run that was to end {each} ran out of time" for each in self._missed_moments]
        return missed if self.faults is None else self.faults.unfired() + missed

    def unchecked(self) -> tuple[str, ...]:
        """Each check that has been off, or has had nothing to check."""
        return ()

    def explain(self, error: Exception) -> Failure | None:
        """The failure that an exception stands for, or None if it is not the firmware's."""
        return error.failure if isinstance(error, FailureError) else None

    def _add_line(self, text: str) -> None:
        self.account.append(printable(text))
        if self.on_line is not None:
            self.on_line(self.account[-1])
