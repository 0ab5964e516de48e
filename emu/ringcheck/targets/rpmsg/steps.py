"""What a scenario can make the host do."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ringcheck.scenario import Scope, Step, StepError
from ringcheck.scenario.keys import Boolean, Choice, Data, FieldValues, Integer, NameOrNumber, key
from ringcheck_protocol.frozen import frozen

if TYPE_CHECKING:
    from ringcheck.targets.rpmsg.session import RpmsgSession

_FIELDS = "head next loop length address direction index payload_length name split"
CORRUPTIONS = {name: f"HOSTILE-{number:03}" for number, name in enumerate(_FIELDS.split(), 1)}
REWRITABLE = ("head", "length", "address", "payload_length")
TX_ONLY = ("payload_length", "name", "split")
QUIET_CYCLES = 10_000
"""For what the remote may still do, though nothing is due."""
_RING = Choice(("rx", "tx"))


@frozen
class StartRemote(Step):
    """Stops the remote if it runs, loads it again, and waits for its announcements."""

    action = "start"
    rings_after: int | None = key(Integer(), None)
    ready_after: int = key(Integer(), 100)
    name_service: bool = key(Boolean(), True)
    event_index: bool = key(Boolean(), True)
    reverse: bool = key(Boolean(), False)

    def play(self, session: RpmsgSession) -> None:
        session.start(self)


@frozen
class RestartRemote(StartRemote):
    action = "restart"


@frozen
class SendPayload(Step):
    action = "send"
    to: str | int | None = key(NameOrNumber(), None)
    data: bytes = key(Data(), b"")
    fields: dict[str, Any] = key(FieldValues(), {})
    count: int = key(Integer(1, 1 << 17), 1)
    expect: bytes | None = key(Data(), None)
    batch: bool = key(Boolean(), False)

    def check(self, scope: Scope) -> None:
        if self.data and self.fields:
            raise StepError("data", "cannot stand beside `fields`")

    def play(self, session: RpmsgSession) -> None:
        session.send(self)


@frozen
class AwaitRemote(Step):
    action = "wait"

    def play(self, session: RpmsgSession) -> None:
        session.settle()


@frozen
class AwaitRead(Step):
    """So that the next step lands just after the remote has looked at an available ring."""

    action = "await_read"
    ring: str = key(_RING, "tx")
    count: int = key(Integer(1, 1000), 1)

    def play(self, session: RpmsgSession) -> None:
        start = session.vring(self.ring).available
        session.load_alarm.wait(session, range(start, start + 4), self.count, QUIET_CYCLES)


@frozen
class HoldBuffers(Step):
    action = "hold"
    cycles: int = key(Integer(), 20_000)

    def play(self, session: RpmsgSession) -> None:
        session.held_until = session.chip.transport.now + self.cycles


@frozen
class SetInterrupts(Step):
    action = "interrupts"
    ring: str = key(_RING)
    on: bool = key(Boolean())

    def play(self, session: RpmsgSession) -> None:
        session.ask_interrupts(session.vring(self.ring), self.on)


@frozen
class KickRemote(Step):
    action = "kick"
    ring: str = key(_RING, "tx")

    def play(self, session: RpmsgSession) -> None:
        session.mailbox.kick(session.vring(self.ring).number)


@frozen
class AgeRings(Step):
    """Sends one message over and over, until an index is about to wrap."""

    action = "age"
    is_slow = True
    to: str | int | None = key(NameOrNumber(), None)

    def play(self, session: RpmsgSession) -> None:
        session.age(self.to)


@frozen
class CorruptNext(Step):
    """Of the next buffer that is offered on a ring."""

    action = "corrupt"
    is_hostile = True
    field: str = key(Choice(tuple(CORRUPTIONS)))
    value: int = key(Integer(), 0)
    ring: str = key(_RING, "tx")
    after_read: bool = key(Boolean(), False)

    @property
    def rule(self) -> str:
        return "HOSTILE-011" if self.after_read else CORRUPTIONS[self.field]

    def __str__(self) -> str:
        return f"a {'rewritten' if self.after_read else 'bad'} {self.field} on {self.ring}"

    def check(self, scope: Scope) -> None:
        if self.after_read and self.field not in REWRITABLE:
            raise StepError("after_read", f"is only for {', '.join(REWRITABLE)}")
        if self.field in TX_ONLY and self.ring != "tx":
            raise StepError("ring", f"must be tx, for {self.field}")

    def play(self, session: RpmsgSession) -> None:
        if self.rule not in session.layout.waived:
            session.planned[self.ring] = self


@frozen
class ProbeRemote(Step):
    action = "check_progress"

    def play(self, session: RpmsgSession) -> None:
        session.check_progress()
