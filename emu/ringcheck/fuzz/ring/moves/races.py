"""Host actions that come at a chosen cycle of the firmware's work."""

from __future__ import annotations

from random import Random

from ringcheck.fuzz.ring.kit import NOP, WAIT, Kit, Move, submit, with_deadline
from ringcheck.fuzz.ring.mutation import Mutation
from ringcheck.fuzz.ring.world import Owner
from ringcheck.scenario import Step
from ringcheck.verify.ring_target.commands import CommandSpec, records_bytes
from ringcheck.verify.ring_target.device_steps import Request, SetTimer
from ringcheck.verify.ring_target.queue_steps import ResetQueue, Rewrite
from ringcheck_protocol.commands import COMMANDS, CommandHeader
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.mailbox import RequestCode
from ringcheck_protocol.rings import Descriptor


def doorbell_race(kit: Kit, owner: Owner, random: Random) -> list[Step]:
    """A doorbell while the firmware attends to something else. Nothing follows to wake it."""
    steps: list[Step] = [WAIT]
    for _ in range(2):
        if random.random() < 0.5:
            first, pause = kit.command(kit.transfers, owner, random), kit.faults.pause(random)
        else:
            first = submit(random.choice(owner.queues).name, NOP)
            pause = kit.faults.pause(random, engines=None)
        steps += [first, pause, submit(random.choice(kit.world.queues), NOP), WAIT]
    return steps


def take_away_in_use(kit: Kit, owner: Owner, random: Random) -> list[Step]:
    steps, work = kit.slow_work(owner, random)
    used = [name for name in work.command.fields.values() if name in kit.world.buffers]
    if used and random.random() < 0.7:
        return [*steps, Request(RequestCode.UNMAP_BUFFER, {"handle": random.choice(used)})]
    return [*steps, ResetQueue(work.queue)]


def rewritten_descriptor(kit: Kit, owner: Owner, random: Random) -> list[Step]:
    work = kit.engine_work(owner, random)
    start = Descriptor.offset_of("command")
    return [*_rewrites(kit, owner, random, work.command, work.queue, start), work]


def rewritten_record(kit: Kit, owner: Owner, random: Random) -> list[Step]:
    builder = kit.call_builder(owner, random)
    call = submit(random.choice(owner.queues).name, builder.call())
    written = builder.writes[-1]
    index = random.randrange(len(written.records))
    start = written.offset + records_bytes(written.records[:index])
    rewrites = _rewrites(kit, owner, random, written.records[index], written.buffer, start)
    return [*builder.writes, *rewrites, call]


def _rewrites(
    kit: Kit, owner: Owner, random: Random, command: CommandSpec, name: str, start: int
) -> list[Step]:
    """Each turns a field that has passed its check into one that would not have."""
    if (shape := COMMANDS.get(command.opcode)) is None:
        return []
    steps: list[Step] = []
    for key, value in Mutation(command, owner, kit.world, random).apply().fields.items():
        field = shape.fields[key]
        if isinstance(value, int) and value != command.fields.get(key):
            data = value.to_bytes(field.size_bytes, "little", signed=field.is_signed)
            steps.append(Rewrite(name, data, start + CommandHeader.size_bytes + field.offset))
    return steps


def timer_wrap(kit: Kit, owner: Owner, random: Random) -> list[Step]:
    """The timer wraps, or its sign changes, while work is timed."""
    (wait, *steps), _ = kit.slow_work(owner, random)
    ahead_cycles = random.randint(1, random.choice((8000, 30_000, 1_500_000)))
    timer = SetTimer(random.choice((1 << 32, 1 << 32, 1 << 31)) - ahead_cycles)
    return [wait, timer, *steps, with_deadline(kit.engine_work(owner, random), random)]


MOVES = (
    Move(doorbell_race, 5),
    Move(take_away_in_use, 2),
    Move(rewritten_descriptor, 1.5),
    Move(rewritten_record, 1, Feature.COMMAND_BUFFERS),
    Move(timer_wrap, 0.7),
)
