"""What cases must know of a compute operation, and the commands that they make from that."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping
from dataclasses import field

from ringcheck.targets.npu.reference.layer import LayerSpec
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.stimuli.workspace import changed, compute_work
from ringcheck_protocol.commands import COMMANDS, Opcode, Precision
from ringcheck_protocol.constants import SOFTMAX_TABLE_BYTES
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.jobs import ChannelScale

Numbers = Mapping[str, int]
Variants = Mapping[str, Numbers]
"""Changes to an operation's `base`, by the words that name each in a failure."""

OUTPUT = "output_offset"
ALIGNED_OPERANDS = ("scales_offset", "table_offset")
LIMITS = ("output_min", "output_max")

ACTIVATIONS = {
    Precision.INT8: range(-128, 128),
    Precision.INT16: range(-32768, 32768),
    Precision.INT16_BIAS32: range(-32768, 32768),
}
"""The values that a zero point or limit may have."""

_EXPONENTIALS = b"".join(
    int((2**31 - 1) * math.exp(-n / 24)).to_bytes(4, "little")
    for n in range(SOFTMAX_TABLE_BYTES // 4)
)


def is_activation_value(field_name: str) -> bool:
    return field_name.endswith("zero_point") or field_name in (*LIMITS, "value")


def alignment(operand: str, precision: Precision) -> int:
    if operand in ALIGNED_OPERANDS:
        return 4
    return 1 if operand == "weights_offset" or precision == Precision.INT8 else 2


@frozen
class TestedOperation:
    opcode: Opcode
    sources: tuple[str, ...]
    """The fields that place what it reads, in the order of the reference model's operands."""
    base: Numbers
    """At any precision its operands fit in 2.5 KiB, and its output in 512 bytes."""
    shapes: Variants
    """Valid ones, whose results are checked."""
    at_limit: Numbers
    """Needs exactly MAX_MULTIPLIES. Twice any field in `factors` is too many."""
    factors: tuple[str, ...]
    broken: Variants
    """Each is BAD_ARGUMENT, by a rule of this operation's own or by its multiplies."""
    too_large: Variants = field(default_factory=dict)
    """Valid but for the size of an operand, which may be a small number in 32 bits."""
    shifts: Callable[[LayerSpec], list[int]] = lambda layer: []
    """One for each of its scales, such that most results fall between the limits."""
    precisions: tuple[Precision, ...] = tuple(Precision)

    @property
    def operands(self) -> tuple[str, ...]:
        return (*self.sources, OUTPUT)

    def has(self, field_name: str) -> bool:
        return field_name in COMMANDS[self.opcode].fields

    def command(self, precision: Precision, **changes: int) -> CommandSpec:
        """A valid command, with its operands one after another, and no more aligned than needed.

        Zero points and limits are given as for int8, and are stretched to the precision's range.
        """
        fields = {**self.base, **changes}
        if precision != Precision.INT8:
            if self.has("output_min"):
                fields = {"output_min": -128, "output_max": 127, **fields}
            fields |= {
                name: 257 * n + 128 for name, n in fields.items() if is_activation_value(name)
            }
        apart = {name: number << 28 for number, name in enumerate(self.operands)}
        spec = CommandSpec(self.opcode, {**fields, "precision": precision, **apart})
        offsets, end = {}, 0
        for name, size_bytes in self.sizes(spec).items():
            offsets[name] = end + -end % 8 + alignment(name, precision)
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
        assert work.layer is not None
        for name, (_, rows) in zip(self.sources, work.sources, strict=True):
            if name == "table_offset" and self.opcode == Opcode.SOFTMAX:
                share[rows.low : rows.high] = _EXPONENTIALS
            elif name == "scales_offset":
                scales = [_scale(shift, rng) for shift in self.shifts(work.layer)]
                memoryview(share)[rows.low : rows.high] = b"".join(scales)


def _scale(shift: int, rng: random.Random) -> bytes:
    most_bias = 12 << -min(shift, 0)
    bias, multiplier = rng.randint(-most_bias, most_bias), rng.randrange(2**30, 2**31)
    return ChannelScale(bias=bias, multiplier=multiplier, shift=shift).pack()
