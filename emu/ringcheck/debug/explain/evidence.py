"""All that the runs show about one failure, before any of it is weighed."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, field
from itertools import chain, islice

from ringcheck.debug.explain.facts import Fact, facts_of
from ringcheck.debug.explain.interventions import Cure, attempt, candidates
from ringcheck.debug.explain.slicing import MAX_DISTANCE, Lead, follow_back
from ringcheck.debug.explain.trials import Effort, Trials
from ringcheck.debug.explain.variants import Variants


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

    def counts(self) -> dict[Fact, tuple[int, int]]:
        """In how many failing runs each fact held, and in how many passing ones."""
        passing = self.passing + self.unrelated
        failed, passed = (Counter(chain.from_iterable(each)) for each in (self.failing, passing))
        return {
            fact: (1 + len(self.failing) - failed[fact], len(passing) - passed[fact])
            for fact in self.facts
        }

    def correlations(self) -> dict[Fact, float]:
        """Ochiai's measure: 1 for a fact of every failing run and no other."""
        return {
            fact: failed / math.sqrt((1 + len(self.failing)) * (failed + passed))
            for fact, (failed, passed) in self.counts().items()
        }


def gather(trials: Trials, effort: Effort) -> Evidence:
    run = trials.trace_failure()
    if not len(run):
        return Evidence()
    evidence = Evidence(facts_of(run), follow_back(run, trials.failure.observed))
    variants = Variants(trials.runner, trials.steps)
    for steps in islice(variants.near(), effort.variants):
        if not trials.has_budget(1):
            break
        if (played := trials.trace_variant(steps)) is not None:
            has_failed, other = played
            lacking = frozenset(evidence.facts.keys() - facts_of(other).keys())
            (evidence.failing if has_failed else evidence.passing).append(lacking)
            variants.failing += [steps] * has_failed
    for steps in islice(variants.unrelated(), effort.unrelated_cases):
        if not trials.has_budget(1):
            break
        if (played := trials.trace_variant(steps, waits=False)) is not None and not played[0]:
            evidence.unrelated.append(frozenset(evidence.facts.keys() - facts_of(played[1]).keys()))

    promise: dict[int, float] = {}
    for fact, value in evidence.correlations().items():
        index = evidence.facts[fact]
        promise[index] = max(promise.get(index, 0), value)
    for distance, _, index in evidence.leads.values():
        promise[index] = promise.get(index, 0) + 0.5 * (1 - distance / MAX_DISTANCE)
    for index in islice(candidates(run, promise), effort.interventions):
        if not trials.has_budget(2):
            break
        evidence.interventions += 1
        evidence.cures += filter(None, [attempt(trials, run, index)])
    return evidence
