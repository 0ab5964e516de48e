"""Scenarios: host actions and injected faults, as files and as values. It knows no protocol."""

from ringcheck.scenario.model import Origin, Scenario, Scope, Step, StepError, StepSet
from ringcheck.scenario.outcome import Failure, Outcome, Verdict
from ringcheck.scenario.player import Player, check_scenario
from ringcheck.scenario.session import HostSession, Inconclusive, StepFailed
from ringcheck.scenario.signature import Signature
from ringcheck.scenario.steps import GENERIC_STEPS, Fault, MarkStart, Repeat, Run, Say
from ringcheck.scenario.storage import load_scenario, save_scenario
from ringcheck.scenario.triggers import Trigger

__all__ = [
    "GENERIC_STEPS",
    "Failure",
    "Fault",
    "HostSession",
    "Inconclusive",
    "MarkStart",
    "Origin",
    "Outcome",
    "Player",
    "Repeat",
    "Run",
    "Say",
    "Scenario",
    "Scope",
    "Signature",
    "Step",
    "StepError",
    "StepFailed",
    "StepSet",
    "Trigger",
    "Verdict",
    "check_scenario",
    "load_scenario",
    "save_scenario",
]
