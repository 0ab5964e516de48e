"""COMP: the results of compute commands, and the rules for their fields and operands."""

from collections.abc import Iterator
from itertools import product

from ringcheck.verify.conformance.case import case
from ringcheck.verify.conformance.layers import (
    ACTIVATIONS,
    ALIGNED_OPERANDS,
    OPERATIONS,
    OUTPUT,
    Operation,
    Variants,
)
from ringcheck.verify.conformance.probe import Probe
from ringcheck.verify.conformance.workspace import (
    SMALLEST_SHARE_BYTES,
    Commands,
    Workspace,
    changed,
    compute_work,
)
from ringcheck.verify.ring_target.commands import CommandSpec
from ringcheck_protocol.commands import COMMANDS, Opcode, Precision
from ringcheck_protocol.constants import TENSOR_SHARE_ALIGNMENT, Status

_ROOMY_SHARE_BYTES = 16384
_FREE_OFFSET = 2560
"""An operation's base has room for its output below this, and for an operand and output above."""
_SIZE_SUFFIXES = ("_height", "_width", "channels", "rows")
_AXES = (("height", "pad_top"), ("width", "pad_left"))


def _check_results(probe: Probe, opcode: Opcode) -> None:
    offered_bytes = probe.capabilities.tensor_bytes & -TENSOR_SHARE_ALIGNMENT
    space, operation = Workspace(probe, min(offered_bytes, _ROOMY_SHARE_BYTES)), OPERATIONS[opcode]
    for precision in ACTIVATIONS:
        name = f"{precision.name} {opcode.name}"
        space.runs({f"{name} of random bytes": operation.command(precision)})
        for what, shape in {"an ordinary shape": {}, **operation.shapes}.items():
            spec = operation.command(precision, **shape)
            if compute_work(spec).destination.rows.high <= space.share_bytes:
                share = bytearray(space.random.randbytes(space.share_bytes))
                operation.write_constants(share, spec, space.random)
                space.load_share(bytes(share))
                space.runs({f"{name} with {what}": spec})


@case("COMP-001")
def convolutions(probe: Probe) -> None:
    """Convolve with many windows and zero points, and channel counts around a group's edges."""
    _check_results(probe, Opcode.CONV_2D)


@case("COMP-002")
def depthwise_convolutions(probe: Probe) -> None:
    """Convolve depthwise with many windows, channel counts and depth multipliers."""
    _check_results(probe, Opcode.DEPTHWISE_CONV_2D)


@case("COMP-003")
def fully_connected_layers(probe: Probe) -> None:
    """Run fully connected layers with many sizes, zero points and limits."""
    _check_results(probe, Opcode.FULLY_CONNECTED)


@case("COMP-004")
def average_pools(probe: Probe) -> None:
    """Pool with many channel counts, and with windows that hang over each edge."""
    _check_results(probe, Opcode.AVERAGE_POOL_2D)


@case("COMP-005")
def softmaxes(probe: Probe) -> None:
    """Run softmaxes from one channel deep to the deepest that the share holds."""
    _check_results(probe, Opcode.SOFTMAX)


def _bases() -> Iterator[tuple[Operation, Precision, CommandSpec]]:
    for operation, precision in product(OPERATIONS.values(), ACTIVATIONS):
        yield operation, precision, operation.command(precision)


def _named(base: CommandSpec, what: str) -> str:
    precision = next(each for each in Precision if each == base.fields["precision"])
    return f"{precision.name} {Opcode(base.opcode).name} with {what}"


def _varied(base: CommandSpec, variants: Variants) -> Commands:
    return {_named(base, what): changed(base, **fields) for what, fields in variants.items()}


def _each_set(names: list[str], *values: int) -> Variants:
    return {f"{name} of {value:,}": {name: value} for name in names for value in values}


@case("COMP-006")
def sizes_and_precisions(probe: Probe) -> None:
    """Give each operation an unknown precision, and a zero for each size, stride and dilation."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    for operation, _, base in _bases():
        sizes = [
            name for name in COMMANDS[operation.opcode].fields if name.endswith(_SIZE_SUFFIXES)
        ]
        variants = {**_each_set(sizes, 0), **_each_set(["precision"], max(Precision) + 1, 0x80)}
        space.refuses(Status.BAD_ARGUMENT, _varied(base, variants))


@case("COMP-006")
def zero_points_and_limits(probe: Probe) -> None:
    """Set zero points and limits to the ends of their range and past, and cross the limits."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    for operation, precision, base in _bases():
        if not operation.has("output_min"):
            continue
        low, high = ACTIVATIONS[precision][0], ACTIVATIONS[precision][-1]
        zero_points = [name for name in operation.base if name.endswith("zero_point")]
        outside = [value for value in (low - 1, high + 1, 256) if not low <= value <= high]
        field_values = COMMANDS[operation.opcode].fields["output_min"].values
        broken = {
            **_each_set(
                [*zero_points, "output_min", "output_max"],
                *(value for value in outside if value in field_values),
            ),
            "output_min one above output_max": {"output_min": 0, "output_max": -1},
        }
        space.refuses(Status.BAD_ARGUMENT, _varied(base, broken))
        equal = {f"both limits {n}": {"output_min": n, "output_max": n} for n in (low, high)}
        space.accepts(_varied(base, {**_each_set(zero_points, low, high), **equal}))


@case("COMP-006")
def windows_in_the_padding(probe: Probe) -> None:
    """On each axis, put the first and last windows just on the input, then just off it."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    for (operation, precision, _), (axis, pad) in product(_bases(), _AXES):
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
def multiplies_and_own_rules(probe: Probe) -> None:
    """Ask each operation for the most multiplies and for more, and break each rule of its own."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    for operation, _, base in _bases():
        limit = operation.at_limit
        doubled = {
            f"MAX_MULTIPLIES, but twice the {name}": {**limit, name: 2 * limit[name]}
            for name in operation.factors
        }
        space.refuses(Status.BAD_ARGUMENT, _varied(base, {**operation.broken, **doubled}))
        for what, spec in _varied(base, {"MAX_MULTIPLIES": limit, **operation.too_large}).items():
            space.gets_past(Status.BAD_ARGUMENT, what, spec)


@case("COMP-007")
def misaligned_constants(probe: Probe) -> None:
    """Move each operand by 1 to 4 bytes from a multiple of 16."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    for operation, _, base in _bases():
        aligned = [name for name in operation.operands if name in ALIGNED_OPERANDS]
        others = [name for name in operation.operands if name not in aligned]
        odd = [_FREE_OFFSET + n for n in (1, 2, 3)]
        space.refuses(Status.MISALIGNED, _varied(base, _each_set(aligned, *odd)))
        allowed = {**_each_set(aligned, _FREE_OFFSET + 4), **_each_set(others, odd[-1])}
        space.accepts(_varied(base, allowed))


@case("COMP-008")
def operands_at_the_end_of_the_share(probe: Probe) -> None:
    """End each operand at the end of the share, just past it, and at a sum that wraps."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    for operation, _, base in _bases():
        inside, outside = {}, dict(operation.too_large)
        for name, size_bytes in operation.sizes(base).items():
            last, step = space.share_bytes - size_bytes, 4 if name in ALIGNED_OPERANDS else 1
            inside[f"{name} such that it ends with the share"] = {name: last}
            outside[f"{name} such that it passes the share by {step}"] = {name: last + step}
            outside |= _each_set([name], 2**32 - 4, 2**31 + _FREE_OFFSET)
        space.refuses(Status.OUT_OF_RANGE, _varied(base, outside))
        space.accepts(_varied(base, inside))


@case("COMP-009")
def output_beside_each_operand(probe: Probe) -> None:
    """Let the output touch each operand and meet it by a byte, and let all the others meet."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    for operation, _, base in _bases():
        sizes, start = operation.sizes(base), _FREE_OFFSET
        together = dict.fromkeys(operation.sources, start)
        meeting: dict[str, dict[str, int]] = {}
        # Offset 0 is where an operand that the operation lacks would be.
        apart = {"all sources at one offset, and the output at 0": {**together, OUTPUT: 0}}
        for name in operation.sources:
            below, above = start - sizes[OUTPUT], start + sizes[name]
            for variants, what, offset in (
                (apart, "ending just before", below),
                (meeting, "ending on the first byte of", below + 1),
                (meeting, "starting with", start),
                (meeting, "starting on the last byte of", above - 1),
                (apart, "starting just after", above),
            ):
                operand = name.removesuffix("_offset")
                variants[f"the output {what} the {operand}"] = {name: start, OUTPUT: offset}
        space.refuses(Status.OVERLAP, _varied(base, meeting))
        space.accepts(_varied(base, apart))
