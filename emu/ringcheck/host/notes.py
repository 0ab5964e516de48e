"""What the driver tells a transport that has `emit`, for traces. None of it changes a run."""

from dataclasses import dataclass
from typing import ClassVar

from ringcheck_models.block import Event


@dataclass(frozen=True, slots=True)
class TraceRead(Event):
    """The driver took records from the trace ring."""

    kind: ClassVar[str] = "trace_read"
    data: bytes
    lost: int
    """Events dropped since the last of these."""
