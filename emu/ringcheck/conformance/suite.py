"""A target's requirements, each with its cases."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial
from random import Random

from ringcheck.checks.requirements import Owner, Requirement
from ringcheck.conformance.case import Case
from ringcheck.conformance.probe import Probe
from ringcheck.scenario import Fault
from ringcheck.target.commands.rules import RING_RULES
from ringcheck.target.commands.target import RingTarget
from ringcheck.target.declaration import declaration_of
from ringcheck.target.general_monitors import GENERAL_RULES
from ringcheck.target.hooks import call_hook
from ringcheck.target.interface import Target
from ringcheck.target.messages.steps import ProbeProgress, Send
from ringcheck.tomlfile import quote, suggestion
from ringcheck_protocol.errors import InputError

MIN_GROUPS, MAX_GROUPS = 40, 400

_SEEN_BY_HOST = ("BOOT", "ONE-RESULT", "RESULTS", "HANDLE", "REFUSAL", "FALSE-ALARM", "PROGRESS")
"""The general rules that can be tested on a board."""
_GENERATED_STIMULUS = "Play seeded steps from the fuzzer's generator, then check progress."
_GENERAL_STIMULUS = "Send a valid message of each kind, then check progress."


class Suite:
    def __init__(self, target: type[Target]) -> None:
        self._boot_id = target.boot_requirement
        listed = call_hook(target, "protocol_requirements")
        self.requirements: dict[str, Requirement] = {each.id: each for each in listed}
        self.cases: dict[str, list[Case]] = {
            id_: [] for id_, each in self.requirements.items() if each.owner is Owner.DEVICE
        }
        """For every requirement of the device, in order, even one that has none."""
        stimulus, play = _GENERAL_STIMULUS, _send_each
        if issubclass(target, RingTarget):
            stimulus, play = _GENERATED_STIMULUS, _generate
        general = (
            Case(
                rule.id,
                "general",
                stimulus,
                None,
                rule.id not in _SEEN_BY_HOST,
                partial(play, rule.id),
            )
            for rule in (*GENERAL_RULES, *RING_RULES)
            if self.requirements.get(rule.id) is rule and target.messages
        )
        for case in (*general, *call_hook(target, "conformance_cases")):
            if case.requirement_id not in self.cases:
                raise InputError(
                    f"{declaration_of(target).place}: case {case.name}: the device has no"
                    f" requirement {quote(case.requirement_id)}",
                    suggestion(case.requirement_id, self.cases),
                )
            self.cases[case.requirement_id].append(case)

    def select(self, patterns: Sequence[str]) -> list[str]:
        """The IDs that match an ID, an area such as EPOCH, or a wildcard pattern."""
        chosen: set[str] = set()
        for given in (part.strip() for pattern in patterns for part in pattern.split(",")):
            pattern = given.upper()
            matches = {
                id_
                for id_ in self.cases
                if fnmatchcase(id_.upper(), pattern) or id_.upper().startswith(f"{pattern}-")
            }
            if not matches and pattern in self.requirements:
                raise InputError(f"--only: {pattern} is a duty of the host, not of the device")
            if not matches and pattern != self._boot_id.upper():  # Every run checks that.
                cause = f"no requirement is {quote(given)}"
                raise InputError(f"--only: {cause}", suggestion(pattern, self.cases))
            chosen |= matches
        return [id_ for id_ in self.cases if id_ in chosen or not patterns]


def _send_each(rule_id: str, probe: Probe) -> None:
    """The general monitors do the checking, so it is no pass if this rule's had nothing to do."""
    for name, fields in declaration_of(probe.session.chip.setup.target).valid_messages.items():
        probe.play(Send(name, fields))
    _conclude(rule_id, probe)


def _generate(rule_id: str, probe: Probe) -> None:
    """It goes on until the rule has had something to check."""
    random, generator = Random(rule_id), call_hook(probe.session.target, "case_generator")
    for count in range(MAX_GROUPS):
        for step in call_hook(generator, "generate", random):
            # A fault would excuse what FALSE-ALARM and PROGRESS look for.
            if not isinstance(step, Fault):
                probe.play(step)
        if count >= MIN_GROUPS and _idle_reason(rule_id, probe) is None:
            break
    _conclude(rule_id, probe)


def _conclude(rule_id: str, probe: Probe) -> None:
    probe.play(ProbeProgress())
    if (reason := _idle_reason(rule_id, probe)) is not None:
        probe.skip(reason)


def _idle_reason(rule_id: str, probe: Probe) -> str | None:
    for gap in probe.session.unchecked():
        name, _, reason = gap.partition(": ")
        if name.upper() == rule_id:
            return str(reason)
    return None
