"""The list of the target's actions, and playing a whole scenario."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ringcheck.files import StrPath
from ringcheck.scenario import (
    GENERIC_STEPS,
    Outcome,
    Player,
    Scenario,
    Target,
    check_scenario,
    load_scenario,
)
from ringcheck.scenario.session import LineListener
from ringcheck.verify.bench import Bench
from ringcheck.verify.device_state import DeviceState
from ringcheck.verify.ring_target import device_steps, object_steps, queue_steps, service_steps
from ringcheck.verify.ring_target.consume_trace import ConsumeTrace
from ringcheck.verify.ring_target.session import RingSession

RING_TARGET = Target(
    "ring",
    (
        *GENERIC_STEPS,
        *device_steps.STEPS,
        *object_steps.STEPS,
        *queue_steps.STEPS,
        *service_steps.STEPS,
        ConsumeTrace,
    ),
    opening=device_steps.Boot(),
)
SAMPLE_PATH = Path(__file__).with_name("sample.toml")


@dataclass(frozen=True)
class RingOutcome(Outcome):
    epoch: int
    """Zero if the device never came up."""
    completions: int
    log: tuple[str, ...]
    """The firmware's own. Its lines may hold any character."""
    data_sha256: str
    """Of every byte that the scenario read back, in order."""
    device: DeviceState | None = None
    """After a failure."""

    @classmethod
    def of(cls, outcome: Outcome, session: RingSession) -> RingOutcome:
        session.drain_trace()
        return cls(
            **vars(outcome),
            epoch=session.raw.epoch,
            completions=session.completions,
            log=tuple(session.raw.log()),
            data_sha256=session.data_sha256,
            device=session.device_state() if outcome.failure else None,
        )


def load_ring_scenario(path: StrPath) -> Scenario:
    return load_scenario(path, RING_TARGET)


def sample_scenario() -> Scenario:
    return load_ring_scenario(SAMPLE_PATH)


def bench_session(bench: Bench, seed: int = 0, on_line: LineListener | None = None) -> RingSession:
    session = RingSession(bench, bench.image_bytes, bench.image.name, bench.machine, seed, on_line)
    session.monitors = bench.monitors
    return session


def run_scenario(
    bench: Bench, scenario: Scenario, on_line: LineListener | None = None
) -> RingOutcome:
    """Boot the bench's device and play. Only bad input raises: a firmware failure is returned."""
    return play_scenario(bench_session(bench, scenario.seed, on_line), scenario)


def play_scenario(session: RingSession, scenario: Scenario) -> RingOutcome:
    """As `run_scenario`, on a new session over any transport."""
    check_scenario(scenario, RING_TARGET, session.machine.platform if session.machine else None)
    player = Player(RING_TARGET, session, scenario.source)
    player.play(scenario.steps)
    image = session.machine and session.machine.image
    doubts = scenario.doubts_on(image.sha256 if image else None)
    return RingOutcome.of(player.finish().doubted(doubts), session)
