"""The ring protocol as a target of the fuzzer."""

from __future__ import annotations

from collections.abc import Callable

from ringcheck.fuzz.ring.generator import RingGenerator
from ringcheck.fuzz.ring.triage_guide import RingTriageGuide
from ringcheck.fuzz.ring.world import World
from ringcheck.fuzz.target import Rig
from ringcheck.machine.image import Image
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import Platform
from ringcheck.scenario import Origin
from ringcheck.verify.bench import Bench
from ringcheck.verify.ring_target import RING_TARGET, RingSession, bench_session


class RingFuzzTarget:
    scenario_target = RING_TARGET
    triage_guide = RingTriageGuide()

    def __init__(
        self, image: Image, platform: Platform, observe: Callable[[Machine], None] | None = None
    ) -> None:
        self._observe = observe
        self.origin = Origin(image.sha256, platform.name)
        self._image = image
        self._platform = platform

    def with_image(self, image: Image) -> RingFuzzTarget:
        return RingFuzzTarget(image, self._platform)

    def new_rig(self, seed: int) -> Rig:
        bench = Bench(self._image, self._platform)
        if self._observe is not None:
            self._observe(bench.machine)
        session, monitors = bench_session(bench, seed), bench.monitors
        assert monitors is not None
        return Rig(bench.machine, session, lambda: monitors.states, lambda: session.command_count)

    def generator(self, booted: Rig) -> RingGenerator:
        assert isinstance(booted.session, RingSession)
        return RingGenerator(World(booted.session), self._platform)
