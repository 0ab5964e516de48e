"""One inference on a bench, with failures reported as those of a scenario are."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from numpy.typing import NDArray

from ringcheck.host.network import Network
from ringcheck.host.runtime import Inference, Session
from ringcheck.host.submission import DEFAULT_TIMEOUT_CYCLES
from ringcheck.scenario import Player, Step
from ringcheck.verify.bench import Bench
from ringcheck.verify.ring_target import RING_TARGET, RingOutcome, RingSession, bench_session
from ringcheck_protocol.errors import InputError


@dataclass(frozen=True)
class _Infer(Step):
    network: Network
    inputs: Sequence[NDArray[Any]]
    results: list[Inference | InputError] = field(default_factory=list)

    @property
    def own_cycles(self) -> int:
        return DEFAULT_TIMEOUT_CYCLES

    def play(self, session: RingSession) -> None:
        try:
            with Session(session.device, self.network) as loaded:
                self.results.append(loaded.run(*self.inputs))
        except InputError as error:  # The player would blame a step, of which the user wrote none.
            self.results.append(error)


def run_inference(
    bench: Bench, network: Network, inputs: Sequence[NDArray[Any]]
) -> tuple[RingOutcome, Inference | None]:
    """There is an inference only if the outcome has no failure."""
    session, step = bench_session(bench), _Infer(network, inputs)
    player = Player(RING_TARGET, session, network.source)
    player.play([step])
    outcome = RingOutcome.of(player.finish(), session)
    outcome = replace(outcome, unchecked=(*_beyond_the_npu(network), *outcome.unchecked))
    if outcome.failure:
        return outcome, None
    if isinstance(result := step.results[0], InputError):
        raise result
    return outcome, result


def _beyond_the_npu(network: Network) -> list[str]:
    if not network.programs:
        return ["all but the boot: no operator runs on the NPU"]
    count = network.cpu_operators
    return [f"operators that LiteRT runs: {count:,}"] if count else []
