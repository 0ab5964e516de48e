"""Which source lines and functions ran, as LCOV."""

import functools
import os
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import field
from itertools import accumulate
from pathlib import Path

from ringcheck.machine.debug_records import printable
from ringcheck.machine.image import Image
from ringcheck_protocol.frozen import frozen


@frozen
class FileCoverage:
    lines: dict[int, bool] = field(default_factory=dict)
    """Whether any of a line's instructions ran, or the function that it begins."""
    functions: dict[str, tuple[int, bool]] = field(default_factory=dict)
    """By name: the first line, and whether any copy ran, inlined ones included."""


def measure(image: Image, executed: Iterable[tuple[int, int]]) -> dict[str, FileCoverage]:
    """By absolute path. Sources that are not on this machine are left out, unless all are."""
    runs = sorted(executed)
    starts = [start for start, _ in runs]
    reaches = list(accumulate((end for _, end in runs), max))

    def has_run(start: int, end: int) -> bool:
        runs_before = bisect_right(starts, end - 1)
        return runs_before > 0 and reaches[runs_before - 1] > start

    resolve = functools.cache(functools.partial(_source_path, _source_roots(image)))
    files: dict[str, FileCoverage] = defaultdict(FileCoverage)
    for span in image.debug_info.each_line_range():
        lines = files[resolve(span.file)].lines
        lines[span.line] = lines.get(span.line, False) or has_run(span.start, span.end)
    for function in image.debug_info.functions:
        if function.file and function.line > 0 and resolve(function.file) in files:
            file = files[resolve(function.file)]
            line, ran = file.functions.get(function.name, (function.line, False))
            ran = ran or any(has_run(*each) for each in function.ranges)
            file.functions[function.name] = line, ran
            # A first line often has no instruction, and lcov 2 refuses a function without one.
            file.lines[line] = file.lines.get(line, False) or ran
    # genhtml stops at a missing file, such as one of the compiler's own library.
    return {path: file for path, file in files.items() if os.path.isfile(path)} or dict(files)


def lcov(files: Mapping[str, FileCoverage]) -> bytes:
    """Each count is 1 or 0: the emulator notes that code ran, not how often."""
    rows = ["TN:"]
    for path, file in sorted(files.items()):
        functions = _lcov_functions(file)
        rows.append(f"SF:{printable(path)}")
        rows += [f"FN:{line},{name}" for line, name, _ in functions]
        rows += [f"FNDA:{int(has_run)},{name}" for _, name, has_run in functions]
        rows += [f"FNF:{len(functions)}", f"FNH:{sum(has_run for _, _, has_run in functions)}"]
        rows += [f"DA:{line},{int(has_run)}" for line, has_run in sorted(file.lines.items())]
        rows += [f"LF:{len(file.lines)}", f"LH:{sum(file.lines.values())}", "end_of_record"]
    return "\n".join([*rows, ""]).encode()


def _lcov_functions(file: FileCoverage) -> list[tuple[int, str, bool]]:
    """lcov 2 takes a function to reach to the next, and refuses a line that ran in one that did
    not. Such a line is other code, as from `#line` or an inlined copy that the compiler did not
    record, so it gets an entry of its own.
    """
    functions = [
        (line, name.replace(",", ";"), has_run)  # A comma would end the field.
        for name, (line, has_run) in file.functions.items()
    ]
    starts = {line: has_run for line, _, has_run in sorted(functions, key=lambda each: each[2])}
    may_run = True
    for line, has_run in sorted(file.lines.items()):
        may_run = starts.get(line, may_run)
        if has_run and not may_run:
            functions.append((line, f"(code at line {line})", True))
            may_run = True
    return sorted(functions)


def source_path(image: Image, recorded: str) -> str:
    """The absolute path of a source that the image names."""
    return _source_path(_source_roots(image), recorded)


def _source_roots(image: Image) -> list[Path]:
    """Where to look for a source that the image gives no absolute path for."""
    if image.loads:
        return [root for part in image.parts for root in _source_roots(part)]
    if image.source_folder is not None:
        return [image.source_folder]
    folder = Path(os.path.abspath(image.name)).parent
    return [folder, *folder.parents, Path()]


def _source_path(roots: list[Path], recorded: str) -> str:
    candidates = [os.path.abspath(root / recorded) for root in roots]
    return next(filter(os.path.isfile, candidates), candidates[0])
