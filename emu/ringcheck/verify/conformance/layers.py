"""The compute operations and precisions that cases try. A new one of either is a row here."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from ringcheck.verify.conformance.workspace import changed, compute_work
from ringcheck.verify.reference.operations import BY_OPCODE
from ringcheck.verify.reference.work import Work
from ringcheck.verify.ring_target.commands import CommandSpec
from ringcheck_protocol.commands import COMMANDS, Opcode, Precision
from ringcheck_protocol.constants import MAX_SOFTMAX_DEPTH, SOFTMAX_TABLE_BYTES
from ringcheck_protocol.jobs import ChannelScale

Numbers = Mapping[str, int]
Variants = Mapping[str, Numbers]
"""Changes to an operation's `base`, by the words that name each in a failure."""

OUTPUT = "output_offset"
ALIGNED_OPERANDS = ("scales_offset", "table_offset")

ACTIVATIONS = {Precision.INT8: range(-128, 128)}
"""The values that a zero point or limit may have."""


@dataclass(frozen=True)
class Operation:
    opcode: Opcode
    sources: tuple[str, ...]
    """The fields that place what it reads, in the order of the reference model's operands."""
    base: Numbers
    """Its operands fit in 2 KiB, and its output in 512 bytes."""
    shapes: Variants
    """Valid ones, whose results are checked."""
    at_limit: Numbers
    """Needs exactly MAX_MULTIPLIES. Twice any field in `factors` is too many."""
    factors: tuple[str, ...]
    broken: Variants
    """Each is BAD_ARGUMENT, by a rule of this operation's own or by its multiplies."""
    too_large: Variants = field(default_factory=dict)
    """Valid but for the size of an operand, which may be a small number in 32 bits."""

    @property
    def operands(self) -> tuple[str, ...]:
        return (*self.sources, OUTPUT)

    def has(self, field_name: str) -> bool:
        return field_name in COMMANDS[self.opcode].fields

    def command(self, precision: Precision, **changes: int) -> CommandSpec:
        """A valid command, with its operands one after another, at odd offsets where allowed."""
        apart = {name: number << 28 for number, name in enumerate(self.operands)}
        spec = CommandSpec(self.opcode, {**self.base, "precision": precision, **changes, **apart})
        offsets, end = {}, 0
        for name, size_bytes in self.sizes(spec).items():
            offsets[name] = end + -end % 8 + (4 if name in ALIGNED_OPERANDS else 1)
            end = offsets[name] + size_bytes
        return changed(spec, **offsets)

    def sizes(self, spec: CommandSpec) -> dict[str, int]:
        """Of each operand of a valid command, in bytes."""
        work = compute_work(spec)
        operands = zip(self.operands, (*work.sources, work.destination), strict=True)
        return {name: operand.rows.span_bytes for name, operand in operands}

    def write_constants(self, share: bytearray, spec: CommandSpec, rng: random.Random) -> None:
        """Random scales or tables saturate most results, which would hide a wrong field."""
        work = compute_work(spec)
        for name, operand in zip(self.sources, work.sources, strict=True):
            if name in _CONSTANTS:
                share[operand.rows.low : operand.rows.high] = _CONSTANTS[name](work, rng)


def _scales(work: Work, rng: random.Random) -> bytes:
    assert work.layer is not None
    shift = -7 - BY_OPCODE[work.opcode].multiplies_per_output(work.layer).bit_length() // 2
    return b"".join(
        ChannelScale(
            bias=rng.randrange(-3000, 3000), multiplier=rng.randrange(2**30, 2**31), shift=shift
        ).pack()
        for _ in range(work.layer.output_channels)
    )


def _exponentials(work: Work, rng: random.Random) -> bytes:
    values = (int((2**31 - 1) * math.exp(-n / 24)) for n in range(SOFTMAX_TABLE_BYTES // 4))
    return b"".join(value.to_bytes(4, "little") for value in values)


_CONSTANTS: dict[str, Callable[[Work, random.Random], bytes]] = {
    "scales_offset": _scales,
    "table_offset": _exponentials,
}


def _axes(**pairs: tuple[int, int]) -> dict[str, int]:
    """`kernel=(3, 2)` stands for `kernel_height=3, kernel_width=2`."""
    fields: dict[str, int] = {}
    for name, pair in pairs.items():
        suffixes = ("top", "left") if name == "pad" else ("height", "width")
        fields |= {f"{name}_{suffix}": value for suffix, value in zip(suffixes, pair, strict=True)}
    return fields


def _channels(inputs: int, outputs: int) -> dict[str, int]:
    return {"input_channels": inputs, "output_channels": outputs}


_LANE_EDGES = (1, 15, 16, 17, 32, 33)
_WEIGHTED = ("input_offset", "weights_offset", "scales_offset")
_ZERO_POINTS = {"input_zero_point": -7, "output_zero_point": 11}
_LIMITS = {"narrow limits": {"output_min": -9, "output_max": 20}}
_EXTREMES = {
    "zero points -128 and 127": {"input_zero_point": -128, "output_zero_point": 127},
    "zero points 127 and -128": {"input_zero_point": 127, "output_zero_point": -128},
}
_WINDOW = _axes(input=(7, 9), output=(4, 5), kernel=(3, 2), stride=(1, 2), pad=(1, 0))
_PIXEL = _axes(input=(1, 2), output=(1, 2), kernel=(1, 1), stride=(1, 1), pad=(0, 0))
_WINDOWS = {
    "windows over every edge": _axes(output=(9, 5), kernel=(3, 4), pad=(2, 3), stride=(1, 2)),
    "a taller stride": _axes(stride=(2, 1), pad=(0, 1)),
    "a kernel larger than the input": _axes(input=(2, 3), output=(2, 2), kernel=(5, 4)),
    "300 rows": _axes(input=(300, 1), output=(299, 1)),
    "300 columns": _axes(input=(1, 300), output=(1, 299), stride=(1, 1)),
    "a stride of 200": _axes(input=(1, 201), output=(1, 2), stride=(1, 200)),
    **_LIMITS,
}
_DILATED = {"dilations of 2 and 3": _axes(dilation=(2, 3), pad=(3, 2))}
_VAST = _axes(input=(65535, 65535), stride=(1, 1), pad=(0, 0))
_WINDOW_LIMIT = _VAST | _axes(output=(2048, 512), kernel=(4, 2))
_WINDOW_FACTORS = (*_axes(output=(0, 0), kernel=(0, 0)), "output_channels")
_ONE_TOO_MANY = _VAST | _axes(output=(1613, 157), kernel=(53, 1))  # Times 5, it is 2**26 + 1.
_WRAPPING = {
    "2^32 outputs": _VAST | _axes(output=(32768, 32768), kernel=(1, 1)) | _channels(4, 4),
    "2^32 multiplies": _VAST | _axes(output=(512, 512), kernel=(128, 128)) | _channels(1, 1),
}
_VAST_INPUT = {"an input of 2^32 elements": _axes(input=(32768, 32768)) | _channels(4, 4)}

_TABLE = (
    Operation(
        Opcode.CONV_2D,
        _WEIGHTED,
        base=_WINDOW | _channels(6, 8) | _ZERO_POINTS,
        shapes={
            **_WINDOWS,
            **_DILATED,
            **_EXTREMES,
            **{f"{n} output channels": _channels(2, n) for n in _LANE_EDGES},
            "257 input channels": _PIXEL | _channels(257, 2),
            "257 output channels": _PIXEL | _channels(2, 257),
        },
        at_limit=_WINDOW_LIMIT | _channels(2, 4),
        factors=(*_WINDOW_FACTORS, "input_channels"),
        broken={"one multiply too many": _ONE_TOO_MANY | _channels(1, 5), **_WRAPPING},
        too_large=_VAST_INPUT,
    ),
    Operation(
        Opcode.DEPTHWISE_CONV_2D,
        _WEIGHTED,
        base=_WINDOW | _channels(6, 12) | _ZERO_POINTS,
        shapes={
            **_WINDOWS,
            **_DILATED,
            **_EXTREMES,
            **{f"{n} channels": _PIXEL | _channels(n, n) for n in (*_LANE_EDGES, 257)},
            **{f"a depth multiplier of {n}": _channels(3, 3 * n) for n in (3, 11, 17)},
        },
        at_limit=_WINDOW_LIMIT | _channels(2, 8),
        factors=_WINDOW_FACTORS,
        broken={
            **{f"6 input and {n} output channels": _channels(6, n) for n in (3, 11, 13)},
            "one multiply too many": _ONE_TOO_MANY | _channels(1, 5),
            **_WRAPPING,
        },
        too_large=_VAST_INPUT,
    ),
    Operation(
        Opcode.FULLY_CONNECTED,
        _WEIGHTED,
        base={"rows": 3} | _channels(21, 10) | _ZERO_POINTS,
        shapes={
            **_LIMITS,
            **_EXTREMES,
            **{f"{n} output channels": _channels(5, n) for n in (*_LANE_EDGES, 257)},
            "257 input channels": _channels(257, 2),
            "300 rows": {"rows": 300} | _channels(2, 3),
        },
        at_limit={"rows": 1024} | _channels(512, 128),
        factors=("rows", "input_channels", "output_channels"),
        broken={
            "one multiply too many": {"rows": 1613} | _channels(157, 265),
            "2^32 multiplies": {"rows": 4096} | _channels(1024, 1024),
        },
    ),
    Operation(
        Opcode.AVERAGE_POOL_2D,
        ("input_offset",),
        base=_WINDOW | _channels(6, 6),
        shapes={
            **_WINDOWS,
            **{f"{n} channels": _channels(n, n) for n in _LANE_EDGES},
            "257 channels": _PIXEL | _channels(257, 257),
        },
        at_limit=_WINDOW_LIMIT | _channels(8, 8),
        factors=_WINDOW_FACTORS,
        broken={
            **{f"6 input and {n} output channels": _channels(6, n) for n in (5, 7, 12)},
            **{f"{name} of 2": {name: 2} for name in _axes(dilation=(0, 0))},
            **{f"{name} of 4": {name: 4} for name in (*_WEIGHTED[1:], *_ZERO_POINTS)},
            "one multiply too many": _ONE_TOO_MANY | _channels(5, 5),
            **_WRAPPING,
        },
        too_large=_VAST_INPUT,
    ),
    Operation(
        Opcode.SOFTMAX,
        ("input_offset", "table_offset"),
        base={"rows": 3, "channels": 10},
        shapes={
            **{f"{n} channels": {"channels": n} for n in (*_LANE_EDGES, 257)},
            "300 rows": {"rows": 300, "channels": 3},
            "MAX_SOFTMAX_DEPTH channels": {"rows": 1, "channels": MAX_SOFTMAX_DEPTH},
        },
        at_limit={"rows": 32768, "channels": 2048},
        factors=("channels",),
        broken={
            "one channel too many": {"rows": 1, "channels": MAX_SOFTMAX_DEPTH + 1},
            "one multiply too many": {"rows": 41605, "channels": 1613},
        },
        too_large={"MAX_SOFTMAX_DEPTH channels": {"rows": 16, "channels": MAX_SOFTMAX_DEPTH}},
    ),
)
OPERATIONS = {operation.opcode: operation for operation in _TABLE}


def small_layer(opcode: Opcode = Opcode.FULLY_CONNECTED) -> CommandSpec:
    return OPERATIONS[opcode].command(Precision.INT8)


def slow_layer(side: int) -> CommandSpec:
    """A small square pool, which its vast kernel makes a long job."""
    window = _axes(input=(side, side), output=(side, side), stride=(1, 1))
    window |= _axes(kernel=(255, 255), pad=(254, 254)) | _channels(1, 1)
    return OPERATIONS[Opcode.AVERAGE_POOL_2D].command(Precision.INT8, **window)
