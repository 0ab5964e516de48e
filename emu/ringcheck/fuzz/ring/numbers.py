"""The numbers in commands and requests, for values learned from the firmware's comparisons."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

from ringcheck.fuzz.comparisons import Number
from ringcheck.fuzz.ring.mutation import fitted
from ringcheck.scenario import Step
from ringcheck.verify.ring_target.commands import CommandSpec
from ringcheck.verify.ring_target.device_steps import Request
from ringcheck.verify.ring_target.fields import integer_ranges
from ringcheck.verify.ring_target.object_steps import WriteCommands
from ringcheck.verify.ring_target.queue_steps import Submit
from ringcheck_protocol.commands import COMMANDS
from ringcheck_protocol.mailbox import REQUESTS
from ringcheck_protocol.record import Record

_Holder = TypeVar("_Holder", CommandSpec, Request)


def numbers_of(step: Step) -> Iterator[Number]:
    if isinstance(step, Submit):
        shape = COMMANDS.get(step.command.opcode)
        yield from _numbers(shape, step.command, lambda command: replace(step, command=command))
    elif isinstance(step, WriteCommands):
        for index, record in enumerate(step.records):
            shape = COMMANDS.get(record.opcode)
            yield from _numbers(shape, record, partial(_with_record, step, index))
    elif isinstance(step, Request) and step.undo:
        yield from _numbers(REQUESTS.get(step.code), step, lambda request: request)


def _numbers(
    shape: type[Record] | None, holder: _Holder, step_with: Callable[[_Holder], Step]
) -> Iterator[Number]:
    if shape is None:
        return
    ranges = integer_ranges(shape)

    def replaced(name: str, value: int) -> Step:
        fields = {**holder.fields, name: fitted(name, value, ranges[name])}
        return step_with(replace(holder, fields=fields))

    for name, value in holder.fields.items():
        # Any handle or address would let a request take what the driver is using.
        is_free = not (shape.fields[name].is_handle or name.endswith("address"))
        if isinstance(value, int) and is_free:
            yield Number((shape.__name__, name), value, partial(replaced, name))


def _with_record(step: WriteCommands, index: int, record: CommandSpec) -> Step:
    return replace(step, records=(*step.records[:index], record, *step.records[index + 1 :]))
