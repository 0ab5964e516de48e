"""A target's requirements, each with its cases."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import partial

from ringcheck.checks.requirements import Owner, Requirement
from ringcheck.conformance.case import Case
from ringcheck.conformance.probe import Probe
from ringcheck.target.declaration import declaration_of
from ringcheck.target.hooks import call_hook
from ringcheck.target.interface import Target
from ringcheck.target.messages.monitors import GENERAL_RULES
from ringcheck.target.messages.steps import ProbeProgress, Send
from ringcheck.tomlfile import quote, suggestion
from ringcheck_protocol.errors import InputError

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
        general = (
            Case(rule.id, "general", _GENERAL_STIMULUS, None, True, partial(_send_each, rule.id))
            for rule in GENERAL_RULES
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
    probe.play(ProbeProgress())
    for gap in probe.session.unchecked():
        name, _, reason = gap.partition(": ")
        if name.upper() == rule_id:
            probe.skip(reason)
