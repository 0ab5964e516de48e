"""The objects that every case starts with. They fit the least that a device may offer."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from ringcheck.scenario import Step
from ringcheck.targets.npu.session import RingSession
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import Boot
from ringcheck.targets.npu.steps.objects import MakeBuffer, MakeContext, MakeQueue, MakeToken
from ringcheck.targets.npu.steps.queues import CheckProgress, Submit
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import MAX_QUEUES, PRIORITY_LEVELS, Feature, Permission

CODE_BYTES = 16384
FIRST_EPOCH = 0xFFFF

_READ, _WRITE, _EXECUTE = Permission.READ, Permission.WRITE, Permission.EXECUTE
_DATA_BYTES = 1024
# Each counter wraps early in a case.
_BOOT = Boot(
    epoch=FIRST_EPOCH, heartbeat=0xFFFF_FFC0, fault_count=0xFFFF_FFFE, log_position=0xFFFF_FF80
)


@dataclass(frozen=True)
class MemoryArea:
    """What a transfer can name."""

    name: str
    size_bytes: int
    permissions: Permission


@dataclass(frozen=True)
class Tenant:
    """One context, and what it owns."""

    name: str
    share: MemoryArea
    data: tuple[MemoryArea, ...]
    """In a call, these are the bindings."""
    code: MemoryArea
    queues: tuple[MakeQueue, ...]
    tokens: tuple[MakeToken, ...]
    features: Feature
    stretch: float = 0.0
    """The share of the sizes in its commands that are far above the usual."""

    @cached_property
    def memories(self) -> tuple[MemoryArea, ...]:
        return (self.share, *self.data, self.code)

    @cached_property
    def by_name(self) -> dict[str, MemoryArea]:
        return {memory.name: memory for memory in self.memories}

    @cached_property
    def names_by_side(self) -> dict[str, list[str]]:
        """Of the memories that may be a transfer's source, and its destination."""
        return {
            side: [memory.name for memory in self.memories if needed in memory.permissions]
            for side, needed in (("source", _READ), ("destination", _WRITE))
        }

    def size_of(self, name: object) -> int:
        """Of a memory or a binding; any plausible size for another name."""
        sizes = {memory.name: memory.size_bytes for memory in self.memories}
        sizes |= {f"binding{index}": each.size_bytes for index, each in enumerate(self.data)}
        return sizes.get(str(name), _DATA_BYTES)


class Fixture:
    def __init__(self, session: RingSession) -> None:
        self.capabilities = capabilities = session.device.capabilities
        self.features = session.device.features
        self.ddr = range(session.raw.ddr_base, session.raw.ddr_base + session.raw.ddr_bytes)
        is_roomy = capabilities.tensor_bytes >= 16384
        top_priority = PRIORITY_LEVELS - 1 if Feature.PRIORITIES in self.features else 0
        # Short rings, and counters that are about to wrap.
        narrow = MakeQueue("a_narrow", "a", top_priority, 4, 2, first_sequence=0xFFFE)
        tokens = (
            MakeToken("a_token", "a"),
            MakeToken("a_late_token", "a", 0xFFFF_FFFE),
            MakeToken("b_token", "b"),
        ) * (Feature.TOKENS in self.features)
        first = Tenant(
            "a",
            MemoryArea("tensor", 8192 if is_roomy else 2048, _READ | _WRITE),
            (
                MemoryArea("a_data", _DATA_BYTES, _READ | _WRITE),
                MemoryArea("a_odd", 601, _READ | _WRITE),
                MemoryArea("a_read_only", 512, _READ),
                MemoryArea("a_write_only", 512, _WRITE),
            ),
            MemoryArea("a_code", CODE_BYTES, _EXECUTE),
            (MakeQueue("a_main", "a"), narrow)[: capabilities.max_queues - 1],
            tokens[:2],
            self.features,
        )
        second = Tenant(
            "b",
            MemoryArea("tensor", 2048, _READ | _WRITE),
            (MemoryArea("b_data", _DATA_BYTES, _READ | _WRITE),),
            MemoryArea("b_code", CODE_BYTES, _READ | _EXECUTE),
            (MakeQueue("b_main", "b", entries=8, generation=0xFFFF),),
            tokens[2:],
            self.features,
        )
        self.owners = (first, second)
        self.contexts = [owner.name for owner in self.owners]
        self.buffers = [each.name for owner in self.owners for each in (*owner.data, owner.code)]
        self.queues = [queue.name for owner in self.owners for queue in owner.queues]
        self.tokens = [token.name for token in tokens]
        self.names = self.contexts + self.buffers + self.queues + self.tokens
        self.spare_queue = min(
            (queue for owner in self.owners for queue in owner.queues if queue.name != "a_main"),
            key=lambda queue: queue.entries,
        )
        """The driver may lose its place in this one, since the check of progress uses another."""
        self.unused_queues = min(capabilities.max_queues, MAX_QUEUES) - len(self.queues)
        self.spare_buffers = max(capabilities.max_buffers - len(self.buffers) - 1, 0)
        self.spare_tensor_bytes = capabilities.tensor_bytes - sum(
            owner.share.size_bytes for owner in self.owners
        )
        self.page_count = session.raw.header.page_count
        self.setup = (
            _BOOT,
            *(step for owner in self.owners for step in _steps_that_make(owner)),
            MakeBuffer("probe", "a", 64),
        )
        self.progress_check = CheckProgress("a_main", "probe")
        """Its buffer is not among the names, so no case can take it away."""

    def owner_of(self, name: str) -> Tenant:
        """By the name of a queue or buffer. Those that a case makes count as the first owner's."""
        return self.owners[name.startswith("b_")]


def _steps_that_make(owner: Tenant) -> list[Step]:
    steps: list[Step] = [MakeContext(owner.name, owner.share.size_bytes), *owner.queues]
    steps += [
        MakeBuffer(
            each.name, owner.name, each.size_bytes, each.permissions, random=each is not owner.code
        )
        for each in (*owner.data, owner.code)
    ]
    # Compute on a share of zeros would hide most wrong results.
    fields: dict[str, int | str] = {
        "source": owner.data[0].name,
        "destination": "tensor",
        "destination_row_stride": _DATA_BYTES,
        "row_bytes": _DATA_BYTES,
        "rows": owner.share.size_bytes // _DATA_BYTES,
    }
    return [*steps, *owner.tokens, Submit(owner.queues[0].name, CommandSpec(Opcode.COPY, fields))]
