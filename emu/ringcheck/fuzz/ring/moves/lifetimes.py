"""Objects that end, by a request or a reset, and what is left of them for the next."""

from __future__ import annotations

from random import Random

from ringcheck.fuzz.ring.kit import WAIT, Kit, Move, new_name, submit
from ringcheck.fuzz.ring.moves.pressure import new_queue
from ringcheck.fuzz.ring.world import Owner
from ringcheck.scenario import Run, Step
from ringcheck.verify.ring_target.commands import CommandSpec
from ringcheck.verify.ring_target.device_steps import Request, Reset
from ringcheck.verify.ring_target.fields import Value
from ringcheck.verify.ring_target.object_steps import Free, MakeBuffer, MakeContext, MakeToken
from ringcheck.verify.ring_target.queue_steps import ResetQueue
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.mailbox import RequestCode

_BUFFER_BYTES = 256


def short_lived_context(kit: Kit, owner: Owner, random: Random) -> list[Step]:
    """It is freed under its work. Another takes its ID and its share, and names its objects."""
    world = kit.world
    if not (world.unused_queues and world.spare_buffers):
        return []
    first = MakeContext(new_name("context", random), 64 * random.randint(4, 32))
    heir = MakeContext(new_name("context", random), 64 * random.randint(4, 32))
    queue, heirs_queue = new_queue(kit, first.name, random), new_queue(kit, heir.name, random)
    buffer = MakeBuffer(f"{first.name}_data", first.name, _BUFFER_BYTES, random=True)
    fields: dict[str, Value] = {"source": buffer.name, "destination": "tensor"}
    copy = CommandSpec(Opcode.COPY, fields | {"row_bytes": _BUFFER_BYTES})
    steps: list[Step] = [first, queue, buffer]
    probes: list[Step] = [Request(RequestCode.UNMAP_BUFFER, {"handle": buffer.name})]
    if world.tokens and random.random() < 0.5:
        token = MakeToken(f"{first.name}_token", first.name)
        steps.append(token)
        probes = [Request(RequestCode.READ_TOKEN, {"handle": token.name})]
    if random.random() < 0.3:
        steps.append(kit.faults.delay(random, is_compute=False))
    steps += [submit(queue.name, copy), WAIT if random.random() < 0.5 else kit.faults.pause(random)]
    # The driver cannot free a buffer that a request has unmapped, so a move has only one of those.
    if random.random() < 0.5:
        steps += [Free(random.choice((queue.name, buffer.name)))] * (random.random() < 0.5)
        probes = [heirs_queue, submit(heirs_queue.name, copy), WAIT]
    return [*steps, Free(first.name), heir, *probes, Free(heir.name)]


def state_across_a_reset(kit: Kit, owner: Owner, random: Random) -> list[Step]:
    """Every queue has moved on, waits or works at the reset, and is used again after it."""
    steps: list[Step] = [WAIT]
    for queue in owner.queues:
        if random.random() < 0.3:
            steps.append(ResetQueue(queue.name))
        if owner.tokens and random.random() < 0.5:
            steps.append(_token_command(queue.name, Opcode.TOKEN_WAIT, owner.tokens[0].name))
        else:
            steps += kit.slow_work(owner, random)[0][1:3]
    steps += [Run(random.randrange(30_000)), Reset(random.choice(("warm", "warm", "cold")))]
    if owner.tokens:
        token = MakeToken(new_name("token", random), owner.name)
        queue_name = random.choice(owner.queues).name
        steps += [token, _token_command(queue_name, Opcode.TOKEN_SIGNAL, token.name), WAIT]
        steps.append(Request(RequestCode.DESTROY_TOKEN, {"handle": token.name}))
    return [*steps, *(kit.command(kit.shapes, owner, random) for _ in owner.queues)]


def _token_command(queue: str, opcode: Opcode, token: str) -> Step:
    return submit(queue, CommandSpec(opcode, {"token": token, "value": 100}))


def queue_reset(kit: Kit, owner: Owner, random: Random) -> list[Step]:
    return [ResetQueue(random.choice(owner.queues).name)]


def withheld_features(kit: Kit, owner: Owner, random: Random) -> list[Step]:
    """PRIORITIES stays, since the driver must make its queues again."""
    features = Feature(random.getrandbits(len(Feature))) | Feature.PRIORITIES
    steps: list[Step] = [Reset(features=features)]
    if missing := [shape for shape in kit.shapes if shape.feature not in features]:
        steps += [kit.command(missing, owner, random) for _ in range(3)]
    return [*steps, Request(RequestCode.CREATE_TOKEN, {"context": owner.name}, undo=True)]


MOVES = (
    Move(short_lived_context, 1),
    Move(state_across_a_reset, 0.7),
    Move(queue_reset, 0.6),
    Move(withheld_features, 0.25),
)
