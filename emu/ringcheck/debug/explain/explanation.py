"""Explaining a failure: thoroughly for `explain`, and briefly for the commands that report one."""

from __future__ import annotations

from ringcheck.debug.explain.evidence import gather
from ringcheck.debug.explain.ranking import rank
from ringcheck.debug.explain.suspects import NO_SYMBOLS, Suspect
from ringcheck.debug.explain.trials import MAX_TRACED_INSTRUCTIONS, Effort, Trials
from ringcheck.fuzz.replaying import suited
from ringcheck.scenario import Failure, Scenario
from ringcheck.target.bench import Setup
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

THOROUGH = Effort(80, 16, 240, 80, instructions=12_000_000, max_seconds=16.0)
BRIEF = Effort(6, 0, 8, 3, instructions=600_000, max_seconds=5.0)
SUSPECTS, BRIEF_SUSPECTS = 10, 3
MAX_BRIEF_SEARCHES = 20
MAX_BRIEF_INSTRUCTIONS = 5_000_000


@frozen
class Explanation:
    suspects: tuple[Suspect, ...] = ()
    """The best first, and one for each function."""
    failing_runs: int = 0
    passing_runs: int = 0
    interventions: int = 0
    cures: int = 0
    notes: tuple[str, ...] = ()
    """What made it weaker than it could be."""


def explain_failure(
    setup: Setup, scenario: Scenario, failure: Failure, effort: Effort, count: int
) -> Explanation:
    """The scenario fails so on this setup, which has no board, simulator or host folder."""
    trials = Trials(setup, scenario, failure, effort)
    evidence, info = gather(trials, effort), setup.image.debug_info
    suspects = tuple(rank(evidence, failure, info, count))
    if not suspects:
        return Explanation(notes=("no instruction of the firmware could be tied to the failure",))
    notes = []
    if not any(each.function for each in suspects):
        notes.append(NO_SYMBOLS)
    elif not any(each.file for each in suspects):
        notes.append("the image has no line information: build it with -g")
    if not evidence.passing:
        notes.append("no variant of the scenario passed, so the order is less sure")
    if trials.untraced_instructions:
        notes.append(f"only the last {MAX_TRACED_INSTRUCTIONS:,} instructions were examined")
    if trials.was_hurried:
        notes.append("time ran short, so fewer runs were made, and the order may not repeat")
    counts = (1 + len(evidence.failing), evidence.passing_count, evidence.interventions)
    return Explanation(suspects, *counts, len(evidence.cures), tuple(notes))


class BriefSearch:
    """For one command, however many failures it reports."""

    def __init__(self) -> None:
        self._searches = 0

    def suspects(
        self, setup: Setup, scenario: Scenario, failure: Failure | None
    ) -> tuple[Suspect, ...]:
        """With a host folder there are none, since a changed run could damage its files."""
        if failure is None or setup.host_folder is not None:
            return ()
        is_long = (failure.instructions or 0) > MAX_BRIEF_INSTRUCTIONS
        if is_long or self._searches == MAX_BRIEF_SEARCHES:
            return ()
        self._searches += 1
        try:
            scenario = suited(setup, scenario)
            return explain_failure(setup, scenario, failure, BRIEF, BRIEF_SUSPECTS).suspects
        except InputError:  # A replay needs no snapshot or model, so must not fail for want of one.
            return ()
