"""The scenario steps of a target that has commands and rings."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from ringcheck.describe.messages import Fields
from ringcheck.describe.shapes import MAX_MESSAGE_BYTES
from ringcheck.scenario import Scope, Step, StepError
from ringcheck.scenario.keys import Boolean, FieldValues, Integer, Name, key
from ringcheck.tomlfile import quote, suggestion
from ringcheck_protocol.frozen import frozen

if TYPE_CHECKING:
    from ringcheck.target.commands.session import CommandSession

MAX_COUNT = 1 << 17
MAX_CHURN = 1 << 12
REFERENCE = re.compile(r"([a-z][a-z0-9_]*)([+-]\d{1,20})?")
"""A name, and how far from its handle."""


@frozen
class Enqueue(Step):
    action = "submit"
    command: str = key(Name())
    on: str | None = key(Name(), None)
    name: str | None = key(Name(), None)
    """For what it makes, or else for the command itself."""
    fields: Fields = key(FieldValues(), {})
    count: int = key(Integer(1, MAX_COUNT), 1)
    wait: bool = key(Boolean(), False)
    expect: int | None = key(Integer(-(1 << 31)), None)
    size: int | None = key(Integer(0, MAX_MESSAGE_BYTES), None)
    """In a byte ring, the length to which it is cut or filled."""
    tag: int | None = key(Integer(), None)
    """For the first of them, if it is free. It is cut to fit, and later tags count on from it."""
    rewrite: Fields = key(FieldValues(), {})
    """Values that replace those in the ring, as soon as the controller has loaded those."""

    def check(self, scope: Scope) -> None:
        if self.command not in scope.messages:
            cause = f"unknown command {quote(self.command)}"
            raise StepError("command", cause, suggestion(self.command, scope.messages))
        command = scope.messages[self.command].definition
        if self.on is not None and command.on is None:
            raise StepError("on", f"{self.command} goes on the first queue, which has no name")
        for place, name in (("on", self.on), ("name", self.name)):
            if name is not None and not name.isidentifier():
                raise StepError(place, f"{quote(name)} is not a name of letters, digits and _")
        numbers = dict(self.fields)
        for name, value in self.fields.items():
            if name in command.allocates:
                raise StepError(f"fields.{name}", "is an address that the host allocates")
            if name in command.reserved and isinstance(value, str):
                if not REFERENCE.fullmatch(value.strip().lower()):
                    raise StepError(f"fields.{name}", 'must be a number, "NAME" or "NAME+1"')
                del numbers[name]
        command.shape.values(numbers)
        command.shape.values(self.rewrite, "rewrite")

    def play(self, session: CommandSession) -> None:
        if self.tag is not None:
            session.next_tag = self.tag
        for _ in range(self.count):
            if not session.submit(self):
                break
        if self.wait:
            session.await_results()


@frozen
class Churn(Step):
    """Makes and frees resources, so that a short count of their generations wraps."""

    action = "churn"
    command: str = key(Name())
    """One that frees them."""
    count: int = key(Integer(1, MAX_CHURN), 1)

    def check(self, scope: Scope) -> None:
        Enqueue(self.command).check(scope)
        if not scope.messages[self.command].definition.frees:
            raise StepError("command", f"{self.command} frees nothing")

    def play(self, session: CommandSession) -> None:
        session.churn(self.command, self.count)


@frozen
class AwaitResults(Step):
    action = "wait"

    def play(self, session: CommandSession) -> None:
        session.await_results()


@frozen
class StopCollecting(Step):
    """Until the host next has to wait for the device."""

    action = "hold"

    def play(self, session: CommandSession) -> None:
        session.hold()


@frozen
class HostAction(Step):
    action = "host"
    name: str = key(Name())

    def check(self, scope: Scope) -> None:
        if self.name not in scope.host_actions:
            cause = f"no host action is {quote(self.name)}"
            raise StepError("name", cause, suggestion(self.name, scope.host_actions))

    def play(self, session: CommandSession) -> None:
        session.act(self.name)
