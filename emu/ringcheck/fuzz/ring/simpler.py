"""Plainer forms of a step, for the minimiser to try."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ringcheck.fuzz.ring.kit import NOP
from ringcheck.scenario import Step
from ringcheck.verify.ring_target.device_steps import Request
from ringcheck.verify.ring_target.object_steps import MakeContext, MakeQueue, WriteCommands
from ringcheck.verify.ring_target.queue_steps import Submit


def simpler_steps(step: Step) -> Iterator[Step]:
    """The boldest first. Those that name fewer objects let more of the set-up go."""
    match step:
        case Submit():
            yield replace(step, command=NOP)
            yield replace(step, wait=True)
            yield replace(step, descriptor={})
            for name in ("source", "destination"):
                if name in step.command.fields:
                    fields = {**step.command.fields, name: "tensor"}
                    yield replace(step, command=replace(step.command, fields=fields))
            if isinstance(bindings := step.command.fields.get("bindings"), tuple):
                for count in range(len(bindings)):
                    fields = {**step.command.fields, "bindings": bindings[:count]}
                    yield replace(step, command=replace(step.command, fields=fields))
        case WriteCommands():
            for index in range(len(step.records) if len(step.records) > 1 else 0):
                yield replace(step, records=step.records[:index] + step.records[index + 1 :])
        case MakeQueue():
            yield MakeQueue(step.name, step.context)
        case MakeContext():
            yield MakeContext(step.name)


def kind_of(step: Step) -> str:
    """What a step does, without its names and numbers."""
    match step:
        case Submit():
            return f"submit {step.command.opcode:d} {sorted(step.command.header)}"
        case Request():
            return f"request {step.code:d}"
    return f"{step.action} {getattr(step, 'fault', '')}"
