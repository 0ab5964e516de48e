"""Decides where each operator runs, and cuts the model into NPU and CPU partitions."""

import enum
import itertools
from collections.abc import Iterable, Iterator

from ringcheck.convert import unsigned
from ringcheck.convert.graph import check_graph
from ringcheck.convert.model import HOST_TYPES, Model
from ringcheck.convert.operands import OperatorView
from ringcheck.convert.operators import LOWERINGS
from ringcheck.convert.profile import Profile
from ringcheck.convert.rules import broken_limits
from ringcheck.convert.step import Alias, PlanStep
from ringcheck.convert.tiling import smallest_share_bytes
from ringcheck.convert.violation import RuleViolation, Unsupported
from ringcheck_protocol.constants import TENSOR_SHARE_ALIGNMENT, Feature
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

_MAY_USE_HASH_TABLES = ("HASHTABLE", "CALL_ONCE", "IF", "WHILE", "STABLEHLO")


class Processor(enum.StrEnum):
    NPU = "npu"
    CPU = "cpu"


@frozen
class OperatorRoute:
    index: int
    name: str
    processor: Processor
    violations: tuple[RuleViolation, ...] = ()
    """Empty on the NPU."""


@frozen
class Partition:
    """Consecutive operators that run on one processor. Tensors are indices in the model."""

    processor: Processor
    operators: tuple[int, ...]
    inputs: tuple[int, ...]
    """What it reads and does not compute, constants aside."""
    outputs: tuple[int, ...]
    """What it computes for the model's outputs, or for a later partition."""


@frozen
class Route:
    operators: tuple[OperatorRoute, ...]
    """All but the folded ones."""
    partitions: tuple[Partition, ...]
    """In the order in which they run."""


def route(model: Model, profile: Profile) -> Route:
    """Refuses a malformed model, and one that needs the CPU if the profile allows no fallback."""
    check_graph(model)
    first_uses: dict[str, int] = {}
    routes, enclosed = [], _enclosed(model)
    for index, operator in model.live_operators.items():
        is_first = first_uses.setdefault(operator.name, index) == index
        violations = _violations(OperatorView(model, index), profile, is_first)
        if not violations and index in enclosed:
            cause = f"lies between two uses of {enclosed[index]}, which cannot leave LiteRT"
            violations = (RuleViolation("order", cause, "move it before or after them"),)
        if violations and not profile.allow_fallback:
            raise InputError(
                f"{model.place(index)}: {'; '.join(each.cause for each in violations)}",
                *(f"hint: {each.remedy}" for each in violations),
                "fallback to the CPU is off",
            )
        processor = Processor.CPU if violations else Processor.NPU
        routes.append(OperatorRoute(index, operator.name, processor, violations))
    return Route(tuple(routes), tuple(_with_constant_outputs(model, _partitions(model, routes))))


def _enclosed(model: Model) -> dict[int, str]:
    """The operators that a partition may not end before, and what it would have to pass on."""
    spans: dict[str, list[int]] = {}
    for index, operator in model.live_operators.items():
        if model.has_hash_tables and operator.name.startswith(_MAY_USE_HASH_TABLES):
            spans.setdefault("a hash table", []).append(index)
        for at in operator.outputs:
            if model.tensors[at].dtype not in HOST_TYPES and operator.name != "VAR_HANDLE":
                spans[f"tensor {at}"] = [index]
        for read in operator.inputs:
            spans.get(f"tensor {read}", []).append(index)
    return {index: what for what, uses in spans.items() for index in range(uses[0], uses[-1])}


def _with_constant_outputs(model: Model, partitions: Iterable[Partition]) -> list[Partition]:
    """LiteRT hands over the outputs that nothing computes, in a partition of no operators."""
    found = list(partitions)
    known = {*model.inputs, *(tensor for each in found for tensor in each.outputs)}
    constants = tuple(tensor for tensor in dict.fromkeys(model.outputs) if tensor not in known)
    if constants or not found:
        found.append(Partition(Processor.CPU, (), (), constants))
    return found


def _violations(
    operands: OperatorView, profile: Profile, is_first: bool
) -> tuple[RuleViolation, ...]:
    name = operands.operator.name
    remedy = f"replace it with some of {', '.join(profile.operators)}"
    if name not in LOWERINGS:
        return (RuleViolation("operators", "is not supported", remedy),)
    try:
        lowered = unsigned.lower_operator(operands)
    except Unsupported as refusal:
        return (refusal.violation,)
    if name not in profile.operators:
        return (RuleViolation("operators", f"is not in the profile {profile.name}", remedy),)
    found = list(broken_limits(unsigned.as_signed(operands), profile.operators[name], is_first))
    steps = [] if isinstance(lowered, Alias) else [s for s in lowered if isinstance(s, PlanStep)]
    # Any uint8 operator may come to be at the edge of its partition.
    tensors = operands.model.tensors
    ends = (operands.source().index, *operands.operator.outputs[:1])
    steps += [unsigned.to_host(operands.model, at) for at in ends if tensors[at].dtype == "uint8"]
    if profile.lacks_elementwise and any(Feature.ELEMENTWISE in s.feature for s in steps):
        found.append(
            RuleViolation(
                "features",
                "needs the feature ELEMENTWISE, which the firmware lacks",
                "use a firmware that offers it",
            )
        )
    needs = [smallest_share_bytes(step) for step in steps]
    if None in needs:
        found.append(
            RuleViolation(
                "size",
                "has a single output that is more than one command can compute",
                "use a smaller kernel or fewer input channels",
            )
        )
    elif (
        needed := max(filter(None, needs), default=TENSOR_SHARE_ALIGNMENT)
    ) > profile.tensor_bytes:
        found.append(
            RuleViolation(
                "tensor_memory",
                f"needs {needed:,} bytes of tensor TCM for its smallest tile, "
                f"but there are {profile.tensor_bytes:,}",
                f"give it {needed:,} bytes, or fewer inputs to each output",
            )
        )
    return tuple(found)


def _partitions(model: Model, routes: list[OperatorRoute]) -> Iterator[Partition]:
    last_reads = {
        tensor: index for index, each in model.live_operators.items() for tensor in each.inputs
    }
    last_reads |= dict.fromkeys(model.outputs, len(model.operators))
    # The model's own inputs and outputs come first, and in its order.
    input_ranks = {tensor: rank for rank, tensor in enumerate(model.inputs)}
    output_ranks = {tensor: rank for rank, tensor in enumerate(dict.fromkeys(model.outputs))}
    available = set(model.inputs)
    for processor, group in itertools.groupby(routes, lambda each: each.processor):
        indices = tuple(each.index for each in group)
        operators = [model.operators[index] for index in indices]
        read = dict.fromkeys(tensor for each in operators for tensor in each.inputs)
        computed = [tensor for each in operators for tensor in each.outputs]
        inputs = [tensor for tensor in read if tensor is not None and tensor in available]
        outputs = [tensor for tensor in computed if last_reads.get(tensor, 0) > indices[-1]]
        inputs.sort(key=lambda tensor: input_ranks.get(tensor, len(input_ranks)))
        outputs.sort(key=lambda tensor: output_ranks.get(tensor, len(output_ranks)))
        yield Partition(processor, indices, tuple(inputs), tuple(outputs))
        available.update(computed)
