"""The "ring" scenario target: the ring protocol's actions, and the built-in sample."""

from ringcheck.verify.ring_target.session import RingSession
from ringcheck.verify.ring_target.target import (
    RING_TARGET,
    RingOutcome,
    bench_session,
    load_ring_scenario,
    play_scenario,
    run_scenario,
    sample_scenario,
)

__all__ = [
    "RING_TARGET",
    "RingOutcome",
    "RingSession",
    "bench_session",
    "load_ring_scenario",
    "play_scenario",
    "run_scenario",
    "sample_scenario",
]
