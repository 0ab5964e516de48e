"""One inference as a step, so that it is played and reported as any scenario is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from ringcheck.convert.artifact.conversion import ProfileChoice
from ringcheck.convert.artifact.loading import load_network
from ringcheck.convert.network import Network
from ringcheck.machine.platform import Platform
from ringcheck.scenario import Step
from ringcheck.targets.npu.driver.submission import DEFAULT_TIMEOUT_CYCLES
from ringcheck.targets.npu.runtime.session import Inference, Session
from ringcheck.targets.npu.runtime.tensor_files import read_tensor
from ringcheck.targets.npu.session import RingSession

if TYPE_CHECKING:
    from ringcheck.debug.bundle.manifest import InferWork


@dataclass(frozen=True)
class Infer(Step):
    action = ""
    network: Network
    inputs: Sequence[NDArray[Any]]
    results: list[Inference] = field(default_factory=list)
    """One for each time that it was played to its end."""

    @property
    def own_cycles(self) -> int:
        return DEFAULT_TIMEOUT_CYCLES

    def play(self, session: RingSession) -> None:
        reporter = session.chip.emulated.reporter
        if not self.network.programs:
            reporter.note_off("all but the boot: no operator runs on the NPU")
        elif self.network.cpu_operators:
            reporter.note_off(f"operators that LiteRT runs: {self.network.cpu_operators:,}")
        with Session(session.device, self.network) as loaded:
            self.results.append(loaded.run(*self.inputs))


def bundled_inference(work: InferWork, folder: Path, platform: Platform) -> Infer:
    choice = ProfileChoice.on_platform(work.profile and folder / work.profile, platform)
    paths = [str(folder / name) for name in work.inputs]
    arrays = list(map(read_tensor, paths))
    entry = work.keeps_layers, work.signature, [each.shape for each in arrays]
    network = load_network(folder / work.model, choice, *entry)
    network.check_inputs(arrays, paths)
    return Infer(network, arrays)
