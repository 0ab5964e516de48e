"""A user's target, as the fuzzer and the commands that play scenarios need it."""

from __future__ import annotations

from collections.abc import Callable
from random import Random

from ringcheck.fuzz.own.generator import OwnGenerator
from ringcheck.fuzz.own.protocol import OwnProtocol
from ringcheck.fuzz.own.session import OwnSession
from ringcheck.fuzz.target import Rig
from ringcheck.machine.image import Image
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import Platform
from ringcheck.scenario import Origin, Outcome, Player, Scenario, check_scenario
from ringcheck.scenario.session import LineListener
from ringcheck.tomlfile import quote
from ringcheck_protocol.errors import InputError


class OwnFuzzTarget:
    def __init__(
        self,
        protocol: OwnProtocol,
        image: Image,
        platform: Platform,
        observe: Callable[[Machine], None] | None = None,
    ) -> None:
        self.scenario_target = protocol.scenario_target
        if (platform.target or "").lower() not in ("", self.scenario_target.name):
            raise InputError(
                f"{platform.source}: target: is {quote(str(platform.target))}, and"
                f" {protocol.place} is {quote(self.scenario_target.name)}",
                "hint: name the target's chip, with --platform FILE",
            )
        self.origin = Origin(image.sha256, platform.name)
        self._protocol, self._image, self._platform = protocol, image, platform
        self._observe = observe
        drawn = [each.encode(each.draw(Random(0))) for each in protocol.messages.values()]
        self._probe = drawn[0]

    def with_image(self, image: Image) -> OwnFuzzTarget:
        return OwnFuzzTarget(self._protocol, image, self._platform)

    def new_session(self, seed: int, on_line: LineListener | None = None) -> OwnSession:
        self._protocol.as_loaded.restore()
        machine = Machine(self._platform)
        machine.load(self._image)
        if self._observe is not None:
            self._observe(machine)
        return OwnSession(machine, self._protocol, self._probe, seed, on_line)

    def new_rig(self, seed: int) -> Rig:
        session = self.new_session(seed)
        return Rig(session.machine, session, lambda: session.states, lambda: session.command_count)

    def generator(self, booted: Rig) -> OwnGenerator:
        assert isinstance(booted.session, OwnSession)
        allowed = self._protocol.setting(booted.session.target, "faults")
        return OwnGenerator(self._protocol, self._platform, allowed)

    def play(self, session: OwnSession, scenario: Scenario) -> Outcome:
        check_scenario(scenario, self.scenario_target, self._platform)
        player = Player(self.scenario_target, session, scenario.source)
        player.play(scenario.steps)
        return player.finish().doubted(scenario.doubts_on(self._image.sha256))
