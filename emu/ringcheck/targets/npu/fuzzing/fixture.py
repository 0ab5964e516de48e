"""The objects that a case starts with. The usual ones fit the least that a device may offer."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from random import Random

from ringcheck.scenario import MarkStart, Repeat, Step
from ringcheck.targets.npu.session import RingSession
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import Boot
from ringcheck.targets.npu.steps.fields import BARE
from ringcheck.targets.npu.steps.objects import MakeBuffer, MakeContext, MakeQueue, MakeToken
from ringcheck.targets.npu.steps.queues import CheckProgress, Submit
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import (
    MAX_BINDINGS,
    MAX_QUEUES,
    MAX_RING_ENTRIES,
    MAX_TRANSFER_BYTES,
    PRIORITY_LEVELS,
    TENSOR_SHARE_ALIGNMENT,
    Feature,
    Permission,
)
from ringcheck_protocol.control import LOG_BYTES
from ringcheck_protocol.frozen import frozen

CODE_BYTES = 16384
FIRST_EPOCH = 0xFFFF

_READ, _WRITE, _EXECUTE = Permission.READ, Permission.WRITE, Permission.EXECUTE
_DATA_BYTES = 1024
_MOST_RANDOM_BYTES = 1 << 18
_MOST_FILLERS = 256
_SPARE_OBJECTS = 2
"""What a crowded set-up leaves of each kind, for the cases."""
# Each counter wraps early in a case.
_BOOT = Boot(
    epoch=FIRST_EPOCH, heartbeat=0xFFFF_FFC0, fault_count=0xFFFF_FFFE, log_position=0xFFFF_FF80
)


@frozen
class MemoryArea:
    """What a transfer can name."""

    name: str
    size_bytes: int
    permissions: Permission
    device_address: int | None = None


@frozen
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
        """Of the memories that each handle field of a command may name."""
        return {
            side: [memory.name for memory in self.memories if needed in memory.permissions]
            for side, needed in (("source", _READ), ("filter", _READ), ("destination", _WRITE))
        }

    def size_of(self, name: object) -> int:
        """Of a memory or a binding; any plausible size for another name."""
        sizes = {memory.name: memory.size_bytes for memory in self.memories}
        sizes |= {f"binding{index}": each.size_bytes for index, each in enumerate(self.data)}
        return sizes.get(str(name), _DATA_BYTES)


class Fixture:
    def __init__(self, session: RingSession, random: Random | None = None) -> None:
        """With `random`, the objects are far larger or smaller, or among the last of their kind."""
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
        if random is not None:
            tensor_base = session.chip.setup.platform.memories["tensor"].base
            first = self._unusual(first, capabilities.tensor_bytes - 2048, tensor_base, random)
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
        self.spare_tokens = (capabilities.max_tokens - len(tokens)) * bool(tokens)
        self.spare_tensor_bytes = capabilities.tensor_bytes - sum(
            owner.share.size_bytes for owner in self.owners
        )
        self.page_count = session.raw.header.page_count
        spare = {
            MakeContext("filler_context"): capabilities.max_contexts - len(self.contexts),
            MakeQueue("filler_queue", "a"): self.unused_queues,
            MakeBuffer("filler_buffer", "a", 4): self.spare_buffers,
            MakeToken("filler_token", "a"): self.spare_tokens,
        }
        fillers: list[list[Step]] = []
        for make, count in spare.items():
            is_crowded = random is not None and random.random() < 0.35
            left = random.choice((0, _SPARE_OBJECTS)) if random else 0
            count = min(count - left, _MOST_FILLERS) * is_crowded
            fillers.append([MarkStart(), make, Repeat(count - 1)] if count > 1 else [])
            if count > 1 and isinstance(make, MakeQueue):
                self.unused_queues -= count
            if count > 1 and isinstance(make, MakeBuffer):
                self.spare_buffers -= count
            if count > 1 and isinstance(make, MakeToken):
                self.spare_tokens -= count
        context, *objects = _steps_that_make(first)
        self.setup = (
            _BOOT if random is None else _unusual_boot(random),
            *fillers[0],
            context,
            *(step for steps in fillers[1:] for step in steps),
            *objects,
            *_steps_that_make(second),
            MakeBuffer("probe", "a", 64),
        )
        self.progress_check = CheckProgress("a_main", "probe")
        """Its buffer is not among the names, so no case can take it away."""

    def _unusual(self, owner: Tenant, room_bytes: int, tensor_base: int, random: Random) -> Tenant:
        """Its first buffer stays large enough for any strategy, and its last queue short."""
        is_large = random.random() < 0.6
        shares = (0x1_1000, 1 << 18, 1 << 18, room_bytes) if is_large else (64, 2048, 4160, 8192)
        share_bytes = min(random.choice(shares), room_bytes - room_bytes % TENSOR_SHARE_ALIGNMENT)
        sizes = (1 << 16, 0x1_0400, 1 << 17, 0x10_0001) if is_large else (1, 3, 64, 601, 4096)
        count = MAX_BINDINGS if self.capabilities.max_buffers >= 2 * MAX_BINDINGS else 0
        more = [MemoryArea(f"a_more{n}", 0, _READ | _WRITE) for n in range(len(owner.data), count)]
        data = [
            replace(each, size_bytes=min(random.choice(sizes), len(self.ddr) // 32))
            for each in (*owner.data, *more * (random.random() < 0.6))
        ]
        first_bytes = max(data[0].size_bytes, _DATA_BYTES)
        if is_large and random.random() < 0.3:
            first_bytes = min(MAX_TRANSFER_BYTES + 4096, len(self.ddr) // 3)
        data[0] = replace(data[0], size_bytes=first_bytes)
        # Device addresses may be the share's on the bus, or the first or last that there are.
        low, high = random.sample(range(len(data)), 2)
        if random.random() < 0.7:
            data[low] = replace(data[low], device_address=random.choice((0, *[tensor_base] * 3)))
            data[high] = replace(data[high], device_address=(1 << 32) - data[high].size_bytes)
        main = replace(
            owner.queues[0],
            entries=random.choice((2, 16, MAX_RING_ENTRIES)),
            completion_entries=random.choice((2, 16, MAX_RING_ENTRIES)),
            first_sequence=random.choice((0, 0xFE, 0x7FFE)),
            generation=random.choice((1, 0xFF, 0x7FFF)),
        )
        values = (0xFFFD, 0x7FFF_FFFD, random.getrandbits(32))
        return replace(
            owner,
            share=replace(owner.share, size_bytes=share_bytes),
            data=tuple(data),
            code=replace(owner.code, size_bytes=1 << 17 if is_large else CODE_BYTES),
            queues=(main, *owner.queues[1:]),
            tokens=tuple(replace(token, value=random.choice(values)) for token in owner.tokens),
            stretch=0.2 * is_large,
        )

    def lookalikes(self, name: object, random: Random) -> list[str]:
        """Its handle without the epoch, and another context's object of the same kind."""
        for kind in (self.buffers, self.queues, self.tokens, self.contexts):
            if isinstance(name, str) and name in kind:
                foreign = [each for each in kind if self.owner_of(each) is not self.owner_of(name)]
                return [name + BARE, *random.sample(foreign, min(len(foreign), 1))]
        return []

    def other_than(self, owner: Tenant) -> Tenant:
        return self.owners[owner.name == self.owners[0].name]

    def owner_of(self, name: str) -> Tenant:
        """By the name of a queue or buffer. Those that a case makes count as the first owner's."""
        return self.owners[name.startswith("b_")]


def _unusual_boot(random: Random) -> Boot:
    """Its counters are next to a lower carry, or anywhere."""
    return Boot(
        epoch=random.choice((FIRST_EPOCH, 1, 0xFF, 0x7FFF)),
        now=random.choice((None, random.getrandbits(32))),
        heartbeat=random.choice((0xFFFC, 0x7FFF_FFFC)),
        fault_count=random.choice((0xFE, 0xFFFE, 0x7FFF_FFFE)),
        log_position=random.choice((LOG_BYTES, 1 << 16)) - random.randrange(256),
    )


def _steps_that_make(owner: Tenant) -> list[Step]:
    steps: list[Step] = [MakeContext(owner.name, owner.share.size_bytes), *owner.queues]
    steps += [
        MakeBuffer(
            each.name,
            owner.name,
            each.size_bytes,
            each.permissions,
            device_address=each.device_address,
            random=each is not owner.code and each.size_bytes <= _MOST_RANDOM_BYTES,
        )
        for each in (*owner.data, owner.code)
    ]
    # Compute on a share of zeros would hide most wrong results.
    row_bytes = min(owner.share.size_bytes, _DATA_BYTES)
    fields: dict[str, int | str] = {
        "source": owner.data[0].name,
        "destination": "tensor",
        "destination_row_stride": row_bytes,
        "row_bytes": row_bytes,
        "rows": min(owner.share.size_bytes // row_bytes, 0xFFFF),
    }
    return [*steps, *owner.tokens, Submit(owner.queues[0].name, CommandSpec(Opcode.COPY, fields))]
