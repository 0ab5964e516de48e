"""What the timeline calls things."""

FREE_CHANNEL, FREE_CORE, OWN_JOB = "a free DMA channel", "a free core", "its engine job"
"""The names of waits that a run's page can explain."""

LAYER_PHASES = {
    "compute": "computing",
    "transfer": "transfers alone",
    "paging": "code paging",
    "other_work": "other commands' jobs",
    "firmware": "firmware between jobs",
}
"""At each moment a layer is in the first of these that applies."""


def duration(nanoseconds: int) -> str:
    for unit, size in (("s", 10**9), ("ms", 10**6), ("µs", 10**3)):
        if nanoseconds >= size:
            return f"{nanoseconds / size:,.{2 if nanoseconds < 10 * size else 1}f} {unit}"
    return f"{nanoseconds} ns"
