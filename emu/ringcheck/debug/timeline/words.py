"""What the timeline calls things."""

from collections.abc import Mapping
from enum import IntEnum
from functools import cache

from ringcheck_protocol.control import WaitReason

WAITS: Mapping[int, str] = {
    WaitReason.DMA_CHANNEL: "a free DMA channel",
    WaitReason.COMPUTE_CORE: "a free core",
    WaitReason.ENGINE_JOB: "its engine job",
    WaitReason.TOKEN: "a token",
    WaitReason.COMPLETION_SLOT: "a completion slot",
    WaitReason.RESUME: "RESUME",
}

LAYER_PHASES = {
    "compute": "computing",
    "transfer": "transfers alone",
    "paging": "code paging",
    "other_work": "other commands' jobs",
    "firmware": "firmware between jobs",
}
"""At each moment a layer is in the first of these that applies."""


def named(kind: type[IntEnum], value: int) -> str:
    """Firmware and scenarios may send any value."""
    return _names(kind).get(value) or f"{value:#x}"


def duration(nanoseconds: int) -> str:
    for unit, size in (("s", 10**9), ("ms", 10**6), ("µs", 10**3)):
        if nanoseconds >= size:
            return f"{nanoseconds / size:,.{2 if nanoseconds < 10 * size else 1}f} {unit}"
    return f"{nanoseconds} ns"


@cache
def _names(kind: type[IntEnum]) -> dict[int, str]:
    return {member.value: member.name for member in kind}
