"""Faults of the chip, and resets that interrupt the recovery from them."""

from __future__ import annotations

from dataclasses import replace
from random import Random

from ringcheck.scenario import Run, Step
from ringcheck.targets.npu.fuzzing.builders import (
    PATIENCE_CYCLES,
    WAIT,
    Builders,
    Strategy,
    new_name,
    with_deadline,
)
from ringcheck.targets.npu.fuzzing.fixture import Tenant
from ringcheck.targets.npu.fuzzing.requests import bare_requests, some_request
from ringcheck.targets.npu.steps.device import CorruptPage, Reset
from ringcheck.targets.npu.steps.queues import RestartQueue
from ringcheck_protocol.constants import PAGE_BYTES, Feature


def engine_fault(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    work = [build.engine_work(owner, random) for _ in range(2)]
    if random.random() < 0.4:
        work = [with_deadline(step, random) for step in work]
    steps: list[Step] = [build.faults.engine_fault(random), *work]
    if random.random() < 0.7:
        steps += [WAIT, *map(RestartQueue, dict.fromkeys(step.queue for step in work))]
    return steps


def chip_fault(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    fault = build.faults.chip_fault(random)
    # A stuck controller shows only in what fails to happen.
    ending = Run(PATIENCE_CYCLES) if fault.block == "cpu" else WAIT
    return [fault, build.engine_work(owner, random), ending]


def corrupt_page(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    if not build.fixture.page_count:
        return []
    offset = random.choice((0, random.randrange(256), PAGE_BYTES - 1))
    damage = CorruptPage(random.randrange(build.fixture.page_count), offset)
    steps: list[Step] = [damage]
    if Feature.ECC in owner.features and random.random() < 0.5:  # Its slot may have to be refilled.
        for address in build.services.code[::PAGE_BYTES]:
            steps += build.services.fault("uncorrectable", random, address)
    return [*steps, build.command(build.shapes, owner, random), WAIT]


def failing_page_in(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """The second attempt fails too. A request and a command between them need some page."""
    work = build.engine_work(owner, random)
    return [*build.faults.page_in_faults(random), some_request(build.fixture, random), work, WAIT]


def reset_in_recovery(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    """A second reset, or a fault, comes in the boot or while the driver makes its objects."""
    steps = build.slow_work(owner, random)[0]
    first = Reset(random.choice(("warm", "warm", "cold")))
    if random.random() < 0.5:
        return [*steps, build.faults.fault_in_recovery(random), first]
    second = Reset(random.choice(("warm", "warm", "cold")))
    return [*steps, replace(first, recover=False), Run(random.randrange(30_000)), second]


def before_hello(build: Builders, owner: Tenant, random: Random) -> list[Step]:
    context = new_name("context", random)
    return [Reset(recover=False), *bare_requests(build.fixture, context, random), Reset()]


STRATEGIES = (
    Strategy(engine_fault, 4, repeats=3),
    Strategy(chip_fault, 1.5, repeats=0.2),
    Strategy(corrupt_page, 0.4, repeats=0),
    Strategy(failing_page_in, 0.4, repeats=0),
    Strategy(reset_in_recovery, 0.3, repeats=0),
    Strategy(before_hello, 0.3, repeats=0),
)
