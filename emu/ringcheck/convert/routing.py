"""Decides where each operator runs, and cuts the model into NPU and CPU partitions."""

import enum
import itertools
from dataclasses import dataclass

from ringcheck.convert.model import Model
from ringcheck.convert.operands import Operands
from ringcheck.convert.operators import LOWERINGS
from ringcheck.convert.profile import Profile
from ringcheck_protocol.errors import InputError


class Processor(enum.StrEnum):
    NPU = "npu"
    CPU = "cpu"


@dataclass(frozen=True)
class Violation:
    """Why the NPU cannot run an operator."""

    rule: str
    """A stable name, such as "operators" or "channel_multiple": the profile's key, if it has one."""
    cause: str
    remedy: str
    """The change to the model, or to the profile, that would mend it."""


@dataclass(frozen=True)
class OperatorRoute:
    index: int
    name: str
    processor: Processor
    violations: tuple[Violation, ...] = ()
    """Empty on the NPU."""


@dataclass(frozen=True)
class Partition:
    """Consecutive operators that run on one processor. Tensors are indices in the model."""

    processor: Processor
    operators: tuple[int, ...]
    inputs: tuple[int, ...]
    """What it reads and does not compute, constants aside."""
    outputs: tuple[int, ...]
    """What it computes for the model's outputs, or for a later partition."""


@dataclass(frozen=True)
class Route:
    operators: tuple[OperatorRoute, ...]
    partitions: tuple[Partition, ...]
    """In the order in which they run."""


def route(model: Model, profile: Profile) -> Route:
    """Refuses a malformed model, and one that needs the CPU if the profile allows no fallback."""
    routes = []
    for index, operator in enumerate(model.operators):
        violations: tuple[Violation, ...] = ()
        if operator.name in LOWERINGS and operator.name in profile.operators:
            LOWERINGS[operator.name](Operands(model, index))
        else:
            violations = (Violation("operators", "is not supported", "replace it"),)
            if not profile.allow_fallback:
                raise InputError(f"{model.place(index)}: is not supported")
        processor = Processor.CPU if violations else Processor.NPU
        routes.append(OperatorRoute(index, operator.name, processor, violations))
    partitions = tuple(
        _partition(model, processor, tuple(each.index for each in group))
        for processor, group in itertools.groupby(routes, lambda each: each.processor)
    )
    return Route(tuple(routes), partitions)


def _partition(model: Model, processor: Processor, indices: tuple[int, ...]) -> Partition:
    operators = [model.operators[index] for index in indices]
    computed = [tensor for operator in operators for tensor in operator.outputs]
    read = [tensor for operator in operators for tensor in operator.inputs if tensor is not None]
    later = [
        tensor for operator in model.operators[indices[-1] + 1 :] for tensor in operator.inputs
    ]
    inputs = [t for t in (*model.inputs, *read) if t in read and t not in computed]
    outputs = [t for t in (*model.outputs, *later) if t is not None and t in computed]
    return Partition(
        processor,
        indices,
        tuple(t for t in dict.fromkeys(inputs) if model.tensors[t].data is None),
        tuple(dict.fromkeys(outputs)),
    )
