"""Faults of the chip, and resets that interrupt the recovery from them."""

from __future__ import annotations

from dataclasses import replace
from random import Random

from ringcheck.fuzz.ring.kit import PATIENCE_CYCLES, WAIT, Kit, Move, new_name, with_deadline
from ringcheck.fuzz.ring.requests import bare_requests
from ringcheck.fuzz.ring.world import Owner
from ringcheck.scenario import Run, Step
from ringcheck.verify.ring_target.device_steps import CorruptPage, Reset
from ringcheck.verify.ring_target.queue_steps import ResetQueue
from ringcheck_protocol.constants import PAGE_BYTES


def engine_fault(kit: Kit, owner: Owner, random: Random) -> list[Step]:
    work = [kit.engine_work(owner, random) for _ in range(2)]
    if random.random() < 0.4:
        work = [with_deadline(step, random) for step in work]
    steps: list[Step] = [kit.faults.engine_fault(random), *work]
    if random.random() < 0.7:
        steps += [WAIT, *map(ResetQueue, dict.fromkeys(step.queue for step in work))]
    return steps


def chip_fault(kit: Kit, owner: Owner, random: Random) -> list[Step]:
    fault = kit.faults.chip_fault(random)
    # A stuck controller shows only in what fails to happen.
    ending = Run(PATIENCE_CYCLES) if fault.block == "cpu" else WAIT
    return [fault, kit.engine_work(owner, random), ending]


def corrupt_page(kit: Kit, owner: Owner, random: Random) -> list[Step]:
    if not kit.world.page_count:
        return []
    offset = random.choice((0, random.randrange(256), PAGE_BYTES - 1))
    damage = CorruptPage(random.randrange(kit.world.page_count), offset)
    return [damage, kit.command(kit.shapes, owner, random), WAIT]


def reset_in_recovery(kit: Kit, owner: Owner, random: Random) -> list[Step]:
    """A second reset, or a fault, comes in the boot or while the driver makes its objects."""
    steps = kit.slow_work(owner, random)[0]
    first = Reset(random.choice(("warm", "warm", "cold")))
    if random.random() < 0.5:
        return [*steps, kit.faults.fault_in_recovery(random), first]
    second = Reset(random.choice(("warm", "warm", "cold")))
    return [*steps, replace(first, recover=False), Run(random.randrange(30_000)), second]


def before_hello(kit: Kit, owner: Owner, random: Random) -> list[Step]:
    context = new_name("context", random)
    return [Reset(recover=False), *bare_requests(kit.world, context, random), Reset()]


MOVES = (
    Move(engine_fault, 4),
    Move(chip_fault, 1.5),
    Move(corrupt_page, 0.2),
    Move(reset_in_recovery, 0.3),
    Move(before_hello, 0.15),
)
