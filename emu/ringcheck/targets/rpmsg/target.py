"""The hooks, which lead to all the rest."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

from ringcheck import Probe, Requirement, Target
from ringcheck.conformance.case import Case
from ringcheck.debug.timeline.items import Area, Kind, Track
from ringcheck.debug.timeline.routing import Tracker, on
from ringcheck.debug.timeline.trace_writer import TraceWriter
from ringcheck.machine.machine import Machine
from ringcheck.scenario import GENERIC_STEPS, Player, Step
from ringcheck.target.chip import Chip
from ringcheck.target.payloads import simpler_payloads
from ringcheck.targets.rpmsg import cases, steps
from ringcheck.targets.rpmsg.driver import MessageMoved
from ringcheck.targets.rpmsg.generator import RpmsgGenerator, SetupCount
from ringcheck.targets.rpmsg.layout import HostLayout
from ringcheck.targets.rpmsg.requirements import REQUIREMENTS, VdevFeature
from ringcheck.targets.rpmsg.session import RpmsgSession
from ringcheck_models.events import HostNotified


class Rpmsg(Target):
    """It needs no subclass, but one may add `payloads` and `check(request, reply)`."""

    name = "rpmsg"
    payloads: Mapping[str, Any] = MappingProxyType({})
    """By endpoint, the layout of what it takes: one of `c_types`, or a construct definition."""
    step_types = (
        *GENERIC_STEPS,
        *(steps.StartRemote, steps.RestartRemote, steps.SendPayload, steps.AwaitRemote),
        *(steps.AwaitRead, steps.HoldBuffers, steps.SetInterrupts, steps.KickRemote),
        *(steps.AgeRings, steps.CorruptNext, steps.ProbeRemote),
    )
    opening_step = steps.StartRemote()
    progress_step_type = steps.ProbeRemote
    boot_requirement = "START-001"
    default_scenario = Path(__file__).with_name("greeting.toml")

    def __init__(self, chip: Chip) -> None:
        super().__init__(chip)
        self._layout, self._setups = HostLayout(chip, self.payloads), SetupCount()

    def open_session(self) -> RpmsgSession:
        self._session = RpmsgSession(self.chip, self._layout, self.check)
        return self._session

    def case_generator(self) -> RpmsgGenerator:
        return RpmsgGenerator(self._session, self._setups)

    @classmethod
    def seed_steps(cls, step: Step) -> Iterable[Step]:
        return (cls.without_expectations(step),)

    @classmethod
    def without_expectations(cls, step: Step) -> Step:
        return replace(step, expect=None) if isinstance(step, steps.SendPayload) else step

    @classmethod
    def simpler_steps(cls, step: Step) -> Iterable[Step]:
        if isinstance(step, steps.SendPayload):
            yield from (replace(step, count=n) for n in (1, step.count // 2, step.count - 1) if n)
            yield from (*simpler_payloads(step), replace(step, batch=False))
        elif isinstance(step, steps.RestartRemote):
            yield from (replace(step, rings_after=None), replace(step, reverse=False))
            yield replace(step, event_index=True)

    @classmethod
    def protocol_requirements(cls) -> Iterable[Requirement]:
        return REQUIREMENTS.values()

    @classmethod
    def conformance_cases(cls) -> Iterable[Case]:
        return cases.CASES

    def conformance_probe(self, player: Player) -> Probe:
        return cases.RpmsgProbe(player)

    def offered_features(self) -> VdevFeature:
        return self._layout.features

    def firmware_log(self) -> Sequence[str]:
        return [*self._layout.remoteproc.trace_lines(), *super().firmware_log()]

    def queue_lines(self) -> Sequence[str]:
        session = getattr(self, "_session", None)
        return [*map(str, (*session.vrings, *session.endpoints.named))] if session else []

    @classmethod
    def timeline_trackers(cls, writer: TraceWriter, machine: Machine) -> Sequence[Tracker]:
        return [VringTracks(writer)]


class VringTracks(Tracker):
    def __init__(self, writer: TraceWriter) -> None:
        self._writer = writer

    @on(MessageMoved)
    def _on_message(self, event: MessageMoved) -> None:
        self._writer.count(Track(Area.HOST, 0, 1, f"{event.vring} vring", "buffers"), event.out)
        if event.endpoint:
            track = Track(Area.HOST, 0, 3, event.endpoint.partition(",")[0])
            kind = Kind.REQUEST if event.vring == "tx" else Kind.COMPLETION
            self._writer.mark(track, kind, f"{event.length_bytes} bytes on {event.vring}")

    @on(HostNotified)
    def _on_notified(self, event: HostNotified) -> None:
        name = f"vring {' and '.join(map(str, event.channels))}"
        self._writer.mark(Track(Area.HOST, 0, 2, "notifications"), Kind.NOTE, name)
