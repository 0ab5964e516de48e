"""The scenario steps of a user's target."""

# ruff: noqa: RUF009 (`key` returns a dataclass field)

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from ringcheck.fuzz.own.messages import Fields, Message
from ringcheck.fuzz.own.shapes import MAX_MESSAGE_BYTES
from ringcheck.scenario import GENERIC_STEPS, Scope, Step, StepError, Target
from ringcheck.scenario.data import DataFolder
from ringcheck.scenario.keys import Data, Name, key
from ringcheck.tomlfile import Table, quote, suggestion

if TYPE_CHECKING:
    from ringcheck.fuzz.own.session import OwnSession


class _FieldValues:
    def read(self, table: Table, name: str, folder: DataFolder) -> Any:
        table.table(name)
        return table.value(name)

    def write(self, value: Any, folder: DataFolder) -> Any:
        return value


@dataclass(frozen=True)
class Boot(Step):
    action = "boot"

    def check(self, scope: Scope) -> None:
        if scope.step_count:
            raise StepError("action", "boot can only be the first step")

    def play(self, session: OwnSession) -> None:
        session.boot()


@dataclass(frozen=True)
class Send(Step):
    """Sends a message and waits for its result. Each target has a subclass, with its messages."""

    action = "send"
    messages: ClassVar[Mapping[str, Message]]
    target_name: ClassVar[str]
    message: str | None = key(Name(), None)
    fields: Fields = key(_FieldValues(), {})
    data: bytes | None = key(Data(), None)
    """In place of the other two."""

    def __reduce__(self) -> tuple[Any, ...]:
        """For a campaign's workers, to which the subclass is not known by name."""
        return _remake_send, (self.target_name, self.message, self.fields, self.data)

    def check(self, scope: Scope) -> None:
        if self.data is not None:
            if self.message is not None or self.fields:
                raise StepError("data", "cannot stand beside `message` or `fields`")
            if len(self.data) > MAX_MESSAGE_BYTES:
                raise StepError("data", f"is over the limit of {MAX_MESSAGE_BYTES:,} bytes")
        elif self.message is None:
            raise StepError("message", "is missing", "hint: or give the bytes as `data`")
        elif self.message not in self.messages:
            cause = f"unknown message {quote(self.message)}"
            raise StepError("message", cause, suggestion(self.message, self.messages))
        self.encode()

    def encode(self) -> bytes:
        if self.message is None:
            return self.data or b""
        return self.messages[self.message].encode(self.fields)

    def play(self, session: OwnSession) -> None:
        session.exchange(self.message or "raw", self.encode())


@dataclass(frozen=True)
class CheckProgress(Step):
    """Stops the faults. A valid message must then get a result that the target accepts."""

    action = "check_progress"

    def play(self, session: OwnSession) -> None:
        session.check_progress()


def send_type(target: Target) -> type[Send]:
    return next(step for step in target.steps if issubclass(step, Send))


_send_types: dict[str, type[Send]] = {}  # That of the latest target of each name.


def _remake_send(target_name: str, *keys: Any) -> Send:
    return _send_types[target_name](*keys)


def make_current(target: Target) -> None:
    """Steps from other processes are for this target, and no earlier one of its name."""
    _send_types[target.name] = send_type(target)


def scenario_target(name: str, messages: Mapping[str, Message]) -> Target:
    send = type("Send", (Send,), {"messages": messages, "target_name": name})
    return Target(name, (*GENERIC_STEPS, Boot, send, CheckProgress), opening=Boot())
