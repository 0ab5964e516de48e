"""One inference as a step, so that it is played and reported as any scenario is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ringcheck.convert.artifact.conversion import ProfileChoice
from ringcheck.convert.artifact.loading import load_network
from ringcheck.convert.encryption import MissingKey
from ringcheck.convert.network import Network
from ringcheck.machine.platform import Platform
from ringcheck.scenario import Step
from ringcheck.targets.npu.driver.submission import DEFAULT_TIMEOUT_CYCLES
from ringcheck.targets.npu.pipeline.description import (
    PipelineInput,
    load_description,
)
from ringcheck.targets.npu.pipeline.planner import (
    PipelinePlan,
    PipelineResult,
    check_pipeline,
    input_shapes,
    plan_pipeline,
)
from ringcheck.targets.npu.pipeline.postprocessing import Postprocess
from ringcheck.targets.npu.pipeline.preprocessing import Preprocessing
from ringcheck.targets.npu.runtime.session import Session
from ringcheck.targets.npu.session import RingSession
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

if TYPE_CHECKING:
    from ringcheck.debug.bundle.manifest import InferWork


@frozen
class Infer(Step):
    action = ""
    network: Network
    inputs: Sequence[PipelineInput]
    work: Preprocessing | None
    steps: Sequence[Postprocess]
    reload: Callable[[Feature], Network]
    """The network for a device with these features, which are not known until it has booted."""
    plans: list[PipelinePlan] = field(default_factory=list)
    """What it ran, each time that it was played."""
    results: list[PipelineResult] = field(default_factory=list)
    """One for each time that it was played to its end."""

    @property
    def own_cycles(self) -> int:
        return DEFAULT_TIMEOUT_CYCLES

    def play(self, session: RingSession) -> None:
        reporter, features = session.chip.emulated.reporter, session.device.features
        network = self.reload(features) if self.network.features & ~features else self.network
        free_bytes = session.device.raw.memory.longest_free_bytes
        plan = plan_pipeline(network, self.inputs, self.work, self.steps, features, free_bytes)
        self.plans.append(plan)
        network = plan.network
        if not network.programs:
            reporter.note_off("all but the boot: no operator runs on the NPU")
        elif network.cpu_operators:
            reporter.note_off(f"operators that LiteRT runs: {network.cpu_operators:,}")
        with Session(session.device, network) as loaded:
            self.results.append(plan.run(loaded))


def bundled_inference(work: InferWork, folder: Path, platform: Platform) -> Infer:
    choice = ProfileChoice.on_platform(work.profile and folder / work.profile, platform)
    paths = [str(folder / name) for name in work.inputs]
    model = folder / work.model
    described = load_description(folder / (work.pipeline or work.model))
    description = replace(described, model=str(model), postprocess=())
    inputs = list(map(description.read_input, paths))
    request = work.keeps_layers, work.signature, input_shapes(inputs)
    try:
        network = load_network(model, choice, *request)
    except MissingKey:
        raise InputError(
            f"{model}: is encrypted, and a bundle never holds a key",
            "hint: unzip it, and run `ringcheck infer` on its files with --key",
        ) from None
    prepared = check_pipeline(description, network, inputs, paths)
    return Infer(
        network,
        inputs,
        prepared,
        (),
        lambda has: load_network(model, choice.granting(has), *request),
    )
