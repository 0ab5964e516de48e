"""Picks a processor for each stage of a pipeline, and the buffers that neighbours share."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from numpy.typing import NDArray

from ringcheck.convert.network import CpuStage, Network
from ringcheck.targets.npu.engine_kinds import KIND_OF_OPCODE
from ringcheck.targets.npu.pipeline.description import PipelineDescription, PipelineInput
from ringcheck.targets.npu.pipeline.fusing import UNIT_OPERATOR, fuse
from ringcheck.targets.npu.pipeline.postprocessing import Postprocess
from ringcheck.targets.npu.pipeline.preprocessing import Preprocessing, preprocessing
from ringcheck.targets.npu.pipeline.sources import Source
from ringcheck.targets.npu.reference.units import broken_unit_rule
from ringcheck.targets.npu.runtime.notes import OperatorRanOnCpu
from ringcheck.targets.npu.runtime.npu_stages import buffer_sizes
from ringcheck.targets.npu.runtime.session import Inference, Session
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

_HOST_MEMORY = "host memory"
_QUEUE_ROOM_BYTES = 4096
"""Enough for a session's rings, and to align its buffers."""


@frozen
class PipelineStage:
    name: str
    processor: str
    """One of cpu, vision, audio and npu."""
    reason: str | None = None
    """Why work that the chip might have done is on the CPU."""
    operators: tuple[int, ...] = ()
    shares: str | None = None
    """The memory in which the next stage reads its result in place."""
    copies: int = 0
    """1 if its result must be moved between the host and the device."""
    cycles: int | None = None
    """Of the chip. None before a run, and on the CPU."""


@frozen
class PipelineResult:
    inference: Inference
    results: tuple[list[Any], ...]
    """One for each postprocessing step."""
    stages: tuple[PipelineStage, ...]

    @property
    def copies(self) -> int:
        return sum(stage.copies for stage in self.stages)


@frozen
class PipelinePlan:
    network: Network
    """With the unit's command, if it uses one."""
    inputs: Sequence[NDArray[Any]]
    stages: tuple[PipelineStage, ...]
    steps: Sequence[Postprocess]

    def describe(self) -> list[dict[str, Any]]:
        return [asdict(stage) for stage in self.stages]

    def run(self, session: Session) -> PipelineResult:
        raw = session.device.raw

        def note(names: Sequence[str]) -> None:
            for name in names:
                raw.note(OperatorRanOnCpu(raw.transport.now, "host", UNIT_OPERATOR, name))

        note([each.name for each in self.stages if each.reason and not each.operators])
        inference = session.run(*self.inputs)
        results = tuple(step.apply(inference.outputs) for step in self.steps)
        note([step.name for step in self.steps])
        return PipelineResult(inference, results, self.stages)


def with_cycles(result: PipelineResult, by_operator: Mapping[int, int]) -> PipelineResult:
    stages = (
        stage
        if stage.processor == "cpu"
        else replace(stage, cycles=sum(by_operator[index] for index in stage.operators))
        for stage in result.stages
    )
    return replace(result, stages=tuple(stages))


def check_pipeline(
    description: PipelineDescription,
    network: Network,
    inputs: Sequence[PipelineInput],
    names: Sequence[str],
) -> Preprocessing | None:
    """Refuse inputs that no device could run. Gives the work that a picture or a sound needs."""
    description.contract_for(network.inputs, network.contract)
    source = next((each for each in inputs if isinstance(each, Source)), None)
    if source is None:
        network.check_inputs(_arrays(inputs), names)
        return None
    contract = description.require_contract(network, source.origin)
    if len(inputs) != 1:
        raise InputError(f"{network.source}: inputs: expected 1, found {len(inputs)}")
    return preprocessing(contract, network.inputs[0], source, description.crop)


def plan_pipeline(
    network: Network,
    inputs: Sequence[PipelineInput],
    work: Preprocessing | None,
    steps: Sequence[Postprocess],
    features: Feature,
    free_ddr_bytes: int,
) -> PipelinePlan:
    arrays = _arrays(inputs)
    stages = [PipelineStage("source", "cpu"), *_model_stages(network)]
    stages += (PipelineStage(step.name, "cpu") for step in steps)
    if work is not None:
        kind, broken = KIND_OF_OPCODE[work.command.opcode], broken_unit_rule(work.command)
        name, reason = work.command.opcode.name.lower(), work.obstacle or (broken and broken[1])
        if missing := (kind.feature | Feature.COMMAND_BUFFERS) & ~features:
            reason = f"the device does not offer {missing.name}"
        if not reason:
            fused, memory = fuse(network, work.command, work.operands)
            if sum(buffer_sizes(fused)) + _QUEUE_ROOM_BYTES > free_ddr_bytes:
                reason = "DDR has no room for the source beside the model"
        if reason:
            arrays, stage = [work.on_cpu()], PipelineStage(name, "cpu", reason)
        else:
            arrays, network = [*work.operands], fused
            stage = PipelineStage(name, kind.name, None, (UNIT_OPERATOR,), memory)
        stages.insert(1, stage)
    linked = (
        replace(stage, shares=_HOST_MEMORY)
        if stage.processor == following.processor == "cpu"
        else replace(stage, copies=int(stage.shares is None))
        for stage, following in itertools.pairwise([*stages, PipelineStage("caller", "cpu")])
    )
    return PipelinePlan(network, arrays, tuple(linked), steps)


def input_shapes(inputs: Sequence[PipelineInput]) -> list[tuple[int, ...]]:
    """For the model's open axes. A picture or a sound leaves them as they are stored."""
    return [each.shape for each in _arrays(inputs)]


def _arrays(inputs: Sequence[PipelineInput]) -> list[NDArray[Any]]:
    return [each for each in inputs if not isinstance(each, Source)]


def _model_stages(network: Network) -> list[PipelineStage]:
    stages = []
    for number, stage in enumerate(network.stages, 1):
        name = "model" if len(network.stages) == 1 else f"model, part {number}"
        operators = tuple(layer.operator_index for layer in stage.layers)
        if isinstance(stage, CpuStage):
            causes = (f"{x.operator_name}: {y.cause}" for x in stage.layers for y in x.violations)
            stages.append(PipelineStage(name, "cpu", next(causes, None), operators))
        else:
            stages.append(PipelineStage(name, "npu", None, operators))
    return stages
