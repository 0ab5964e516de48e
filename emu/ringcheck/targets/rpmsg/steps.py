"""What a scenario can make the host do."""

# ruff: noqa: RUF009 (`key` returns a dataclass field)

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ringcheck.scenario import Scope, Step, StepError
from ringcheck.scenario.keys import Boolean, Choice, Data, FieldValues, Integer, Name, key
from ringcheck.tomlfile import Table

if TYPE_CHECKING:
    from ringcheck.targets.rpmsg.session import RpmsgSession

_FIELDS = "head next loop length address direction index payload_length name split"
CORRUPTIONS = {name: f"HOSTILE-{number:03}" for number, name in enumerate(_FIELDS.split(), 1)}
REWRITABLE = ("head", "length", "address", "payload_length")
TX_ONLY = ("payload_length", "name", "split")
_RING = Choice(("rx", "tx"))


class _NameOrAddress(Name):
    def read(self, table: Table, name: str, folder: Any) -> Any:
        is_name = isinstance(table.value(name), str)
        return super().read(table, name, folder) if is_name else table.integer(name)


@dataclass(frozen=True)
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


@dataclass(frozen=True)
class RestartRemote(StartRemote):
    action = "restart"


@dataclass(frozen=True)
class SendPayload(Step):
    action = "send"
    to: str | int | None = key(_NameOrAddress(), None)
    data: bytes = key(Data(), b"")
    fields: dict[str, Any] = key(FieldValues(), {})
    count: int = key(Integer(1, 1 << 17), 1)
    expect: bytes | None = key(Data(), None)
    batch: bool = key(Boolean(), False)
    """Whether one index and one kick expose them all, as far as there are buffers."""

    def check(self, scope: Scope) -> None:
        if self.data and self.fields:
            raise StepError("data", "cannot stand beside `fields`")

    def play(self, session: RpmsgSession) -> None:
        session.send(self)


@dataclass(frozen=True)
class AwaitRemote(Step):
    action = "wait"

    def play(self, session: RpmsgSession) -> None:
        session.settle()


@dataclass(frozen=True)
class AwaitRead(Step):
    """So that the next step lands just after the remote has looked at an available ring."""

    action = "await_read"
    ring: str = key(_RING, "tx")
    count: int = key(Integer(1, 1000), 1)

    def play(self, session: RpmsgSession) -> None:
        session.await_read(session.vring(self.ring), self.count)


@dataclass(frozen=True)
class HoldBuffers(Step):
    action = "hold"
    cycles: int = key(Integer(), 20_000)

    def play(self, session: RpmsgSession) -> None:
        session.held_until = session.chip.transport.now + self.cycles


@dataclass(frozen=True)
class SetInterrupts(Step):
    action = "interrupts"
    ring: str = key(_RING)
    on: bool = key(Boolean())

    def play(self, session: RpmsgSession) -> None:
        session.ask_interrupts(session.vring(self.ring), self.on)


@dataclass(frozen=True)
class KickRemote(Step):
    action = "kick"
    ring: str = key(_RING, "tx")

    def play(self, session: RpmsgSession) -> None:
        session.mailbox.kick(session.vring(self.ring).number)


@dataclass(frozen=True)
class AgeRings(Step):
    """Sends one message over and over, until an index is about to wrap."""

    action = "age"
    to: str | int | None = key(_NameOrAddress(), None)

    def play(self, session: RpmsgSession) -> None:
        session.age(self.to)


@dataclass(frozen=True)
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
        when = ", after a read" * self.after_read
        return f"a corrupt {self.field} ({self.value:#x}) on {self.ring}{when}"

    def check(self, scope: Scope) -> None:
        if self.after_read and self.field not in REWRITABLE:
            raise StepError("after_read", f"is only for {', '.join(REWRITABLE)}")
        if self.field in TX_ONLY and self.ring != "tx":
            raise StepError("ring", f"must be tx, for {self.field}")

    def play(self, session: RpmsgSession) -> None:
        session.plan_corruption(self)


@dataclass(frozen=True)
class ProbeRemote(Step):
    action = "check_progress"

    def play(self, session: RpmsgSession) -> None:
        session.check_progress()
