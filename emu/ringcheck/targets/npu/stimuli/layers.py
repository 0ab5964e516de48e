"""The compute operations that cases try. A new one is a row here."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from itertools import product

from ringcheck.targets.npu.reference.layer import LayerSpec
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.stimuli.operation import TestedOperation
from ringcheck.targets.npu.stimuli.probe import NpuProbe
from ringcheck_protocol.commands import COMMANDS, Opcode, Precision
from ringcheck_protocol.constants import MAX_SOFTMAX_DEPTH


def _axes(**pairs: tuple[int, int]) -> dict[str, int]:
    """`kernel=(3, 2)` stands for `kernel_height=3, kernel_width=2`."""
    fields: dict[str, int] = {}
    for name, pair in pairs.items():
        suffixes = ("top", "left") if name == "pad" else ("height", "width")
        fields |= {f"{name}_{suffix}": value for suffix, value in zip(suffixes, pair, strict=True)}
    return fields


def _channels(inputs: int, outputs: int) -> dict[str, int]:
    return {"input_channels": inputs, "output_channels": outputs}


def _sum(shape: tuple[int, ...], addend: tuple[int, ...] | None = None) -> dict[str, int]:
    names = ("height", "width", "channels", "addend_height", "addend_width", "addend_channels")
    return dict(zip(names, (*shape, *(addend or shape)), strict=True))


def _padded(*axes: tuple[int, int, int]) -> dict[str, int]:
    """Each axis is the padding before the input, the input's size, and the output's."""
    fields: dict[str, int] = {}
    for (before, size, whole), (unit, axis) in zip(axes, _PAD_AXES.items(), strict=True):
        fields |= {f"{unit}_before": before, f"input_{axis}": size, f"output_{axis}": whole}
    return fields


def _shift_for_each_channel(terms: Callable[[LayerSpec], int]) -> Callable[[LayerSpec], list[int]]:
    return lambda layer: [-7 - terms(layer).bit_length() // 2] * layer.output_channels


def _product_shift(layer: LayerSpec) -> int:
    return 1 - 8 * layer.element_bytes


TOO_MANY = "one multiply too many"
"""Every operation has this among its `broken`."""

_PAD_AXES = {"rows": "height", "columns": "width", "channels": "channels"}
_LANE_EDGES = (1, 15, 16, 17, 32, 33)
_WEIGHTED = ("input_offset", "weights_offset", "scales_offset")
_ZERO_POINTS = {"input_zero_point": -7, "output_zero_point": 11}
_LIMITS = {"narrow limits": {"output_min": -9, "output_max": 20}}
_EXTREMES = {
    "the lowest input and highest output zero points": {
        "input_zero_point": -128,
        "output_zero_point": 127,
    },
    "the highest input and lowest output zero points": {
        "input_zero_point": 127,
        "output_zero_point": -128,
    },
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
_VAST_INPUT = {
    f"an input of 2^{30 + bits} elements": _axes(input=(32768, 32768)) | _channels(n, n)
    for bits, n in ((1, 2), (2, 4))
}
_ROWS = {
    **{f"{n:,} channels": {"rows": 2, "channels": n} for n in (*_LANE_EDGES, 257)},
    "300 rows": {"rows": 300, "channels": 3},
}
_TOO_MANY_ROWS = {
    TOO_MANY: {"rows": 41605, "channels": 1613},
    "over 2^31 multiplies": {"rows": 65535, "channels": 65535},
}
_NOT_INT8 = {f"precision {each.name}": {"precision": each} for each in list(Precision)[1:]}
_POOL = TestedOperation(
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
        TOO_MANY: _ONE_TOO_MANY | _channels(5, 5),
        **_WRAPPING,
    },
    too_large=_VAST_INPUT,
)
_ADD = TestedOperation(
    Opcode.ADD,
    ("input_offset", "addend_offset", "scales_offset"),
    base=_sum((3, 4, 5), (3, 1, 5)) | _ZERO_POINTS | {"addend_zero_point": 23},
    shapes={
        **_LIMITS,
        **_EXTREMES,
        "the lowest addend zero point": {"addend_zero_point": -128},
        **{
            "an addend of {} x {} x {}".format(*addend): _sum((3, 4, 19), addend)
            for addend in product((1, 3), (1, 4), (1, 19))
        },
        **{f"{n} channels": _sum((1, 2, n)) for n in (*_LANE_EDGES, 257)},
        "300 rows": _sum((300, 1, 2)),
        "300 columns": _sum((1, 300, 2)),
    },
    at_limit=_sum((1024, 512, 128), (1, 1, 1)),
    factors=("height", "width", "channels"),
    broken={
        **{
            f"an addend_{axis} of {addend} beside {size}": {
                axis: size,
                f"addend_{axis}": addend,
            }
            for axis in ("height", "width", "channels")
            for size, addend in ((4, 2), (4, 3), (4, 5), (4, 260), (1, 2), (0, 0), (0, 1))
        },
        TOO_MANY: _sum((1613, 157, 265), (1, 1, 1)),
        "2^32 multiplies": _sum((4096, 1024, 1024), (1, 1, 1)),
    },
    shifts=lambda layer: [0, -1, -20 if layer.precision == Precision.INT8 else -15],
)

_TABLE = (
    TestedOperation(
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
        broken={TOO_MANY: _ONE_TOO_MANY | _channels(1, 5), **_WRAPPING},
        too_large=_VAST_INPUT,
        shifts=_shift_for_each_channel(
            lambda layer: layer.kernel_height * layer.kernel_width * layer.input_channels
        ),
    ),
    TestedOperation(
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
            TOO_MANY: _ONE_TOO_MANY | _channels(1, 5),
            **_WRAPPING,
        },
        too_large=_VAST_INPUT,
        shifts=_shift_for_each_channel(lambda layer: layer.kernel_height * layer.kernel_width),
    ),
    TestedOperation(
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
            TOO_MANY: {"rows": 1613} | _channels(157, 265),
            "2^32 multiplies": {"rows": 4096} | _channels(1024, 1024),
        },
        shifts=_shift_for_each_channel(lambda layer: layer.input_channels),
    ),
    _POOL,
    replace(_POOL, opcode=Opcode.MAX_POOL_2D),
    TestedOperation(
        Opcode.SOFTMAX,
        ("input_offset", "table_offset"),
        base={"rows": 3, "channels": 10},
        shapes={
            **_ROWS,
            "MAX_SOFTMAX_DEPTH channels": {"rows": 1, "channels": MAX_SOFTMAX_DEPTH},
        },
        at_limit={"rows": 32768, "channels": 2048},
        factors=("channels",),
        broken={
            "one channel too many": {"rows": 1, "channels": MAX_SOFTMAX_DEPTH + 1},
            TOO_MANY: {"rows": 41605, "channels": 1613},
            **_NOT_INT8,
        },
        too_large={"MAX_SOFTMAX_DEPTH channels": {"rows": 16, "channels": MAX_SOFTMAX_DEPTH}},
        precisions=(Precision.INT8,),
    ),
    _ADD,
    replace(_ADD, opcode=Opcode.MUL, shifts=lambda layer: [_product_shift(layer)]),
    replace(_ADD, opcode=Opcode.PRELU, shifts=lambda layer: [0, _product_shift(layer)]),
    TestedOperation(
        Opcode.MEAN,
        ("input_offset", "scales_offset"),
        base={"rows": 3, "terms": 5, "channels": 10} | _ZERO_POINTS,
        shapes={
            **_LIMITS,
            **{what: {**points, "terms": 1} for what, points in _EXTREMES.items()},
            **{what: {**shape, "terms": 2} for what, shape in _ROWS.items()},
            "300 terms": {"rows": 1, "terms": 300, "channels": 3, "input_zero_point": 1},
        },
        at_limit={"rows": 1024, "terms": 512, "channels": 128},
        factors=("rows", "terms", "channels"),
        broken={
            TOO_MANY: {"rows": 1613, "terms": 157, "channels": 265},
            "2^32 multiplies": {"rows": 4096, "terms": 1024, "channels": 1024},
        },
        shifts=lambda layer: [-(layer.input_width.bit_length() // 2)],
    ),
    TestedOperation(
        Opcode.PAD,
        ("input_offset",),
        base=_padded((1, 2, 5), (2, 3, 6), (3, 4, 8)) | {"value": -7},
        shapes={
            "no padding": _padded((0, 2, 2), (0, 3, 3), (0, 4, 4)),
            "padding only before": _padded((1, 2, 3), (2, 3, 5), (3, 4, 7)),
            "padding only after": _padded((0, 2, 3), (0, 3, 5), (0, 4, 7)),
            **{
                f"{n} channels": _padded((0, 1, 2), (1, 2, 3), (n // 3, n // 2 + 1, n))
                for n in _LANE_EDGES
            },
            "257 rows, after 258": _padded((258, 257, 516), (0, 1, 1), (0, 1, 1)),
            "257 columns, after 258": _padded((0, 1, 1), (258, 257, 516), (0, 1, 1)),
            "257 channels, after 258": _padded((0, 1, 1), (0, 1, 1), (258, 257, 516)),
        },
        at_limit=_padded((0, 1, 1024), (0, 1, 512), (0, 1, 128)),
        factors=("output_height", "output_width", "output_channels"),
        broken={
            **{
                f"{before:,} {unit} before {size:,}, in 4": {
                    f"{unit}_before": before,
                    f"input_{axis}": size,
                    f"output_{axis}": 4,
                }
                for unit, axis in _PAD_AXES.items()
                for before, size in ((2, 3), (0, 5), (256, 1), (65535, 2), (2, 65535))
            },
            TOO_MANY: _padded((0, 1, 1613), (0, 1, 157), (0, 1, 265)),
            "2^32 multiplies": _padded((0, 1, 4096), (0, 1, 1024), (0, 1, 1024)),
        },
    ),
    TestedOperation(
        Opcode.CONCATENATION,
        ("input_offset", "second_offset"),
        base={"rows": 3} | _channels(4, 11),
        shapes={
            **{
                f"{n} channels of {whole}": _channels(n, whole)
                for n, whole in (
                    (1, 2),
                    (14, 15),
                    (1, 16),
                    (16, 17),
                    (15, 32),
                    (17, 33),
                    (257, 515),
                )
            },
            "300 rows": {"rows": 300} | _channels(1, 3),
        },
        at_limit={"rows": 16384} | _channels(1, 4096),
        factors=("rows", "output_channels"),
        broken={
            **{f"{n} channels of 11": _channels(n, 11) for n in (11, 12, 260, 65535)},
            TOO_MANY: {"rows": 41605} | _channels(1, 1613),
        },
    ),
    TestedOperation(
        Opcode.RESHAPE,
        ("input_offset",),
        base={"rows": 3, "channels": 10},
        shapes={**_ROWS, "257 groups of channels": {"rows": 1, "channels": 4097}},
        at_limit={"rows": 16384, "channels": 4096},
        factors=("rows", "channels"),
        broken=_TOO_MANY_ROWS,
    ),
    TestedOperation(
        Opcode.RELU,
        ("input_offset", "scales_offset"),
        base={"rows": 3, "channels": 10} | _ZERO_POINTS,
        shapes={**_LIMITS, **_EXTREMES, **_ROWS},
        at_limit={"rows": 16384, "channels": 4096},
        factors=("rows", "channels"),
        broken=_TOO_MANY_ROWS,
        shifts=lambda layer: [0],
    ),
    TestedOperation(
        Opcode.LOOKUP,
        ("input_offset", "table_offset"),
        base={"rows": 3, "channels": 10},
        shapes=_ROWS,
        at_limit={"rows": 16384, "channels": 4096},
        factors=("rows", "channels"),
        broken={**_TOO_MANY_ROWS, **_NOT_INT8},
        precisions=(Precision.INT8,),
    ),
)
OPERATIONS = {operation.opcode: operation for operation in _TABLE}


def offered_operations(probe: NpuProbe) -> dict[Opcode, TestedOperation]:
    return {op: row for op, row in OPERATIONS.items() if probe.offers(COMMANDS[op].feature)}


def small_layer(opcode: Opcode = Opcode.FULLY_CONNECTED) -> CommandSpec:
    return OPERATIONS[opcode].command(Precision.INT8)


def slow_layer(side: int) -> CommandSpec:
    """A small square pool, which its vast kernel makes a long job."""
    window = _axes(input=(side, side), output=(side, side), stride=(1, 1))
    window |= _axes(kernel=(255, 255), pad=(254, 254)) | _channels(1, 1)
    return OPERATIONS[Opcode.AVERAGE_POOL_2D].command(Precision.INT8, **window)
