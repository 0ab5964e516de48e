"""The steps that every target has."""

from __future__ import annotations

from collections.abc import Collection
from fnmatch import filter as matching

from ringcheck.machine.fault_amounts import amount_problem
from ringcheck.machine.user_members import refuse_verdict
from ringcheck.scenario.keys import MAX_CYCLES, Integer, Name, Nested, Text, key
from ringcheck.scenario.model import Scope, Step, StepError
from ringcheck.scenario.session import HostSession, Inconclusive
from ringcheck.scenario.triggers import Trigger, event_kinds, faults_by_block
from ringcheck.tomlfile import quote, suggestion
from ringcheck_protocol.frozen import frozen

MAX_REPEATS = 100_000
MAX_AIM_CYCLES = 1_000_000


@frozen
class Say(Step):
    action = "say"
    text: str = key(Text())

    def play(self, session: HostSession) -> None:
        session.say(self.text)


@frozen
class Run(Step):
    action = "run"
    cycles: int = key(Integer(0, MAX_CYCLES))
    until: Trigger | None = key(Nested(Trigger), None)
    """Ends it early, so that the next step comes at that very cycle."""

    @property
    def own_cycles(self) -> int:
        return self.cycles

    def check(self, scope: Scope) -> None:
        if self.until is not None and scope.platform is not None:
            _sources_of(self.until, "until", faults_by_block(scope.platform))

    def play(self, session: HostSession) -> None:
        if self.until is None:
            session.run(self.cycles)
        else:
            session.run_until(self.until, self.cycles)


@frozen
class Fault(Step):
    action = "fault"
    fault: str = key(Name())
    block: str | None = key(Name(), None)
    """By default, the source of the event."""
    amount: int = key(Integer(), 0)
    """For a fault that takes a number, such as the cycles of `late`."""
    after: Trigger | None = key(Nested(Trigger), None)

    def check(self, scope: Scope) -> None:
        trigger = self.after
        if trigger is None and self.block is None:
            raise StepError("block", "is missing", "hint: or time the fault with `after`")
        if scope.platform is None:
            return
        faults = faults_by_block(scope.platform)
        blocks = [self.block] if self.block else []
        if self.block is not None and self.block not in faults:
            cause = f"the platform has no block {quote(self.block)}"
            raise StepError("block", cause, suggestion(self.block, faults))
        if trigger is not None:
            sources = _sources_of(trigger, "after", faults)
            blocks = blocks or sources
        known = {fault for block in blocks for fault in faults.get(block, ())}
        if self.fault not in known:
            cause = f"{quote(self.fault)} is not a fault of {', '.join(blocks)}"
            raise StepError("fault", cause, suggestion(self.fault, known))
        for block in blocks:
            if problem := amount_problem(scope.platform, block, self.fault, self.amount):
                raise StepError("amount", problem)

    def play(self, session: HostSession) -> None:
        if self.after is None:
            assert self.block is not None
            session.inject(self.block, self.fault, self.amount)
        elif session.faults is None:
            raise Inconclusive("the transport cannot time a fault from an event")
        else:
            session.faults.inject_later(self.block, self.fault, self.amount, self.after)


@frozen
class MarkStart(Step):
    """Where the steps that the next `repeat` plays again begin."""

    action = "mark"

    def check(self, scope: Scope) -> None:
        scope.marked = ()

    def play(self, session: HostSession) -> None:
        session.marked = []


@frozen
class Repeat(Step):
    """Each round makes its objects anew, and a name then stands for the newest."""

    action = "repeat"
    times: int = key(Integer(1, MAX_REPEATS))
    """Not counting the round that has been played."""

    def check(self, scope: Scope) -> None:
        if not scope.marked or not (body := scope.marked[1:]):
            raise StepError("action", "has no steps to repeat", "hint: put a mark before them")
        again, made_here = scope.copy(), set(map(id, body))
        again.makers = {n: each for n, each in scope.makers.items() if id(each) not in made_here}
        again.freed &= again.makers.keys()
        for step in body:
            try:
                again.admit(step)
            except StepError as error:
                cause = f"the {step.action} step cannot be played twice: {error.cause}"
                raise StepError("action", cause) from None
        scope.marked = None

    def play(self, session: HostSession) -> None:
        body, session.marked = (session.marked or [])[:-1], None
        for number in range(2, self.times + 2):
            session.tell(f"Round {number:,} of {self.times + 1:,}.")
            for step in body:
                session.begin(step)
                refuse_verdict(step.play, step.play(session))


@frozen
class AimInterrupt(Step):
    """At each of the next places where a handler could split an access, wait for an interrupt."""

    action = "aim_interrupt"
    cycles: int = key(Integer(0, MAX_AIM_CYCLES))
    """The longest wait at one place."""

    def play(self, session: HostSession) -> None:
        if session.machine is None or session.machine.sanitizer is None:
            raise Inconclusive("only the sanitizers can aim an interrupt, and they are off")
        session.machine.sanitizer.aim_interrupt(self.cycles)


def _sources_of(trigger: Trigger, key: str, blocks: Collection[str]) -> list[str]:
    if trigger.event not in (kinds := event_kinds()):
        cause = f"unknown event {quote(trigger.event)}"
        raise StepError(f"{key}.event", cause, suggestion(trigger.event, kinds))
    if not (sources := matching(["host", *blocks], trigger.source)):
        cause = f"{quote(trigger.source)} matches no block of the platform"
        raise StepError(f"{key}.source", cause, suggestion(trigger.source, blocks))
    return sources


GENERIC_STEPS: tuple[type[Step], ...] = (Say, Run, Fault, AimInterrupt, MarkStart, Repeat)
