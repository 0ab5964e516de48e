"""Plainer and retimed forms of steps, for shortening a finding."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ringcheck.scenario import Step
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.objects import MakeContext, MakeQueue, WriteCommands
from ringcheck.targets.npu.steps.queues import RingDoorbell, Submit
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import MAX_DEADLINE_CYCLES


def simpler_steps(step: Step) -> Iterable[Step]:
    """Those that name fewer objects let more of the set-up go."""
    match step:
        case Submit():
            yield replace(step, command=CommandSpec(Opcode.NOP))
            yield replace(step, descriptor={})
            for name in ("source", "destination"):
                if name in step.command.fields:
                    fields = {**step.command.fields, name: "tensor"}
                    yield replace(step, command=replace(step.command, fields=fields))
            if step.command.opcode == Opcode.COPY:
                kept = {k: v for k, v in step.command.fields.items() if not k.startswith("source")}
                yield replace(step, command=CommandSpec(Opcode.FILL, kept))
            if isinstance(bindings := step.command.fields.get("bindings"), tuple):
                # With its length left to follow, records can be taken out of the body.
                implied = {k: v for k, v in step.command.fields.items() if k != "body_bytes"}
                for fields in (
                    {**step.command.fields, "bindings": ()},
                    {**step.command.fields, "bindings": bindings[:1] * len(bindings)},
                    implied,
                    {**implied, "offset": 0},  # Where the innermost of nested calls may be.
                ):
                    yield replace(step, command=replace(step.command, fields=fields))
        case WriteCommands():
            for index in range(len(step.records) if len(step.records) > 1 else 0):
                yield replace(step, records=step.records[:index] + step.records[index + 1 :])
        case MakeQueue():
            yield MakeQueue(step.name, step.context)
        case MakeContext():
            yield MakeContext(step.name)


def scaled_step(step: Step, factor: float) -> Step | None:
    match step:
        case Submit(descriptor={"deadline_cycles": int(cycles)}) if (
            0 < cycles <= MAX_DEADLINE_CYCLES
        ):
            deadline_cycles = min(max(int(cycles * factor), 1), MAX_DEADLINE_CYCLES)
            return replace(step, descriptor={**step.descriptor, "deadline_cycles": deadline_cycles})
        case RingDoorbell(restore_after_cycles=int(cycles)):
            return replace(step, restore_after_cycles=int(cycles * factor))
    return None
