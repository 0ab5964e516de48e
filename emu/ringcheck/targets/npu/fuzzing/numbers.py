"""The numbers in commands and requests, for values learned from the firmware's comparisons."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ringcheck.scenario import Step
from ringcheck.target.generator import StepNumber
from ringcheck.targets.npu.fuzzing.mutation import fitted, with_record
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import SendRequest
from ringcheck.targets.npu.steps.fields import integer_ranges
from ringcheck.targets.npu.steps.objects import WriteCommands
from ringcheck.targets.npu.steps.queues import Submit
from ringcheck_protocol.commands import COMMANDS
from ringcheck_protocol.mailbox import REQUESTS
from ringcheck_protocol.record import Record

_Holder = TypeVar("_Holder", CommandSpec, SendRequest)


def numbers_of(step: Step) -> Iterator[StepNumber]:
    if isinstance(step, Submit):
        shape = COMMANDS.get(step.command.opcode)
        yield from _numbers(shape, step.command, lambda command: replace(step, command=command))
        deadline = step.descriptor.get("deadline_cycles", 0)
        if isinstance(deadline, int):
            yield StepNumber("deadline_cycles", deadline, partial(_with_deadline, step))
    elif isinstance(step, WriteCommands):
        for index, record in enumerate(step.records):
            shape = COMMANDS.get(record.opcode)
            yield from _numbers(shape, record, partial(with_record, step, index))
    elif isinstance(step, SendRequest) and step.undo:
        yield from _numbers(REQUESTS.get(step.code), step, lambda request: request)


def _numbers(
    shape: type[Record] | None, holder: _Holder, step_with: Callable[[_Holder], Step]
) -> Iterator[StepNumber]:
    if shape is None:
        return
    ranges = integer_ranges(shape)

    def replaced(name: str, value: int) -> Step:
        fields = {**holder.fields, name: fitted(name, value, ranges[name])}
        return step_with(replace(holder, fields=fields))

    for name in ranges:
        value = holder.fields.get(name, getattr(shape, name))
        # Any handle or address would let a request take what the driver is using.
        field = shape.fields[name]
        is_free = not (field.is_handle or field.is_reserved or name.endswith("address"))
        if isinstance(value, int) and is_free:
            yield StepNumber((shape.__name__, name), value, partial(replaced, name))


def _with_deadline(step: Submit, cycles: int) -> Step:
    return replace(step, descriptor={**step.descriptor, "deadline_cycles": cycles % (1 << 32)})
