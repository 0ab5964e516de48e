"""Lowers a `Model` to a `Program`."""

from collections.abc import Iterator
from dataclasses import replace

from ringcheck.convert.memory_plan import Slot, StepPlan, align, plan_memory, share_needed
from ringcheck.convert.model import Model
from ringcheck.convert.operands import Activation, Operands, check_activation
from ringcheck.convert.operators import LOWERINGS
from ringcheck.convert.profile import Profile
from ringcheck.convert.routing import Partition
from ringcheck.convert.step import Step
from ringcheck.convert.transfers import copy_bytes
from ringcheck.host.program import ARENA_BINDING, CONSTANTS_BINDING, Layer, Program, TensorSpec
from ringcheck_protocol.commands import Command
from ringcheck_protocol.constants import MAX_RECORDS, TENSOR_HANDLE, Feature
from ringcheck_protocol.errors import InputError

MAX_BUFFER_BYTES = 64 << 20


def lower(
    model: Model, partition: Partition, profile: Profile, keep_layers: bool = False
) -> Program:
    """Lower one NPU partition of `route(model, profile)`.

    The program's inputs and outputs are the partition's, in order. With `keep_layers`, the output
    of every operator is copied to the arena too.
    """
    operators = tuple(model.operators[index] for index in partition.operators)
    part = replace(model, operators=operators, inputs=partition.inputs, outputs=partition.outputs)
    program = lower_model(part, profile, keep_layers)
    layers = zip(program.layers, partition.operators, strict=True)
    return replace(program, layers=tuple(replace(each, operator_index=at) for each, at in layers))


def lower_model(model: Model, profile: Profile, keep_layers: bool = False) -> Program:
    """Lower a whole model, with its own inputs and outputs, or refuse it if it needs the CPU."""
    tensor_bytes = profile.tensor_bytes
    steps = _lower_operators(model, tensor_bytes)
    inputs = [
        check_activation(model, index, f"{model.source}: input {position}")
        for position, index in enumerate(model.inputs)
    ]
    computed = _check_order(model, inputs, steps)
    memory = plan_memory(steps, tensor_bytes)

    arena = _Arena(model)
    for each in inputs:
        arena.reserve(each)
    constants = bytearray()
    records: list[bytes] = []
    ends = []
    for position, (step, plan) in enumerate(zip(steps, memory.steps, strict=True)):
        keep = keep_layers or step.output.index in model.outputs
        for command in _step_commands(step, plan, len(constants), arena, keep):
            if len(records) == MAX_RECORDS:
                raise InputError(
                    f"{model.place(position)}: passes the limit of {MAX_RECORDS:,} records"
                )
            records.append(_encode(command, model.place(position)))
        constants += step.constants
        ends.append(len(records))

    return Program(
        commands=b"".join(records),
        constants=bytes(constants) or bytes(1),
        tensor_bytes=memory.share_bytes,
        arena_bytes=arena.size_bytes,
        inputs=tuple(map(arena.describe, inputs)),
        outputs=tuple(arena.describe(computed[index]) for index in model.outputs),
        layers=tuple(
            Layer(
                position,
                operator.name,
                arena.describe(steps[position].output),
                [0, *ends][position],
                ends[position],
                1,
                0,
                0,
            )
            for position, operator in enumerate(model.operators)
        ),
        features=Feature.COMMAND_BUFFERS | Feature.COMPUTE,
    )


class _Arena:
    """Every tensor has bytes of its own here, so a run leaves its inputs as they were."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self.offsets: dict[int, int] = {}
        self.size_bytes = 0

    def reserve(self, activation: Activation) -> int:
        offset = self.offsets[activation.index] = self.size_bytes
        self.size_bytes += align(activation.size_bytes)
        if self.size_bytes > MAX_BUFFER_BYTES:
            raise InputError(
                f"{self._model.source}: tensor {activation.index} brings the tensors in DDR to "
                f"{self.size_bytes:,} bytes; the limit is {MAX_BUFFER_BYTES:,}"
            )
        return offset

    def store(self, slot: Slot) -> Iterator[Command]:
        activation = slot.activation
        if activation.index not in self.offsets:
            offset = self.reserve(activation)
            yield from copy_bytes(
                TENSOR_HANDLE, slot.offset, ARENA_BINDING, offset, activation.size_bytes
            )

    def load(self, slot: Slot) -> Iterator[Command]:
        offset = self.offsets[slot.activation.index]
        return copy_bytes(
            ARENA_BINDING, offset, TENSOR_HANDLE, slot.offset, slot.activation.size_bytes
        )

    def describe(self, activation: Activation) -> TensorSpec:
        tensor = self._model.tensors[activation.index]
        return TensorSpec(
            name=tensor.name,
            index=activation.index,
            shape=tensor.shape,
            dtype=tensor.dtype,
            scale=activation.scale,
            zero_point=activation.zero_point,
            offset=self.offsets.get(activation.index),
        )


def _lower_operators(model: Model, tensor_bytes: int) -> list[Step]:
    if not model.operators:
        raise InputError(f"{model.source}: has no operators")
    # No change of size or type can mend this, so it is reported first.
    for position, operator in enumerate(model.operators):
        if operator.name not in LOWERINGS:
            raise InputError(
                f"{model.place(position)}: is not supported", f"supported: {', '.join(LOWERINGS)}"
            )
    steps = []
    constant_bytes = 0
    for position, operator in enumerate(model.operators):
        operands = Operands(model, position)
        step = LOWERINGS[operator.name](operands)
        if (needed := share_needed(step)) > tensor_bytes:
            raise operands.refusal(
                f"needs {needed:,} bytes of tensor TCM, but there are {tensor_bytes:,}",
                f"input {sum(each.size_bytes for each in step.inputs):,}, "
                f"output {step.output.size_bytes:,}, constants {len(step.constants):,}",
            )
        constant_bytes += len(step.constants)
        if constant_bytes > MAX_BUFFER_BYTES:
            raise operands.refusal(f"passes the limit of {MAX_BUFFER_BYTES:,} bytes of constants")
        steps.append(step)
    return steps


def _check_order(
    model: Model, inputs: list[Activation], steps: list[Step]
) -> dict[int, Activation]:
    """Each tensor must get its value once, before it is used. Returns those that get one."""
    computed = {each.index: each for each in inputs}
    if len(computed) < len(inputs):
        raise InputError(f"{model.source}: lists a tensor twice among its inputs")
    for position, step in enumerate(steps):
        place = model.place(position)
        for each in step.inputs:
            if each.index not in computed:
                raise InputError(f"{place}: reads tensor {each.index} before it has a value")
        if step.output.index in computed:
            raise InputError(f"{place}: writes tensor {step.output.index}, which has a value")
        computed[step.output.index] = step.output
    if not model.outputs:
        raise InputError(f"{model.source}: has no outputs")
    for position, index in enumerate(model.outputs):
        if index not in computed:
            raise InputError(f"{model.source}: nothing computes output {position} (tensor {index})")
    return computed


def _step_commands(
    step: Step, plan: StepPlan, constants_offset: int, arena: _Arena, keep: bool
) -> Iterator[Command]:
    at = plan.placement
    for slot in plan.spills:
        yield from arena.store(slot)
    for slot in plan.loads:
        yield from arena.load(slot)
    yield from copy_bytes(
        CONSTANTS_BINDING, constants_offset, TENSOR_HANDLE, at.constants, len(step.constants)
    )
    yield from step.commands(at)
    if keep:
        yield from arena.store(Slot(step.output, at.output))


def _encode(command: Command, place: str) -> bytes:
    try:
        return command.encode()
    except InputError as error:
        raise InputError(f"{place}: does not fit the command {error.message}") from None
