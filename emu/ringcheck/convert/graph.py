"""Checks that a model's operators form a graph that can run, on whichever processor."""

from ringcheck.convert.model import Model
from ringcheck.convert.operands import TensorUse
from ringcheck.convert.operators import LOWERINGS
from ringcheck_protocol.errors import InputError


def check_graph(model: Model) -> None:
    """Each tensor must get its value once, before it is used."""
    computed = set(model.inputs)
    if len(computed) < len(model.inputs):
        raise InputError(f"{model.source}: lists a tensor twice among its inputs")
    for position, operator in model.live_operators.items():
        place = model.place(position)
        if not operator.outputs and operator.name in LOWERINGS:
            raise InputError(f"{place}: has 0 outputs; expected 1")
        for index in operator.inputs:
            if index is None:
                continue
            use = TensorUse(model, index, place, "input")
            if index not in computed and not _is_stored(model, index):
                raise InputError(f"{place}: reads tensor {index} before it has a value")
            if index in computed and use.tensor.data is not None:
                raise use.malformed("is a constant, and an input of the model too")
        for index in operator.outputs:
            if index in computed or model.tensors[index].data is not None:
                raise InputError(f"{place}: writes tensor {index}, which has a value")
            computed.add(index)
    for position, index in enumerate(model.inputs):
        if min(model.tensors[index].shape, default=0) < 0:
            raise TensorUse(model, index, model.source, f"input {position}").malformed(
                f"has the shape {list(model.tensors[index].shape)}, with a size below 0",
                "hint: an open size is -1 in the shape signature, and 1 in the shape",
            )
    if not model.outputs:
        raise InputError(f"{model.source}: has no outputs")
    for position, index in enumerate(model.outputs):
        if index not in computed and not _is_stored(model, index):
            raise InputError(f"{model.source}: nothing computes output {position} (tensor {index})")


def _is_stored(model: Model, index: int) -> bool:
    tensor = model.tensors[index]
    return tensor.is_stored or not tensor.elements
