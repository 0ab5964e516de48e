"""Commands that break several rules at once, to show the order in which the device checks them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from random import Random

from ringcheck.targets.npu.fuzzing.fixture import Fixture, Tenant
from ringcheck.targets.npu.fuzzing.mutation import Mutation
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.queues import Submit
from ringcheck_protocol.constants import MAX_DEADLINE_CYCLES

_LATER_SHARE = 0.6

_Change = Callable[[Submit], Submit]


def breaking_several_rules(step: Submit, owner: Tenant, fixture: Fixture, random: Random) -> Submit:
    """One row of the table of statuses and most of those after it, any of which may wrongly win."""

    def command(change: Callable[[Mutation], CommandSpec]) -> _Change:
        return lambda s: replace(s, command=change(Mutation(s.command, owner, fixture, random)))

    rows: list[_Change] = [
        partial(_with_descriptor, "epoch", 0x4000),
        partial(_with_descriptor, "queue_generation", 0x4000),
        command(partial(Mutation.change_header, name="opcode")),
        command(partial(Mutation.change_header, name="length_bytes")),
        command(partial(Mutation.change_header, name="flags")),
        command(Mutation.set_reserved),
        partial(_with_descriptor, "deadline_cycles", MAX_DEADLINE_CYCLES + 1),
        command(Mutation.break_a_rule),
        command(Mutation.change_handle),
        command(Mutation.change_handle),
        command(Mutation.forbid),
        command(Mutation.misalign),
        command(Mutation.move_to_edge),
        command(Mutation.bring_together),
    ]
    first, *later = rows[random.randrange(len(rows) - 1) :]
    for change in reversed(later):
        step = change(step) if random.random() < _LATER_SHARE else step
    return first(step)


def _with_descriptor(name: str, value: int, step: Submit) -> Submit:
    return replace(step, descriptor={**step.descriptor, name: value})
