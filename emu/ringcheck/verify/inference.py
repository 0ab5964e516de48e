"""One inference on a bench, with failures reported as those of a scenario are."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray

from ringcheck.host.program import Program
from ringcheck.host.runtime import Inference, Session
from ringcheck.host.submission import DEFAULT_TIMEOUT_CYCLES
from ringcheck.scenario import Player, Step
from ringcheck.verify.bench import Bench
from ringcheck.verify.ring_target import RING_TARGET, RingOutcome, RingSession, bench_session


@dataclass(frozen=True)
class _Infer(Step):
    program: Program
    inputs: Sequence[NDArray[Any]]
    results: list[Inference] = field(default_factory=list)

    @property
    def own_cycles(self) -> int:
        return DEFAULT_TIMEOUT_CYCLES

    def play(self, session: RingSession) -> None:
        self.results.append(Session(session.device, self.program).run(*self.inputs))


def run_inference(
    bench: Bench, program: Program, inputs: Sequence[NDArray[Any]], source: str
) -> tuple[RingOutcome, Inference | None]:
    """There is an inference only if the outcome has no failure."""
    session, step = bench_session(bench), _Infer(program, inputs)
    player = Player(RING_TARGET, session, source)
    player.play([step])
    outcome = RingOutcome(
        **vars(player.finish()),
        epoch=session.raw.epoch,
        completions=session.completions,
        log=tuple(session.raw.log()),
        data_sha256=session.data_sha256,
    )
    return outcome, None if outcome.failure else step.results[0]
