"""How a slice tells of the cycles that its jobs lost."""

from collections.abc import Mapping

from ringcheck.debug.timeline.items import Details

STALL_CAUSES = {
    "bank_conflict": "bank conflicts",
    "ddr_traffic": "DDR traffic",
    "throttling": "throttling",
}
"""By field of `Stalls`."""

NOTABLE_SHARE = 0.1
"""Of the jobs' cycles. A cause that takes less is counted, but is not blamed."""


def stall_details(job_cycles: int, lost: Mapping[str, int]) -> dict[str, int | str]:
    details: dict[str, int | str] = {"job_cycles": job_cycles}
    details |= {f"{cause}_cycles": cycles for cause, cycles in lost.items() if cycles}
    if (cause := blamed(job_cycles, lost)) is not None:
        details["slowed_by"] = STALL_CAUSES[cause]
    return details


def stalls_in(details: Details) -> dict[str, int]:
    return {cause: int(details.get(f"{cause}_cycles", 0)) for cause in STALL_CAUSES}


def blamed(job_cycles: int, lost: Mapping[str, int]) -> str | None:
    cause = max(lost, key=lost.__getitem__, default=None)
    is_notable = cause is not None and lost[cause] >= max(NOTABLE_SHARE * job_cycles, 1)
    return cause if is_notable else None
