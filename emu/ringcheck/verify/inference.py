"""One inference on a bench, with failures reported as those of a scenario are."""

from collections.abc import Sequence
from dataclasses import dataclass, field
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
    if outcome.failure:
        return outcome, None
    if isinstance(result := step.results[0], InputError):
        raise result
    return outcome, result


def unchecked_parts(bench: Bench, network: Network) -> list[str]:
    """A sentence for each thing that an inference's verdict says nothing about."""
    sentences = []
    if not bench.checks_results:
        sentences.append("The engines' results were not recomputed, so wrong outputs would pass.")
    if not network.programs:
        sentences.append("No operator runs on the NPU, so only the firmware's boot was tested.")
    elif count := network.cpu_operators:
        sentences.append(f"LiteRT runs {count:,} of the operators, and its results are trusted.")
    if bench.monitors is not None and (duties := bench.monitors.broken_duties):
        sentences.append(f"The host broke {', '.join(sorted(duties))}, so some checks were off.")
    return sentences
