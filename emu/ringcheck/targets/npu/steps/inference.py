"""One inference as a step, so that it is played and reported as any scenario is."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from ringcheck.convert.artifact.conversion import ProfileChoice
from ringcheck.convert.artifact.loading import load_network
from ringcheck.convert.encryption import MissingKey
from ringcheck.convert.network import Network
from ringcheck.machine.platform import Platform
from ringcheck.scenario import Step
from ringcheck.targets.npu.driver.submission import DEFAULT_TIMEOUT_CYCLES
from ringcheck.targets.npu.runtime.session import Inference, Session
from ringcheck.targets.npu.runtime.tensor_files import read_tensor
from ringcheck.targets.npu.session import RingSession
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.errors import InputError

if TYPE_CHECKING:
    from ringcheck.debug.bundle.manifest import InferWork


@dataclass(frozen=True)
class Infer(Step):
    action = ""
    network: Network
    inputs: Sequence[NDArray[Any]]
    reload: Callable[[Feature], Network]
    """The network for a device with these features, which are not known until it has booted."""
    networks: list[Network] = field(default_factory=list)
    """What it ran, each time that it was played."""
    results: list[Inference] = field(default_factory=list)
    """One for each time that it was played to its end."""

    @property
    def own_cycles(self) -> int:
        return DEFAULT_TIMEOUT_CYCLES

    def play(self, session: RingSession) -> None:
        reporter, features = session.chip.emulated.reporter, session.device.features
        network = self.reload(features) if self.network.features & ~features else self.network
        self.networks.append(network)
        if not network.programs:
            reporter.note_off("all but the boot: no operator runs on the NPU")
        elif network.cpu_operators:
            reporter.note_off(f"operators that LiteRT runs: {network.cpu_operators:,}")
        with Session(session.device, network) as loaded:
            self.results.append(loaded.run(*self.inputs))


def bundled_inference(work: InferWork, folder: Path, platform: Platform) -> Infer:
    choice = ProfileChoice.on_platform(work.profile and folder / work.profile, platform)
    paths = [str(folder / name) for name in work.inputs]
    arrays = list(map(read_tensor, paths))
    model = folder / work.model
    request = work.keeps_layers, work.signature, [each.shape for each in arrays]
    try:
        network = load_network(model, choice, *request)
    except MissingKey:
        raise InputError(
            f"{model}: is encrypted, and a bundle never holds a key",
            "hint: unzip it, and run `ringcheck infer` on its files with --key",
        ) from None
    network.check_inputs(arrays, paths)
    return Infer(network, arrays, lambda has: load_network(model, choice.granting(has), *request))
