"""Booting on the other chips that a platform lists as its variants."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ringcheck.conformance.runner import ConformanceRun, Grade, RequirementResult
from ringcheck.target.bench import Setup


def with_variants(
    setup: Setup, results: Sequence[RequirementResult]
) -> tuple[list[RequirementResult], dict[str, Setup]]:
    """Try the requirements of the boot's area that have passed again on each variant.

    Returns the results with those failures in them, and the chip of each by its requirement.
    """
    area = setup.target.boot_requirement.split("-")[0]
    by_id = {result.requirement.id: result for result in results}
    passed = [i for i, r in by_id.items() if r.grade is Grade.PASSED and i.split("-")[0] == area]
    chips: dict[str, Setup] = {}
    for variant in setup.variants if passed else ():
        for result in ConformanceRun(variant).results(passed):
            id_, breach = result.requirement.id, result.breach
            if breach is None or (id_ in by_id and by_id[id_].breach is not None):
                continue
            observed = f"{breach.failure.observed}, on platform {variant.platform.name}"
            breach = replace(breach, failure=replace(breach.failure, observed=observed))
            by_id[id_], chips[id_] = replace(result, breach=breach), variant
    return list(by_id.values()), chips
