"""What the C driver needs of a converted model, in fixed-size records in place of JSON."""

import struct
import zlib
from collections.abc import Sequence

import numpy as np

from ringcheck.convert.artifact.cpu_partition import CpuPartition
from ringcheck.convert.artifact.npu_operator import NpuOperator
from ringcheck.convert.artifact.records import Damaged
from ringcheck.convert.memory_plan import align
from ringcheck.convert.model import NUMBER_TYPES
from ringcheck.convert.network import size_bytes_of
from ringcheck.convert.program import Program, TensorSpec
from ringcheck_protocol.constants import ABI_MAJOR
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.model_file import MODEL_MAX_RANK, LoadTable, TensorEntry

_ALIGNMENT = 16


def pack_load_table(
    flatbuffer: bytes,
    inputs: Sequence[TensorSpec],
    outputs: Sequence[TensorSpec],
    partitions: Sequence[NpuOperator | CpuPartition],
) -> bytes:
    """The entries and the table, which point into the flatbuffer."""
    operator = partitions[0] if len(partitions) == 1 else None
    if not isinstance(operator, NpuOperator) or not _suits_c(inputs, outputs, operator.program):
        return _with_crc(b"", b"", LoadTable(abi_major=ABI_MAJOR, needs_runtime=1))
    program = operator.program
    offsets = {spec.index: spec.offset or 0 for spec in (*program.inputs, *program.outputs)}
    arena_bytes = program.arena_bytes
    try:
        entries = bytearray()
        for spec in (*inputs, *outputs):
            if spec.index not in offsets:  # An input that no operator reads. It may be an output.
                offsets[spec.index] = align(arena_bytes, _ALIGNMENT)
                arena_bytes = offsets[spec.index] + size_bytes_of(spec)
            entries += _entry(spec, offsets[spec.index]).pack()
        table = LoadTable(
            abi_major=ABI_MAJOR,
            abi_minor=operator.abi_minor,
            features=program.features,
            tensor_bytes=program.tensor_bytes,
            arena_bytes=arena_bytes,
            commands_offset=flatbuffer.find(program.commands),
            commands_bytes=len(program.commands),
            constants_offset=flatbuffer.find(program.constants),
            constants_bytes=len(program.constants),
            input_count=len(inputs),
            output_count=len(outputs),
        )
        return _with_crc(program.commands + program.constants, bytes(entries), table)
    except (InputError, OverflowError):
        raise Damaged("it has a number that no load table can hold") from None


def _suits_c(inputs: Sequence[TensorSpec], outputs: Sequence[TensorSpec], program: Program) -> bool:
    known = {spec.index for spec in (*inputs, *program.outputs)}
    return all(
        spec.index in known and spec.dtype in NUMBER_TYPES and min(spec.shape, default=1) > 0
        for spec in (*inputs, *outputs)
    )


def _entry(spec: TensorSpec, offset: int) -> TensorEntry:
    dtype = np.dtype(spec.dtype)
    return TensorEntry(
        arena_offset=offset,
        length_bytes=size_bytes_of(spec),
        scale_bits=int.from_bytes(struct.pack("<f", spec.scale), "little"),
        zero_point=spec.zero_point,
        kind=ord(dtype.kind),
        element_bytes=dtype.itemsize,
        rank=len(spec.shape),
        shape=spec.shape + (0,) * (MODEL_MAX_RANK - len(spec.shape)),
    )


def _with_crc(sections: bytes, entries: bytes, table: LoadTable) -> bytes:
    covered = entries + table.pack()[: LoadTable.offset_of("crc")]
    return entries + table.replace(crc=zlib.crc32(covered, zlib.crc32(sections))).pack()
