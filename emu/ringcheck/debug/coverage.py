"""Which source lines ran, as LCOV."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

from ringcheck.machine.image import Image

LineHits = dict[str, dict[int, bool]]


def line_hits(image: Image, executed: Iterable[tuple[int, int]], source_root: Path) -> LineHits:
    """By file and line: whether any of the line's instructions ran.

    A path that the image gives as relative is taken from `source_root`.
    """
    runs = sorted(executed)
    starts = [start for start, _ in runs]
    reaches = list(accumulate((end for _, end in runs), max))
    hits: LineHits = {}
    for lines in image.line_ranges():
        if lines.line == 0:  # Code that the compiler gives to no line.
            continue
        runs_before = bisect_right(starts, lines.end - 1)
        has_run = runs_before > 0 and reaches[runs_before - 1] > lines.start
        file = hits.setdefault(str(source_root / lines.file), {})
        file[lines.line] = has_run or file.get(lines.line, False)
    return hits


def lcov(hits: LineHits) -> bytes:
    """A line's count is 1 or 0: the emulator notes that code ran, not how often."""
    rows = ["TN:"]
    for file, lines in sorted(hits.items()):
        rows.append("SF:" + "".join(each if each.isprintable() else "?" for each in file))
        rows += [f"DA:{line},{int(has_run)}" for line, has_run in sorted(lines.items())]
        rows += [f"LF:{len(lines)}", f"LH:{sum(lines.values())}", "end_of_record"]
    return "\n".join([*rows, ""]).encode()
