"""Lowers a model, or one partition of it, to a `Program`."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from ringcheck.convert import unsigned
from ringcheck.convert.ddr_layout import DdrLayout, PastLimit, check_constants
from ringcheck.convert.jobs import EngineJob, estimate_ends, place_jobs
from ringcheck.convert.memory_plan import align
from ringcheck.convert.model import Model
from ringcheck.convert.operands import Activation, OperatorView, TensorUse
from ringcheck.convert.packing import ConstantPacker, Packing
from ringcheck.convert.profile import Profile
from ringcheck.convert.program import Layer, Program, TensorSpec
from ringcheck.convert.routing import Partition, Processor, route
from ringcheck.convert.scheduling import Scheduler
from ringcheck.convert.step import Alias, LoweredStep, MoveStep, PlanStep
from ringcheck.convert.timing import CALL_CYCLES
from ringcheck.convert.transfers import copy_bytes
from ringcheck_protocol.commands import Decrypt, Nop
from ringcheck_protocol.constants import MAX_RECORDS, TENSOR_SHARE_ALIGNMENT, Feature
from ringcheck_protocol.errors import InputError


def lower(
    model: Model,
    partition: Partition,
    profile: Profile,
    keep_layers: bool = False,
    packing: Packing | None = None,
) -> Program:
    """Lower one NPU partition of `route(model, profile)`.

    The program's inputs and outputs are the partition's, in order. With `keep_layers`, the output
    of every operator is copied to the arena too, and any after an operator's first join the
    program's outputs.
    """
    assert partition.processor == Processor.NPU
    return _Lowering(model, partition, profile, keep_layers).program(packing)


def lower_model(model: Model, profile: Profile, keep_layers: bool = False) -> Program:
    """Lower a whole model, with its own inputs and outputs, or refuse it if it needs the CPU."""
    whole, *rest = route(model, replace(profile, allow_fallback=False)).partitions
    if rest or not whole.operators:
        raise InputError(f"{model.source}: has an output that no operator computes")
    whole = replace(whole, inputs=model.inputs, outputs=model.outputs)
    return lower(model, whole, profile, keep_layers)


class _Lowering:
    def __init__(
        self, model: Model, partition: Partition, profile: Profile, keep_layers: bool
    ) -> None:
        self._model, self._partition, self._profile = model, partition, profile
        self._ddr = DdrLayout()
        self._owners: dict[int, Activation] = {}
        """For a reshaped tensor, the one whose bytes it is."""
        self._constant_bytes = self._moves = 0
        self._kept = {*partition.inputs, *partition.outputs}
        self._outputs = partition.outputs
        if keep_layers:
            results = [model.operators[index].outputs for index in partition.operators]
            self._kept.update(*results)
            # A layer describes only its operator's first output.
            others = (index for each in results for index in each[1:])
            self._outputs = tuple(dict.fromkeys((*partition.outputs, *others)))
        self._unconverted = set(filter(self._is_unsigned, partition.inputs))
        self._steps = {index: self._steps_of(index) for index in partition.operators}

    def program(self, packing: Packing | None) -> Program:
        partition, ddr = self._partition, self._ddr
        for position, index in enumerate(partition.inputs):
            with _limits_of(f"{self._model.source}: input {position} (tensor {index})"):
                ddr.address(self._activation(index))
        steps = [step for each in self._steps.values() for step in each]
        kept = {self._owner_index(index) for index in self._kept}
        scheduler = Scheduler(steps, kept, ddr, self._profile)
        jobs = self._schedule(scheduler)
        constants = self._pack(jobs, packing) if packing else bytes(ddr.constants)
        records, layers = self._encode(jobs)
        commands, constants = b"".join(records), constants or bytes(1)
        key = packing and packing.key

        features = Feature.COMMAND_BUFFERS | Feature.COMPUTE
        features |= Decrypt.feature if key else Feature(0)
        for job in itertools.chain(*jobs.values()):
            features |= job.command.feature
        for step in steps:
            if isinstance(step, PlanStep):
                features |= step.feature | Feature.INT16 * (step.output.dtype == "int16")
        return Program(
            commands=commands,
            constants=constants,
            tensor_bytes=align(scheduler.share.peak_bytes, TENSOR_SHARE_ALIGNMENT),
            arena_bytes=max(ddr.arena.peak_bytes, 1),
            inputs=tuple(map(self._describe, partition.inputs)),
            outputs=tuple(map(self._describe, self._outputs)),
            layers=tuple(layers),
            features=features,
            lock=key.lock(commands, constants) if key else None,
        )

    def _steps_of(self, index: int) -> list[LoweredStep]:
        """With those that convert the uint8 tensors that the host passes."""
        model, operator = self._model, self._model.operators[index]
        given = sorted(self._unconverted.intersection(operator.inputs))
        self._unconverted.difference_update(given)
        taken = [at for at in operator.outputs if at in self._kept and self._is_unsigned(at)]
        return [
            *(unsigned.from_host(model, at) for at in given),
            *self._lower_operator(index),
            *(self._reading_owners(unsigned.to_host(model, at)) for at in taken),
        ]

    def _lower_operator(self, index: int) -> list[LoweredStep]:
        lowered = unsigned.lower_operator(OperatorView(self._model, index))
        if isinstance(lowered, Alias):
            self._owners[lowered.output.index] = self._owner(lowered.source)
            return []
        # Operators can share weights, so a small file could otherwise unfold to any size here.
        self._moves += sum(len(step.moves) for step in lowered if isinstance(step, MoveStep))
        self._constant_bytes += sum(step.constant_bytes for step in lowered)
        with _limits_of(self._model.place(index)):
            check_constants(self._constant_bytes)
            _check_records(self._moves)
        return [self._reading_owners(step) for step in lowered]

    def _reading_owners(self, step: LoweredStep) -> LoweredStep:
        if isinstance(step, MoveStep):
            return replace(step, source=self._owner(step.source))
        inputs = (replace(each, activation=self._owner(each.activation)) for each in step.inputs)
        return replace(step, inputs=tuple(inputs))

    def _schedule(self, scheduler: Scheduler) -> dict[int, list[EngineJob]]:
        """The jobs of each operator."""
        jobs: dict[int, list[EngineJob]] = {}
        numbers, count = itertools.count(), 0
        for index, steps in self._steps.items():
            with _limits_of(self._model.place(index)):
                jobs[index] = list(self._publish_constant(self._output_of(index)))
                for _ in steps:
                    jobs[index] += scheduler.jobs(next(numbers))
                    _check_records(count + len(jobs[index]))
                count += len(jobs[index])
        return jobs

    def _pack(self, jobs: dict[int, list[EngineJob]], packing: Packing) -> bytes:
        """Changes the jobs, and returns the constants that they then need."""
        packer = ConstantPacker(bytes(self._ddr.constants), packing)
        for index, own in jobs.items():
            with _limits_of(self._model.place(index)):
                own[:] = map(packer.packed, own)
        return bytes(packer.ddr.constants)

    def _publish_constant(self, index: int) -> Iterator[EngineJob]:
        """A reshaped constant that the host will look for in the arena."""
        owner = self._owners.get(index)
        is_wanted = index in self._kept and not self._is_unsigned(index)
        if owner is not None and owner.data is not None and is_wanted:
            source = self._ddr.address(owner)
            yield from copy_bytes(source, self._ddr.arena_address(owner), owner.size_bytes)

    def _encode(self, jobs: dict[int, list[EngineJob]]) -> tuple[list[bytes], list[Layer]]:
        placed = list(place_jobs([job for each in jobs.values() for job in each]))
        ends = estimate_ends(placed, self._profile.compute_cores, self._profile.dma_channels)
        timed = zip(placed, ends, strict=True)
        records: list[bytes] = []
        layers: list[Layer] = []
        counted_cycles, end_cycle = -CALL_CYCLES, 0
        for index, own in jobs.items():
            first_record = len(records)
            for each, cycle in itertools.islice(timed, len(own)):
                records += each.records()
                end_cycle = cycle
            if not placed and not records:
                records.append(Nop().encode())  # A call cannot be empty.
            with _limits_of(self._model.place(index)):
                _check_records(len(records))
            layers.append(
                Layer(
                    operator_index=index,
                    operator_name=self._model.operators[index].name,
                    output=self._describe(self._output_of(index)),
                    first_record=first_record,
                    end_record=len(records),
                    tiles=sum(not job.is_transfer for job in own),
                    bytes_moved=sum(job.bytes_moved for job in own),
                    estimated_cycles=end_cycle - counted_cycles,
                )
            )
            counted_cycles = end_cycle
        return records, layers

    def _describe(self, index: int) -> TensorSpec:
        activation = self._activation(index)
        return TensorSpec(
            name=self._model.tensors[index].name,
            index=index,
            shape=activation.shape,
            dtype=self._model.tensors[index].dtype,
            scale=activation.scale,
            zero_point=activation.zero_point + 128 * self._is_unsigned(index),
            offset=self._ddr.offsets[self._owner_index(index)] if index in self._kept else None,
        )

    def _activation(self, index: int) -> Activation:
        use = TensorUse(self._model, index, self._model.source, "input")
        if use.tensor.data is not None:
            raise use.malformed("is a constant")
        return (
            unsigned.host_form(self._model, index) if self._is_unsigned(index) else use.activation()
        )

    def _is_unsigned(self, index: int) -> bool:
        return self._model.tensors[index].dtype == "uint8"

    def _output_of(self, operator_index: int) -> int:
        return self._model.operators[operator_index].outputs[0]

    def _owner(self, activation: Activation) -> Activation:
        return self._owners.get(activation.index, activation)

    def _owner_index(self, index: int) -> int:
        if self._is_unsigned(index):
            return unsigned.host_index(index)
        return self._owners[index].index if index in self._owners else index


def _check_records(count: int) -> None:
    if count > MAX_RECORDS:
        raise PastLimit(f"passes the limit of {MAX_RECORDS:,} records")


@contextmanager
def _limits_of(place: str) -> Iterator[None]:
    try:
        yield
    except PastLimit as error:
        raise InputError(f"{place}: {error}") from None
