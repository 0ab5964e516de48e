"""COMP: the rules for the fields and operands of compute commands."""

from collections.abc import Iterable, Iterator
from itertools import product

from ringcheck.conformance.case import case
from ringcheck.targets.npu.driver.device import ALL_FEATURES
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import Boot
from ringcheck.targets.npu.stimuli.layers import offered_operations
from ringcheck.targets.npu.stimuli.operation import (
    ACTIVATIONS,
    ALIGNED_OPERANDS,
    LIMITS,
    OUTPUT,
    TestedOperation,
    Variants,
    alignment,
    is_activation_value,
)
from ringcheck.targets.npu.stimuli.probe import NpuProbe
from ringcheck.targets.npu.stimuli.workspace import (
    SMALLEST_SHARE_BYTES,
    Commands,
    Workspace,
    changed,
)
from ringcheck_protocol.commands import COMMANDS, Opcode, Precision
from ringcheck_protocol.constants import Feature, Status

_FREE_OFFSET = 2560
"""An operation's base has room for its output below this, and for an operand and output above."""
_SIZE_SUFFIXES = ("height", "width", "channels", "rows", "terms")
_AXES = (("height", "pad_top"), ("width", "pad_left"))


def _bases(
    probe: NpuProbe, precisions: Iterable[Precision] = (Precision.INT8, Precision.INT16)
) -> Iterator[tuple[TestedOperation, Precision, CommandSpec]]:
    """Each offered operation, at each of these precisions that it has and the device offers."""
    has_int16 = probe.offers(Feature.INT16)
    for operation, precision in product(offered_operations(probe).values(), precisions):
        if precision in operation.precisions and (has_int16 or precision == Precision.INT8):
            yield operation, precision, operation.command(precision)


def _named(base: CommandSpec, what: str) -> str:
    precision = next(each for each in Precision if each == base.fields["precision"])
    return f"{precision.name} {Opcode(base.opcode).name} with {what}"


def _varied(base: CommandSpec, variants: Variants) -> Commands:
    return {_named(base, what): changed(base, **fields) for what, fields in variants.items()}


def _each_set(names: list[str], *values: int) -> Variants:
    return {f"{name} of {value:,}": {name: value} for name in names for value in values}


@case("COMP-006")
def sizes_and_precisions(probe: NpuProbe) -> None:
    """Give each operation an unknown precision, and a zero for each size, stride and dilation."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    for operation, _, base in _bases(probe, [Precision.INT8]):
        sizes = [
            name for name in COMMANDS[operation.opcode].fields if name.endswith(_SIZE_SUFFIXES)
        ]
        variants = {**_each_set(sizes, 0), **_each_set(["precision"], max(Precision) + 1, 0x80)}
        space.refuses(Status.BAD_ARGUMENT, _varied(base, variants))


@case("COMP-006")
def zero_points_and_limits(probe: NpuProbe) -> None:
    """Set zero points, limits and padding to the ends of their range and past; cross the limits."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    for operation, precision, base in _bases(probe, Precision):
        low, high = ACTIVATIONS[precision][0], ACTIVATIONS[precision][-1]
        values = [name for name in operation.base if is_activation_value(name)]
        limits = list(LIMITS) if operation.has("output_min") else []
        # An int16 field can hold nothing outside the range of int16 activations.
        outside = (low - 1, high + 1, 256) if precision == Precision.INT8 else ()
        broken, allowed = (
            dict(_each_set(values + limits, *outside)),
            dict(_each_set(values, low, high)),
        )
        if limits:
            broken["output_min one above output_max"] = {"output_min": 0, "output_max": -1}
            allowed |= {f"both limits {n}": dict.fromkeys(limits, n) for n in (low, high)}
        space.refuses(Status.BAD_ARGUMENT, _varied(base, broken))
        space.accepts(_varied(base, allowed))


@case("COMP-006")
def windows_in_the_padding(probe: NpuProbe) -> None:
    """On each axis, put the first and last windows just on the input, then just off it."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    for (operation, precision, _), (axis, pad) in product(_bases(probe, [Precision.INT8]), _AXES):
        if not operation.has(pad):
            continue
        dilation = 1 if f"dilation_{axis} of 2" in operation.broken else 2
        # The first window's last tap is input 0, and the last window starts at the last input.
        inputs = 10 - 2 * dilation
        sizes = {"input": inputs, "output": 4, "kernel": 3, "stride": 3, "dilation": dilation}
        edge = {f"{name}_{axis}": size for name, size in sizes.items()} | {pad: 2 * dilation}
        spec = operation.command(precision, **edge)
        broken = {
            f"the first window in the padding, by {pad}": {pad: 2 * dilation + 1},
            f"the last window just past input_{axis}": {f"input_{axis}": inputs - 1},
            f"the last window 2^16 along input_{axis}": {
                f"output_{axis}": 513,
                f"stride_{axis}": 128,
                pad: 0,
            },
        }
        space.refuses(Status.BAD_ARGUMENT, _varied(spec, broken))
        space.accepts({_named(spec, f"both end windows just on input_{axis}"): spec})


@case("COMP-006")
def multiplies_and_own_rules(probe: NpuProbe) -> None:
    """Ask each operation for the most multiplies and for more, and break each rule of its own."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    for operation, _, base in _bases(probe):
        limit = operation.at_limit
        doubled = {
            f"MAX_MULTIPLIES, but twice the {name}": {**limit, name: 2 * limit[name]}
            for name in operation.factors
        }
        space.refuses(Status.BAD_ARGUMENT, _varied(base, {**operation.broken, **doubled}))
        for what, spec in _varied(base, {"MAX_MULTIPLIES": limit, **operation.too_large}).items():
            space.gets_past(Status.BAD_ARGUMENT, what, spec)


@case("COMP-007")
def misaligned_constants(probe: NpuProbe) -> None:
    """Move each operand by 1 to 4 bytes from a multiple of 16."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    for operation, precision, base in _bases(probe):
        aligned = [name for name in operation.operands if name in ALIGNED_OPERANDS]
        others = [name for name in operation.operands if alignment(name, precision) == 1]
        odd = [_FREE_OFFSET + n for n in (1, 2, 3)]
        space.refuses(Status.MISALIGNED, _varied(base, _each_set(aligned, *odd)))
        allowed = {**_each_set(aligned, _FREE_OFFSET + 4), **_each_set(others, odd[-1])}
        space.accepts(_varied(base, allowed))


@case("COMP-008")
def operands_at_the_end_of_the_share(probe: NpuProbe) -> None:
    """End each operand at the end of the share, just past it, and at a sum that wraps."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    for operation, precision, base in _bases(probe):
        inside, outside = {}, dict(operation.too_large)
        for name, size_bytes in operation.sizes(base).items():
            last, step = space.share_bytes - size_bytes, alignment(name, precision)
            inside[f"{name} such that it ends with the share"] = {name: last}
            outside[f"{name} such that it passes the share by {step}"] = {name: last + step}
            outside |= _each_set([name], 2**32 - 4, 2**31 + _FREE_OFFSET)
        space.refuses(Status.OUT_OF_RANGE, _varied(base, outside))
        space.accepts(_varied(base, inside))


@case("COMP-009")
def output_beside_each_operand(probe: NpuProbe) -> None:
    """Let the output touch each operand and barely meet it, and let all the others meet."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    for operation, precision, base in _bases(probe):
        sizes, step = operation.sizes(base), alignment(OUTPUT, precision)
        together = dict.fromkeys(operation.sources, _FREE_OFFSET)
        meeting: dict[str, dict[str, int]] = {}
        # Offset 0 is where an operand that the operation lacks would be.
        apart = {"all sources at one offset, and the output at 0": {**together, OUTPUT: 0}}
        for name in operation.sources:
            start = _FREE_OFFSET + alignment(name, precision)
            # The nearest offsets at which the output is clear of it.
            below, above = (start - sizes[OUTPUT]) & -step, (start + sizes[name] + step - 1) & -step
            for variants, what, offset in (
                (apart, "ending just before", below),
                (meeting, "ending on the first byte of", below + step),
                (meeting, "starting with", start & -step),
                (meeting, "starting on the last byte of", above - step),
                (apart, "starting just after", above),
            ):
                operand = name.removesuffix("_offset")
                variants[f"the output {what} the {operand}"] = {name: start, OUTPUT: offset}
        space.refuses(Status.OVERLAP, _varied(base, meeting))
        space.accepts(_varied(base, apart))


@case("COMP-018")
def int16_not_granted(probe: NpuProbe) -> None:
    """Ask for every feature but INT16, and submit each operation at each precision."""
    probe.play(Boot(features=ALL_FEATURES & ~Feature.INT16))
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    for _, precision, base in _bases(probe, Precision):
        commands = {_named(base, "INT16 not granted"): base}
        if precision == Precision.INT8:
            space.accepts(commands)
            continue
        if probe.offers(Feature.COMMAND_BUFFERS):
            commands[_named(base, "INT16 not granted, as a record")] = space.call(base)
        space.refuses(Status.FEATURE_DISABLED, commands)


@case("COMP-019")
def odd_int16_activations(probe: NpuProbe) -> None:
    """Move each tensor of int16 activations by 1 and 2 bytes from a multiple of 16."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    for operation, precision, base in _bases(probe, Precision):
        if tensors := [name for name in operation.operands if alignment(name, precision) == 2]:
            odd = _each_set(tensors, _FREE_OFFSET + 1)
            space.refuses(Status.MISALIGNED, _varied(base, odd))
            space.accepts(_varied(base, _each_set(tensors, _FREE_OFFSET + 2)))
