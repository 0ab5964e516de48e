"""Finds ASYNC records that touch the same byte, from a command buffer and the protocol alone."""

import numpy as np

from ringcheck_protocol.commands import COMMANDS, CommandFlag, CommandHeader
from ringcheck_protocol.constants import TENSOR_HANDLE


def records_of(program):
    """Each record, and whether it is ASYNC."""
    position = 0
    while position < len(program.commands):
        header = CommandHeader.unpack(program.commands, position)
        record = COMMANDS[header.opcode].unpack(program.commands, position + header.size_bytes)
        yield record, bool(header.flags & CommandFlag.ASYNC)
        position += header.length_bytes


def races_in(program):
    """The numbers of the records that race with an earlier one (HOST-009)."""
    sizes = {TENSOR_HANDLE: program.tensor_bytes}
    most_bytes = max(program.arena_bytes, len(program.constants))
    # For each byte, the latest run of ASYNC records in which it was read, and written.
    marks, run, races = {}, 1, []

    def marks_of(handle):
        if handle not in marks:
            marks[handle] = np.zeros((2, sizes.get(handle, most_bytes)), np.int32)
        return marks[handle]

    for number, (record, is_async) in enumerate(records_of(program)):
        if not is_async:
            run += 1
            continue
        *reads, (target, written) = _operands(record)
        if (marks_of(target)[:, written] == run).any() or any(
            (marks_of(handle)[1, places] == run).any() for handle, places in reads
        ):
            races.append(number)
        marks_of(target)[1, written] = run
        for handle, places in reads:
            marks_of(handle)[0, places] = run
    return races


def _operands(record):
    """The buffer and the bytes of each operand, the output last."""
    name = record.opcode.name
    if name in ("COPY", "FILL"):
        return [_rows(record, side) for side in ("source", "destination")[name == "FILL" :]]
    if name in ("DECODE", "DECRYPT"):  # Nothing writes their streams.
        start = record.destination_offset
        return [(TENSOR_HANDLE, slice(start, start + record.decoded_bytes))]
    width = 2 if record.precision else 1
    activations, constants = _sizes(name, record)
    lengths = constants | {field: count * width for field, count in activations.items()}
    starts = {field: getattr(record, f"{field}_offset") for field in lengths}
    return [
        (TENSOR_HANDLE, slice(starts[field], starts[field] + lengths[field])) for field in lengths
    ]


def _rows(record, side):
    plane, row, byte = np.ogrid[: record.planes, : record.rows, : record.row_bytes]
    offset, row_stride, plane_stride = (
        getattr(record, f"{side}_{field}") for field in ("offset", "row_stride", "plane_stride")
    )
    return getattr(record, side), (offset + plane * plane_stride + row * row_stride + byte).ravel()


def _sizes(name, r):
    """Elements of the activations, and bytes of the constants."""
    of_rows = {"SOFTMAX": {"table": 1024}, "LOOKUP": {"table": 256}, "RELU": {"scales": 16}}
    if name == "RESHAPE" or name in of_rows:
        constants = of_rows.get(name, {})
        return {"input": r.rows * r.channels, "output": r.rows * r.channels}, constants
    if scales := {"MUL": 16, "PRELU": 32, "ADD": 48}.get(name):
        size = r.height * r.width * r.channels
        addend = r.addend_height * r.addend_width * r.addend_channels
        return {"input": size, "addend": addend, "output": size}, {"scales": scales}
    if name == "MEAN":
        size = r.rows * r.channels
        return {"input": size * r.terms, "output": size}, {"scales": 16}
    if name in ("FULLY_CONNECTED", "CONCATENATION"):
        source, output = r.rows * r.input_channels, r.rows * r.output_channels
    else:
        source = r.input_height * r.input_width * r.input_channels
        output = r.output_height * r.output_width * r.output_channels
    if name == "CONCATENATION":
        return {"input": source, "second": output - source, "output": output}, {}
    if name in ("PAD", "AVERAGE_POOL_2D", "MAX_POOL_2D"):
        return {"input": source, "output": output}, {}
    depth = 1 if name == "DEPTHWISE_CONV_2D" else r.input_channels
    if name != "FULLY_CONNECTED":
        depth *= r.kernel_height * r.kernel_width
    constants = {"weights": depth * r.output_channels, "scales": 16 * r.output_channels}
    return {"input": source, "output": output}, constants
