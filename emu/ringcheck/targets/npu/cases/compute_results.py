"""COMP: the results of compute commands."""

from itertools import product

from ringcheck.conformance.case import case
from ringcheck.targets.npu.steps.device import Boot
from ringcheck.targets.npu.stimuli.layers import OPERATIONS, offered_operations
from ringcheck.targets.npu.stimuli.operation import TestedOperation, Variants
from ringcheck.targets.npu.stimuli.probe import NpuProbe
from ringcheck.targets.npu.stimuli.workspace import SMALLEST_SHARE_BYTES, Workspace, compute_work
from ringcheck_protocol.commands import Opcode, Precision
from ringcheck_protocol.constants import TENSOR_SHARE_ALIGNMENT, Feature
from ringcheck_protocol.jobs import ChannelScale

_ROOMY_SHARE_BYTES = 16384
_EDGE_SCALES = [
    ChannelScale(bias=bias, multiplier=multiplier, shift=shift)
    for bias, multiplier, shift in product(
        (0, 2**31, 2**32 + 999, 2**45, 2**47, -(2**48)),
        (1, 2**15 - 1, 2**15, 2**31 - 1, -(2**31)),
        (-32, -31, -8, 14, 15, 31),
    )
]


def _roomy_workspace(probe: NpuProbe) -> Workspace:
    offered_bytes = probe.capabilities.tensor_bytes & -TENSOR_SHARE_ALIGNMENT
    return Workspace(probe, min(offered_bytes, _ROOMY_SHARE_BYTES))


def _run_shapes(
    space: Workspace, operation: TestedOperation, precision: Precision, shapes: Variants
) -> None:
    name = f"{precision.name} {operation.opcode.name}"
    space.runs({f"{name} of random bytes": operation.command(precision)})
    for what, shape in {"an ordinary shape": {}, **shapes}.items():
        spec = operation.command(precision, **shape)
        if compute_work(spec).destination.rows.high <= space.share_bytes:
            share = bytearray(space.random.randbytes(space.share_bytes))
            operation.write_constants(share, spec, space.random)
            space.load_share(bytes(share))
            space.runs({f"{name} with {what}": spec})


def _check_results(probe: NpuProbe, opcode: Opcode) -> None:
    operation = OPERATIONS[opcode]
    _run_shapes(_roomy_workspace(probe), operation, Precision.INT8, operation.shapes)


def _check_edge_scales(probe: NpuProbe, *precisions: Precision) -> None:
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    shape = {"rows": 1, "input_channels": 2, "output_channels": len(_EDGE_SCALES)}
    for precision in precisions:
        spec = OPERATIONS[Opcode.FULLY_CONNECTED].command(precision, **shape)
        share = bytearray(space.random.randbytes(space.share_bytes))
        rows = compute_work(spec).sources[-1].rows
        share[rows.low : rows.high] = b"".join(scale.pack() for scale in _EDGE_SCALES)
        space.load_share(bytes(share))
        space.runs({f"{precision.name} FULLY_CONNECTED with scales at their edges": spec})


@case("COMP-001")
def convolutions(probe: NpuProbe) -> None:
    """Convolve with many windows and zero points, and channel counts around a group's edges."""
    _check_results(probe, Opcode.CONV_2D)


@case("COMP-002")
def depthwise_convolutions(probe: NpuProbe) -> None:
    """Convolve depthwise with many windows, channel counts and depth multipliers."""
    _check_results(probe, Opcode.DEPTHWISE_CONV_2D)


@case("COMP-003")
def fully_connected_layers(probe: NpuProbe) -> None:
    """Run fully connected layers with many sizes, zero points and limits."""
    _check_results(probe, Opcode.FULLY_CONNECTED)


@case("COMP-003")
def scales_at_their_edges(probe: NpuProbe) -> None:
    """Scale with biases that wrap, extreme multipliers, and shifts at and past their clamps."""
    _check_edge_scales(probe, Precision.INT8)


@case("COMP-004")
def average_pools(probe: NpuProbe) -> None:
    """Pool with many channel counts, and with windows that hang over each edge."""
    _check_results(probe, Opcode.AVERAGE_POOL_2D)


@case("COMP-005")
def softmaxes(probe: NpuProbe) -> None:
    """Run softmaxes from one channel deep to the deepest that the share holds."""
    _check_results(probe, Opcode.SOFTMAX)


@case("COMP-010")
def max_pools(probe: NpuProbe) -> None:
    """Pool by the largest, with many channel counts and windows that hang over each edge."""
    _check_results(probe, Opcode.MAX_POOL_2D)


@case("COMP-011")
def additions(probe: NpuProbe) -> None:
    """Add with the addend broadcast along each set of axes, and many sizes and zero points."""
    _check_results(probe, Opcode.ADD)


@case("COMP-012")
def means(probe: NpuProbe) -> None:
    """Take means of 1 to 300 terms, with many sizes, zero points and limits."""
    _check_results(probe, Opcode.MEAN)


@case("COMP-013")
def paddings(probe: NpuProbe) -> None:
    """Pad before and after each axis, by nothing, by a little and by more than 256."""
    _check_results(probe, Opcode.PAD)


@case("COMP-014")
def concatenations(probe: NpuProbe) -> None:
    """Join rows with the seam on, before and after the edge of a group of channels."""
    _check_results(probe, Opcode.CONCATENATION)


@case("COMP-015")
def reshapes(probe: NpuProbe) -> None:
    """Reshape from one channel to more than 256 groups of them."""
    _check_results(probe, Opcode.RESHAPE)


@case("COMP-016")
def relus(probe: NpuProbe) -> None:
    """Run ReLUs with many sizes, zero points and limits."""
    _check_results(probe, Opcode.RELU)


@case("COMP-020")
def multiplications(probe: NpuProbe) -> None:
    """Multiply with the second factor broadcast along each set of axes, and many zero points."""
    _check_results(probe, Opcode.MUL)


@case("COMP-021")
def prelus(probe: NpuProbe) -> None:
    """Run PReLUs with the slopes broadcast along each set of axes, and many zero points."""
    _check_results(probe, Opcode.PRELU)


@case("COMP-022")
def lookups(probe: NpuProbe) -> None:
    """Look up random bytes in random tables, with many sizes."""
    _check_results(probe, Opcode.LOOKUP)


@case("COMP-017")
def int16_layers(probe: NpuProbe) -> None:
    """Run each operation at INT16 in all its shapes, and at INT16_BIAS32 in an ordinary one."""
    space = _roomy_workspace(probe)
    for operation in offered_operations(probe).values():
        if Precision.INT16 in operation.precisions:
            _run_shapes(space, operation, Precision.INT16, operation.shapes)
            _run_shapes(space, operation, Precision.INT16_BIAS32, {})


@case("COMP-017")
def int16_scales_at_their_edges(probe: NpuProbe) -> None:
    """With only COMPUTE and INT16 granted, scale both ways with extreme biases and shifts."""
    probe.play(Boot(features=Feature.COMPUTE | Feature.INT16))
    _check_edge_scales(probe, Precision.INT16, Precision.INT16_BIAS32)
