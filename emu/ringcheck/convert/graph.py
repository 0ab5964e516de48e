"""Checks that a model's operators form a graph that can run, on whichever processor."""

from ringcheck.convert.model import Model
from ringcheck.convert.operands import TensorUse
from ringcheck.convert.operators import LOWERINGS
from ringcheck_protocol.errors import InputError


def check_graph(model: Model) -> None:
    """Every shape must be fixed, and each tensor get its value once, before it is used."""
    if not model.operators:
        raise InputError(f"{model.source}: has no operators")
    computed = set(model.inputs)
    if len(computed) < len(model.inputs):
        raise InputError(f"{model.source}: lists a tensor twice among its inputs")
    for position, operator in enumerate(model.operators):
        place = model.place(position)
        if not operator.outputs and operator.name in LOWERINGS:
            raise InputError(f"{place}: has 0 outputs; expected 1")
        for index in operator.inputs:
            if index is None:
                continue
            use = TensorUse(model, index, place, "input")
            use.check_fixed_shape()
            if index not in computed and not _is_stored(model, index):
                raise InputError(f"{place}: reads tensor {index} before it has a value")
            if index in computed and use.tensor.data is not None:
                raise use.malformed("is a constant, and an input of the model too")
        for index in operator.outputs:
            TensorUse(model, index, place, "output").check_fixed_shape()
            if index in computed or model.tensors[index].data is not None:
                raise InputError(f"{place}: writes tensor {index}, which has a value")
            computed.add(index)
    for position, index in enumerate(model.inputs):
        TensorUse(model, index, model.source, f"input {position}").check_fixed_shape()
    if not model.outputs:
        raise InputError(f"{model.source}: has no outputs")
    for position, index in enumerate(model.outputs):
        if index not in computed:
            raise InputError(f"{model.source}: nothing computes output {position} (tensor {index})")


def _is_stored(model: Model, index: int) -> bool:
    tensor = model.tensors[index]
    return tensor.data is not None or tensor.storage is not None or not tensor.elements
