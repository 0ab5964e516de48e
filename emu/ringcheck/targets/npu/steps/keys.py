"""The step that gives a context a key. A scenario holds no secret, so the key is a public one."""

from __future__ import annotations

import hashlib

from ringcheck.scenario import Inconclusive, Scope, Step
from ringcheck.scenario.keys import Boolean, Name, key
from ringcheck.targets.npu.driver.errors import StatusError
from ringcheck.targets.npu.session import RingSession
from ringcheck.targets.npu.steps.objects import MakeContext
from ringcheck_protocol.constants import Status
from ringcheck_protocol.frozen import frozen

_OBSTACLES = (Status.FEATURE_DISABLED, Status.BUSY, Status.NO_RESOURCES)
"""Whether the device gives one rightly is for the monitors to say."""


@frozen
class GiveKey(Step):
    action = "key"
    context: str = key(Name())
    label: str = key(Name(), "test")
    required: bool = key(Boolean(), True)
    """If not, the scenario goes on when the context cannot have the key."""

    @property
    def secret(self) -> bytes:
        return hashlib.sha256(self.label.encode()).digest()

    def check(self, scope: Scope) -> None:
        scope.find("context", self.context, MakeContext)

    def play(self, session: RingSession) -> None:
        try:
            session.contexts[self.context].load_key(self.secret)
        except StatusError as error:
            if error.status not in _OBSTACLES:
                raise
            if self.required:
                raise Inconclusive(f"context {self.context} cannot have a key: {error}") from None
        else:
            session.tell(f"Gave context {self.context} the test key {self.label}.")
