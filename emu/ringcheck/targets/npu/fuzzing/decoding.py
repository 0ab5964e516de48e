"""Valid streams, and the commands that decode them."""

from __future__ import annotations

from random import Random

from ringcheck.targets.npu.fuzzing.builders import submit
from ringcheck.targets.npu.fuzzing.fixture import Tenant
from ringcheck.targets.npu.steps.keys import GiveKey
from ringcheck.targets.npu.steps.objects import Write
from ringcheck.targets.npu.steps.queues import Submit
from ringcheck.targets.npu.stimuli.streams import decoding, some_weights, stream_of
from ringcheck_protocol.constants import STREAM_BLOCK_BYTES

_LENGTHS = (1, 20, 64, STREAM_BLOCK_BYTES, STREAM_BLOCK_BYTES + 1, 300, 900)


def key_of(owner: Tenant) -> GiveKey:
    return GiveKey(owner.name, owner.name, required=False)


def valid_decoding(owner: Tenant, key: GiveKey | None, random: Random) -> tuple[Write, Submit]:
    """A stream for the owner's first buffer, and the valid command that decodes it."""
    source, share_bytes = owner.data[0], owner.share.size_bytes
    data = some_weights(random, min(random.choice(_LENGTHS), share_bytes))
    if owner.stretch and random.random() < 0.5:
        data += bytes(min(share_bytes - len(data), 64 * (source.size_bytes - 940)))
    stream = stream_of(data, key)
    at, to = (
        random.choice((0, room, random.randint(0, room)))
        for room in (source.size_bytes - len(stream), share_bytes - len(data))
    )
    offsets = {"source_offset": at, "destination_offset": to}
    command = decoding(source.name, len(stream), len(data), key is not None, **offsets)
    return Write(source.name, stream, at), submit(random.choice(owner.queues).name, command)
