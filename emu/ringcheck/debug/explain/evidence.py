"""All that the runs show about one failure, before any of it is weighed."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import NamedTuple

from ringcheck.debug.explain.executed import ExecutedInstructions
from ringcheck.debug.explain.facts import Fact, facts_of
from ringcheck.debug.explain.interventions import Cure, attempt, candidates
from ringcheck.debug.explain.slicing import MAX_DISTANCE, Lead, follow_back, nearest_initialiser
from ringcheck.debug.explain.trials import Effort, Trials
from ringcheck.debug.explain.variants import Variants


class Oversight(NamedTuple):
    """A store after a reset, next to bytes that kept their old value and were then read."""

    pc: int
    instruction: int
    read: Fact
    address: int


@dataclass
class Evidence:
    facts: dict[Fact, int] = field(default_factory=dict)
    """Those of the failing run, each with the index at which it first held."""
    leads: dict[int, Lead] = field(default_factory=dict)
    failing: list[frozenset[Fact]] = field(default_factory=list)
    """For each variant that fails alike, the facts that it lacks. So too for the next two."""
    passing: list[frozenset[Fact]] = field(default_factory=list)
    unrelated: list[frozenset[Fact]] = field(default_factory=list)
    cures: list[Cure] = field(default_factory=list)
    interventions: int = 0
    oversights: list[Oversight] = field(default_factory=list)
    callers: dict[int, int] = field(default_factory=dict)
    """By index, for instructions in a function that many places call: the call's address."""
    entry_points: list[int] = field(default_factory=list)
    """The addresses that were called, in order."""

    def entry_point(self, pc: int) -> int:
        """What tells one function from another in an image with no symbols."""
        before = bisect_right(self.entry_points, pc)
        return self.entry_points[before - 1] if before else 0

    @property
    def passing_count(self) -> int:
        return len(self.passing) + len(self.unrelated)

    def counts(self) -> dict[Fact, tuple[int, int]]:
        """In how many failing runs each fact held, and in how many passing ones."""
        passing = self.passing + self.unrelated
        failed, passed = (Counter(chain.from_iterable(each)) for each in (self.failing, passing))
        return {
            fact: (1 + len(self.failing) - failed[fact], len(passing) - passed[fact])
            for fact in self.facts
        }

    def correlations(self) -> dict[Fact, float]:
        """1 for a fact of every failing run and no other. It falls with each exception."""
        return {
            fact: (failed / (1 + len(self.failing))) ** 2 / math.sqrt(1 + passed / 4)
            for fact, (failed, passed) in self.counts().items()
        }


def gather(trials: Trials, effort: Effort) -> Evidence:
    run = trials.trace_failure()
    if run is None:
        return Evidence()
    evidence = Evidence(facts_of(run), follow_back(run, trials.failure.observed))
    variants = Variants(trials)
    for steps in islice(variants.near(), effort.variants):
        if not trials.has_budget(1):
            break
        if (played := trials.trace_variant(steps)) is not None:
            has_failed, other = played
            lacking = frozenset(evidence.facts.keys() - facts_of(other).keys())
            (evidence.failing if has_failed else evidence.passing).append(lacking)
            variants.note(steps, has_failed)
    for steps in islice(variants.unrelated(), effort.unrelated_cases):
        if not trials.has_budget(1):
            break
        if (played := trials.trace_variant(steps, waits=False)) is not None and not played[0]:
            evidence.unrelated.append(frozenset(evidence.facts.keys() - facts_of(played[1]).keys()))

    promise: dict[int, float] = {}
    correlations = evidence.correlations()
    best = max(correlations.values(), default=1)
    for fact, value in correlations.items():
        index = evidence.facts[fact]
        promise[index] = max(promise.get(index, 0), value / best)
    for distance, _, index in evidence.leads.values():
        promise[index] = promise.get(index, 0) + 0.5 * (1 - distance / MAX_DISTANCE)
    for number, index in enumerate(islice(candidates(run, promise), effort.interventions)):
        if not trials.has_budget(2):
            break
        evidence.interventions += 1
        cure = attempt(trials, run, index, lasts=False)
        if cure is None and number < effort.lasting_interventions:
            cure = attempt(trials, run, index, lasts=True)
        evidence.cures += filter(None, [cure])
    _add_context(evidence, run)
    return evidence


def _add_context(evidence: Evidence, run: ExecutedInstructions) -> None:
    for fact, index in evidence.facts.items():
        if fact.spans_a_reset and (store := nearest_initialiser(run, index)) is not None:
            address = int(run.addresses[index])
            evidence.oversights.append(Oversight(int(run.pc[store]), store, fact, address))
    others: list[Lead | Cure | Oversight]
    others = [*evidence.leads.values(), *evidence.cures, *evidence.oversights]
    indices = {*evidence.facts.values(), *(each.instruction for each in others)}
    evidence.entry_points = run.entry_points
    evidence.callers = run.helpers_callers(indices)
