"""Checks that a network's stages fit together, so that the runtime can trust them."""

from ringcheck.convert.artifact.records import Damaged
from ringcheck.convert.model import HOST_TYPES, NUMBER_TYPES
from ringcheck.convert.network import DYNAMIC_SHAPE, Network, form_of, name_of, size_bytes_of
from ringcheck.convert.program import Program, TensorSpec
from ringcheck.convert.reader import MAX_RANK

MAX_TENSOR_BYTES = 256 << 20


def check_network(network: Network) -> None:
    if not network.stages or not network.outputs:
        raise Damaged("has no operators or no outputs")
    check_stages(network)


def check_stages(network: Network) -> None:
    """Enough for one partition, which has no outputs if nothing reads its results."""
    known = {spec.index: _checked_form(spec) for spec in network.inputs}
    if len(known) < len(network.inputs):
        raise Damaged("lists a tensor twice among its inputs")

    def require_known(specs: tuple[TensorSpec, ...], reader: str) -> None:
        for spec in specs:
            if known.get(spec.index) != _checked_form(spec):
                raise Damaged(f"{reader}: nothing computes tensor {spec.index}, {form_of(spec)}")

    for stage in network.stages:
        place = "its constant outputs"
        if stage.layers:
            place = f"operator {stage.layers[0].operator_index} ({stage.layers[0].operator_name})"
        elif isinstance(stage, Program):
            raise Damaged("has a partition with no operators")
        require_known(stage.inputs, place)
        written = stage.outputs
        if isinstance(stage, Program):
            _check_arena(stage, place)
            written += tuple(each.output for each in stage.layers if each.output.offset is not None)
        else:
            written += stage.state
        for spec in written:
            if known.setdefault(spec.index, _checked_form(spec)) != form_of(spec):
                raise Damaged(f"{place}: tensor {spec.index} has two shapes or types")
    require_known(network.outputs, "its outputs")


def _check_arena(program: Program, place: str) -> None:
    if program.tensor_bytes < 0 or not 0 <= program.arena_bytes <= MAX_TENSOR_BYTES:
        raise Damaged(f"{place}: needs an impossible amount of memory")
    kept = (layer.output for layer in program.layers if layer.output.offset is not None)
    for spec in (*program.inputs, *program.outputs, *kept):
        _checked_form(spec)
        if spec.dtype not in NUMBER_TYPES or min(spec.shape, default=1) < 1:
            raise Damaged(f"{place}: tensor {spec.index} is {form_of(spec)}, which no NPU holds")
        if spec.offset is None or not 0 <= spec.offset <= program.arena_bytes - size_bytes_of(spec):
            raise Damaged(f"{place}: tensor {spec.index} lies outside the arena")


def _checked_form(spec: TensorSpec) -> str:
    name = name_of(spec)
    if spec.dtype not in HOST_TYPES:
        raise Damaged(f"{name} is of type {spec.dtype}, which a host cannot pass")
    if spec.shape == DYNAMIC_SHAPE and spec.index >= 0:
        return form_of(spec)
    if len(spec.shape) > MAX_RANK or min(spec.shape, default=0) < 0:
        raise Damaged(f"{name} has an impossible shape")
    if size_bytes_of(spec) > MAX_TENSOR_BYTES:
        raise Damaged(f"{name} passes the limit of {MAX_TENSOR_BYTES:,} bytes")
    return form_of(spec)
