"""An inference's traffic, as a scenario that expects its results."""

import bisect
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from ringcheck.convert.network import Network
from ringcheck.convert.program import Program
from ringcheck.scenario import Origin, Scenario, Step
from ringcheck.scenario.model import MAX_STEPS
from ringcheck.targets.npu.runtime.command_records import CommandRecord, records_in
from ringcheck.targets.npu.runtime.npu_stages import buffer_sizes
from ringcheck.targets.npu.runtime.session import Inference
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.fields import SPECIAL_HANDLES, Value
from ringcheck.targets.npu.steps.objects import (
    ExpectData,
    MakeBuffer,
    MakeContext,
    MakeQueue,
    Write,
    WriteCommands,
)
from ringcheck.targets.npu.steps.queues import DEFAULT_WAIT_CYCLES, Submit
from ringcheck.targets.npu.target import Npu
from ringcheck_protocol.commands import Loop, Opcode
from ringcheck_protocol.constants import Permission, Status
from ringcheck_protocol.errors import InputError

MAX_SPELLED_RECORDS = 5000
"""More would pass a scenario file's limit, so they go in data files."""

_HANDLE_NAMES = {handle: name for name, handle in SPECIAL_HANDLES.items()}


def require_traffic(network: Network) -> None:
    """Refuse a network whose traffic no scenario can hold."""
    if not network.programs:
        raise InputError(f"{network.source}: has no operator on the NPU, and so no traffic to save")
    if network.is_encrypted:
        raise InputError(
            f"{network.source}: is encrypted, and a scenario never holds a key",
            "hint: save the scenario of a model that was converted with --compress alone",
        )
    steps = 5 + sum(3 + len(each.inputs) + len(each.outputs) for each in network.programs)
    if steps > MAX_STEPS:
        raise InputError(f"{network.source}: needs {steps:,} steps; a scenario holds {MAX_STEPS:,}")


def model_scenario(
    network: Network,
    inputs: Sequence[NDArray[Any]],
    inference: Inference,
    origin: Origin | None = None,
) -> Scenario:
    """It does as the runtime does. What a CPU stage computed is written as data."""
    require_traffic(network)
    programs = network.programs
    tensors = {spec.index: array for spec, array in zip(network.inputs, inputs, strict=True)}
    tensors |= inference.layers

    def buffer(name: str, size_bytes: int, permissions: Permission) -> Step:
        return MakeBuffer(name, "model", size_bytes, permissions=permissions)

    command_bytes, constant_bytes, arena_bytes = buffer_sizes(network)
    steps: list[Step] = [
        MakeContext(name="model", tensor_bytes=network.tensor_bytes),
        MakeQueue(name="work", context="model"),
        buffer("commands", command_bytes, Permission.EXECUTE),
        buffer("constants", constant_bytes, Permission.READ),
        buffer("arena", arena_bytes, Permission.READ | Permission.WRITE),
    ]
    is_spelled = inference.records <= MAX_SPELLED_RECORDS
    for program, result in zip(programs, inference.calls.values(), strict=True):
        if is_spelled and (records := _spelled(program)):
            steps.append(WriteCommands(buffer="commands", records=records))
        elif program.commands:
            steps.append(Write(buffer="commands", data=program.commands))
        steps.append(Write(buffer="constants", data=program.constants))
        steps += (
            Write(buffer="arena", data=tensors[spec.index].tobytes(), offset=spec.offset or 0)
            for spec in program.inputs
        )
        fields: dict[str, Value] = {"buffer": "commands", "bindings": ("constants", "arena")}
        if not is_spelled:
            fields["body_bytes"] = len(program.commands)
        steps.append(
            Submit(
                queue="work",
                command=CommandSpec(opcode=Opcode.CALL, fields=fields),
                timeout_cycles=max(DEFAULT_WAIT_CYCLES, 16 * result.cycles),
                expect=Status.OK,
            )
        )
        steps += (
            ExpectData(buffer="arena", data=tensors[spec.index].tobytes(), offset=spec.offset or 0)
            for spec in program.outputs
        )
    description = f"One inference of a model, in {inference.records:,} commands."
    return Scenario(Npu.name, tuple(steps), description, origin=origin)


def _spelled(program: Program) -> tuple[CommandSpec, ...]:
    """Field by field, so that they can be read, edited and mutated."""
    records = list(records_in(program.commands))
    offsets = [record.offset for record in records]
    specs = []
    for position, record in enumerate(records):
        fields, body_records = _fields(record), 0
        if isinstance(loop := record.command, Loop):
            del fields["body_bytes"]
            end = bisect.bisect_left(offsets, record.end_offset + loop.body_bytes)
            body_records = end - position - 1
        header = {"flags": record.flags} if record.flags else {}
        specs.append(CommandSpec(record.command.opcode, fields, header, body_records=body_records))
    return tuple(specs)


def _fields(record: CommandRecord) -> dict[str, Value]:
    command, plain = record.command, type(record.command)()
    return {
        name: _HANDLE_NAMES.get(value, value) if field.is_handle else value
        for name, field in command.fields.items()
        if (value := getattr(command, name)) != getattr(plain, name) or name == "body_bytes"
    }
