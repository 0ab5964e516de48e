"""Makes a unit's command the first layer of a network, so that one call runs both."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numpy.typing import NDArray

from ringcheck.convert.memory_plan import align
from ringcheck.convert.network import Network, size_bytes_of
from ringcheck.convert.program import ARENA_BINDING, Layer, Program, TensorSpec
from ringcheck.targets.npu.reference.units import UnitCommand
from ringcheck.targets.npu.runtime.command_records import CommandRecord, records_in
from ringcheck_protocol.commands import Barrier, CommandFlag, Copy, Nop
from ringcheck_protocol.constants import TENSOR_HANDLE, Feature

UNIT_OPERATOR = -1
"""The `operator_index` of the unit's layer."""
_FIRST_OPERAND_INDEX = -(1 << 32)  # Far from the indices of tensors and variables.


def fuse(
    network: Network, command: UnitCommand, operands: Sequence[NDArray[Any]]
) -> tuple[Network, str | None]:
    """A network that takes the unit's operands, and the memory in which the two share a buffer."""
    (tensor,), (program, *later) = network.inputs, network.stages
    memory: str | None = "DDR"
    if not isinstance(program, Program) or tensor.index not in (x.index for x in program.inputs):
        placed, memory, later = replace(tensor, offset=0), None, list(network.stages)
        arena_bytes, features = size_bytes_of(tensor), Feature.COMMAND_BUFFERS
        program = Program(b"", bytes(1), 0, arena_bytes, (placed,), (), (), features)
    (result,), commands = program.inputs, program.commands
    fields = {"destination": ARENA_BINDING, "destination_offset": result.offset}
    readers = [network.outputs, *(stage.inputs for stage in later)]
    is_read_later = any(spec.index == tensor.index for specs in readers for spec in specs)
    flags = 0
    if not is_read_later and (record := _only_load(program)):
        load = record.command
        assert isinstance(load, Copy)
        fields = {"destination": TENSOR_HANDLE, "destination_offset": load.destination_offset}
        # The load's place keeps its ordering, and the records keep their numbers.
        gap = Nop() if record.flags & CommandFlag.ASYNC else Barrier()
        commands = commands[: record.offset] + gap.encode() + commands[record.end_offset :]
        memory, result, flags = "tensor TCM", replace(result, offset=None), CommandFlag.ASYNC

    inputs: list[TensorSpec] = []
    end = program.arena_bytes
    for name, array in zip(command.handle_fields, operands, strict=False):
        index, offset = _FIRST_OPERAND_INDEX + len(inputs), align(end)
        inputs.append(TensorSpec(name, index, array.shape, array.dtype.name, 0.0, 0, offset))
        fields |= {name: ARENA_BINDING, f"{name}_offset": offset}
        end = offset + array.nbytes
    moved = (
        replace(each, first_record=each.first_record + 1, end_record=each.end_record + 1)
        for each in program.layers
    )
    fused = replace(
        program,
        commands=command.replace(**fields).encode(flags) + commands,
        arena_bytes=end,
        inputs=tuple(inputs),
        layers=(Layer(UNIT_OPERATOR, command.opcode.name, result, 0, 1, 1, 0, 0), *moved),
        features=program.features | command.feature,
    )
    return replace(network, inputs=tuple(inputs), stages=(fused, *later)), memory


def _only_load(program: Program) -> CommandRecord | None:
    """The record that brings the whole input to tensor TCM, if the unit can stand in for it."""
    (spec,) = program.inputs
    start, size_bytes = spec.offset or 0, size_bytes_of(spec)
    results = (*program.outputs, *(layer.output for layer in program.layers))
    if any(each.offset == start for each in results):  # It is the input, reshaped.
        return None
    records = list(records_in(program.commands))
    loads = [
        record
        for record in records
        if isinstance(copy := record.command, Copy)
        and copy.source == ARENA_BINDING
        and start <= copy.source_offset < start + size_bytes
    ]
    if len(loads) != 1 or not isinstance(copy := loads[0].command, Copy):
        return None
    is_whole = (copy.row_bytes, copy.rows, copy.planes) == (size_bytes, 1, 1)
    # What runs beside the load can touch none of its bytes. Anything earlier might.
    is_first = all(each.flags & CommandFlag.ASYNC for each in records[: records.index(loads[0])])
    return loads[0] if is_whole and is_first and copy.destination == TENSOR_HANDLE else None
