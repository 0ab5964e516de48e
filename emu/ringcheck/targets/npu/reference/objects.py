"""The objects of one epoch, and the refusals that name them wrongly."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ringcheck.machine.state import Shared
from ringcheck_protocol.constants import Status, handle_epoch
from ringcheck_protocol.control import Capabilities
from ringcheck_protocol.frozen import frozen

REMEMBERED_VERDICTS = 512


@frozen
class Refusal:
    status: Status
    requirement: str
    """The most specific requirement that asks for this status."""
    reason: str
    alternative: Status | None = None
    """Another status that the device may give."""
    field: str = ""
    """Tells apart the checks that share a requirement and a status."""

    def at_fault(self) -> str:
        """For the signature of a failure to refuse."""
        return f"{self.status.name} for {self.field}" if self.field else self.status.name

    def allows(self, status: int) -> bool:
        return status in (self.status, self.alternative)

    def __str__(self) -> str:
        return f"{self.status.name} ({self.reason})"


@frozen
class Owned:
    context_id: int


@frozen
class KnownContext(Owned):
    share_address: int = 0
    share_bytes: int = 0


@frozen
class KnownBuffer(Owned):
    device_address: int
    physical_address: int
    length_bytes: int
    permissions: int


@frozen
class KnownQueue(Owned):
    index: int
    generation: int


@frozen
class KnownToken(Owned):
    pass


class Verdicts(Shared):
    """Remembers judgements. It is replaced when they may change, so snapshots share it."""

    def __init__(self) -> None:
        self.by_key: dict[Hashable, Any] = {}

    def remember(self, key: Hashable, verdict: object) -> None:
        if len(self.by_key) == REMEMBERED_VERDICTS:
            self.by_key.clear()
        self.by_key[key] = verdict


_O = TypeVar("_O", bound=Owned)


@dataclass
class ObjectTable:
    epoch: int
    capabilities: Capabilities
    ddr: range
    tensor_base: int
    granted: int | None = None
    """The features that HELLO granted; None before it succeeds."""
    objects: dict[int, Owned] = field(default_factory=dict)
    """By handle."""
    verdicts: Verdicts = field(default_factory=Verdicts)
    is_suspended: bool = False
    keyed: frozenset[int] = frozenset()
    """The IDs of the contexts that have a key."""

    def grant(self, features: int) -> None:
        self.granted, self.verdicts = features, Verdicts()

    def put(self, handle: int, created: Owned) -> None:
        self.objects[handle], self.verdicts = created, Verdicts()

    def remove(self, handle: int) -> None:
        if isinstance(removed := self.objects.pop(handle), KnownContext):
            self.keyed -= {removed.context_id}
        self.verdicts = Verdicts()

    def give_key(self, context_id: int) -> None:
        self.keyed, self.verdicts = self.keyed | {context_id}, Verdicts()

    def of_kind(self, kind: type[_O]) -> list[_O]:
        return [found for found in self.objects.values() if isinstance(found, kind)]

    def find(self, handle: int, kind: type[_O], context_id: int | None = None) -> _O | Refusal:
        """The object that a handle names. A command also gives the context that must own it."""
        found = self.objects.get(handle)
        if isinstance(found, kind):
            if context_id is None or found.context_id == context_id:
                return found
            return Refusal(Status.BAD_HANDLE, "OBJ-004", f"{handle:#x} is another context's")
        if handle_epoch(handle) not in (0, self.epoch):
            reason = f"{handle:#x} is of epoch {handle_epoch(handle)}"
            return Refusal(Status.STALE_EPOCH, "EPOCH-003", reason)
        return Refusal(Status.BAD_HANDLE, "OBJ-002", f"{handle:#x} is no {kind.__name__.lower()}")

    def refuse_feature(self, feature: int) -> Refusal | None:
        if not feature & ~(self.granted or 0):
            return None
        if feature & ~self.capabilities.features:
            reason = "its feature is not offered"
            return Refusal(Status.FEATURE_DISABLED, "CMD-001", reason, Status.BAD_OPCODE)
        return Refusal(Status.FEATURE_DISABLED, "CMD-004", "its feature is not granted")

    def free_runs(self) -> list[range]:
        """The runs of the offered tensor TCM that are in no share."""
        runs, start = [], self.tensor_base
        shares = [
            (c.share_address, c.share_bytes) for c in self.of_kind(KnownContext) if c.share_bytes
        ]
        for address, length_bytes in sorted(shares):
            runs.append(range(start, address))
            start = address + length_bytes
        return [*runs, range(start, self.tensor_base + self.capabilities.tensor_bytes)]
