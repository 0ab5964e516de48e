"""Compressed and encrypted streams, sound or not, and the keys of the contexts that use them."""

from __future__ import annotations

from dataclasses import replace
from random import Random

from ringcheck.scenario import Step
from ringcheck.targets.npu.engine_kinds import CHANNELS
from ringcheck.targets.npu.fuzzing.builders import WAIT, Builders, Strategy, new_name
from ringcheck.targets.npu.fuzzing.decoding import key_of, valid_decoding
from ringcheck.targets.npu.fuzzing.fixture import Tenant
from ringcheck.targets.npu.fuzzing.strategies.pressure import new_queue
from ringcheck.targets.npu.steps.device import Reset
from ringcheck.targets.npu.steps.keys import GiveKey
from ringcheck.targets.npu.steps.objects import Free, MakeBuffer, MakeContext, Write
from ringcheck.targets.npu.steps.queues import RestartQueue
from ringcheck_protocol.commands import CommandFlag
from ringcheck_protocol.constants import Feature


def _corrupted(write: Write, random: Random) -> Write:
    stream = bytearray(write.data)
    stream[random.choice((0, -1, random.randrange(len(stream))))] ^= 1 << random.randrange(8)
    return replace(write, data=bytes(stream))


def stream_traffic(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """As it is, in a call, with a wrong command, with a corrupt stream, or with a fault."""
    is_encrypted = Feature.ENCRYPTION in owner.features and random.random() < 0.4
    key = key_of(owner) if is_encrypted else None
    write, work = valid_decoding(owner, key, random)
    steps: list[Step] = [key] if key and random.random() < 0.85 else []
    if (roll := random.random()) < 0.15:
        write = _corrupted(write, random)
    elif roll < 0.3:
        steps.append(build.faults.engine_fault(random))
    wrong = [build.barely_wrong(work, owner, random), build.very_wrong(work, owner, random)]
    works = [work, *random.sample([*wrong, build.mutated(work, random, owner)], 2)]
    if Feature.COMMAND_BUFFERS in owner.features and random.random() < 0.5:
        builder = build.call_builder(owner, random)
        header = {"flags": random.choice((0, CommandFlag.ASYNC.value))}
        records = [replace(work.command, header=header), works[1].command]
        works = [replace(work, command=builder.nested_call(records))]
        steps += builder.writes
    # A corrupt stream quarantines the queue, which would waste the rest of the case.
    return [*steps, write, *works, WAIT, RestartQueue(work.queue)]


def key_lifetimes(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """Contexts come and go, with keys and without, and each decrypts its own or another's."""
    fixture = build.fixture
    if not (fixture.unused_queues and fixture.spare_buffers) or fixture.spare_tensor_bytes < 2048:
        return []
    steps: list[Step] = [key_of(owner)] * (random.random() < 0.5)
    keys = [key_of(owner)]
    for _ in range(random.randint(1, 3)):
        name, model = new_name("context", random), fixture.owners[1]
        data, queue = replace(model.data[0], name=f"{name}_data"), new_queue(build, name, random)
        guest = replace(model, name=name, data=(data,), queues=(queue,))
        steps += [MakeContext(name, guest.share.size_bytes), queue]
        steps.append(MakeBuffer(data.name, name, data.size_bytes))
        if random.random() < 0.6:
            keys.append(key_of(guest))
            steps.append(keys[-1])
        steps += [build.faults.delay(random, CHANNELS)] * (random.random() < 0.2)
        steps += valid_decoding(guest, keys[-1], random)
        steps.append(WAIT if random.random() < 0.6 else build.faults.pause(random))
        steps += [Reset(random.choice(("warm", "warm", "cold")))] * (random.random() < 0.25)
        steps.append(Free(name))
    return [*steps, *valid_decoding(owner, keys[0], random), WAIT]


def crowded_key_slots(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """More contexts want a key than there are slots, and they leave in any order."""
    capabilities = build.fixture.capabilities
    count = min(capabilities.key_slots + 1, capabilities.max_contexts - len(build.fixture.owners))
    names = [new_name(f"context{number}", random) for number in range(count)]
    keys = [GiveKey(name, name, required=False) for name in names]
    steps: list[Step] = [*map(MakeContext, names), *random.sample(keys, count)]
    for gone in random.sample(keys, count):
        keys.remove(gone)
        steps += [Free(gone.context), *keys[:1]]
    return steps


STRATEGIES = (
    Strategy(stream_traffic, 2.5, Feature.COMPRESSION),
    Strategy(key_lifetimes, 0.6, Feature.ENCRYPTION, repeats=1),
    Strategy(crowded_key_slots, 0.2, Feature.ENCRYPTION),
)
