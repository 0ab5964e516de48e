"""The scenario steps of a target that sends messages."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ringcheck.describe.messages import Fields, Message
from ringcheck.describe.shapes import MAX_MESSAGE_BYTES
from ringcheck.scenario import Scope, Step, StepError
from ringcheck.scenario.keys import Data, FieldValues, Name, key
from ringcheck.tomlfile import quote, suggestion
from ringcheck_protocol.frozen import frozen

if TYPE_CHECKING:
    from ringcheck.target.messages.session import MessageSession
    from ringcheck.target.polling import PollingSession


@frozen
class AwaitBoot(Step):
    action = "boot"

    def check(self, scope: Scope) -> None:
        if scope.step_count:
            raise StepError("action", "boot can only be the first step")

    def play(self, session: PollingSession) -> None:
        session.boot()


@frozen
class Send(Step):
    """Sends a message and waits for its result."""

    action = "send"
    message: str | None = key(Name(), None)
    fields: Fields = key(FieldValues(), {})
    data: bytes | None = key(Data(), None)
    """In place of the other two."""
    rewrite: Fields = key(FieldValues(), {})
    """Values that replace those in memory, as soon as the controller has loaded those."""

    def check(self, scope: Scope) -> None:
        if self.data is not None:
            if self.message is not None or self.fields or self.rewrite:
                raise StepError("data", "cannot stand beside `message`, `fields` or `rewrite`")
            if len(self.data) > MAX_MESSAGE_BYTES:
                raise StepError("data", f"is over the limit of {MAX_MESSAGE_BYTES:,} bytes")
        elif self.message is None:
            raise StepError("message", "is missing", "hint: or give the bytes as `data`")
        elif self.message not in scope.messages:
            cause = f"unknown message {quote(self.message)}"
            raise StepError("message", cause, suggestion(self.message, scope.messages))
        self.encode(scope.messages)
        self._rewritten(scope.messages)

    def encode(self, messages: Mapping[str, Message]) -> bytes:
        if self.message is None:
            return self.data or b""
        return messages[self.message].encode(self.fields)

    def play(self, session: MessageSession) -> None:
        messages = session.messages
        session.exchange(self.message or "raw", self.encode(messages), self._rewritten(messages))

    def _rewritten(self, messages: Mapping[str, Message]) -> bytes | None:
        if self.message is None or not self.rewrite:
            return None
        return messages[self.message].encode({**self.fields, **self.rewrite}, "rewrite")


@frozen
class ProbeProgress(Step):
    """Stops the faults. A valid message must then get a result that the target accepts."""

    action = "check_progress"

    def play(self, session: PollingSession) -> None:
        session.check_progress()
