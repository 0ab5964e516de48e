"""The firmware's source, file by file, with the lines that ran and those that did not."""

import os
import re
from collections.abc import Mapping

from markupsafe import Markup

from ringcheck.debug.coverage import FileCoverage
from ringcheck.debug.html.markup import Content, element
from ringcheck.files import read_file
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.text import decode_text

MAX_FILES = 2000
MAX_FILE_BYTES = 2 << 20
MAX_TOTAL_BYTES = 8 << 20
MAX_TOTAL_LINES = 100_000
MAX_NAMED_FUNCTIONS = 50


def covered_source(files: Mapping[str, FileCoverage]) -> Content:
    """`files` are by absolute path, and there is at least one."""
    root = os.path.commonpath([os.path.dirname(path) for path in files])
    room_bytes, room_lines = MAX_TOTAL_BYTES, MAX_TOTAL_LINES
    notes = [f"The files are in {root}. Those with the most missed lines come first."]
    if not any(map(os.path.isfile, files)):
        notes.append("The sources are not on this machine, so only their line numbers are shown.")
    if len(files) > MAX_FILES:
        notes.append(f"These are the first {MAX_FILES:,} of {len(files):,} files.")
    entries = []
    for path, file in sorted(files.items(), key=_most_missed_first)[:MAX_FILES]:
        try:
            data = read_file(path, MAX_FILE_BYTES)
        except InputError as error:
            shown = _numbers_only(file, error.message)
        else:
            lines = re.split(r"\r\n?|\n", decode_text(data).rstrip())
            if len(data) > room_bytes or len(lines) > room_lines:
                shown = _numbers_only(file, "The page has no room for this file's text")
            elif max(file.lines) > len(lines):
                shown = _numbers_only(file, "The file has changed since the image was built")
            else:
                room_bytes, room_lines = room_bytes - len(data), room_lines - len(lines)
                shown = _listing(lines, file)
        summary = _summary(os.path.relpath(path, root), file)
        entries.append(element("details", summary, _idle_functions(file), shown, class_="file"))
    return element("p", " ".join(notes), class_="muted"), entries


def _most_missed_first(entry: tuple[str, FileCoverage]) -> tuple[int, str]:
    path, file = entry
    return sum(file.lines.values()) - len(file.lines), path


def _summary(name: str, file: FileCoverage) -> Markup:
    run, total = sum(file.lines.values()), len(file.lines)
    return element(
        "summary",
        element("code", name),
        element("span", element("span", style=f"width: {100 * run / total:.1f}%"), class_="bar"),
        element("span", f"{100 * run // total}%", class_="number"),
        element("span", f"{run:,} of {total:,}", class_="number muted"),
    )


def _idle_functions(file: FileCoverage) -> Markup | None:
    names = [name for name, (_, has_run) in file.functions.items() if not has_run]
    shown = names[:MAX_NAMED_FUNCTIONS] + ["..."] * (len(names) > MAX_NAMED_FUNCTIONS)
    return element("p", "Never entered: ", element("code", ", ".join(shown))) if names else None


def _listing(lines: list[str], file: FileCoverage) -> Markup:
    marks = {True: "ran", False: "missed", None: None}
    rows = (
        element("li", line.expandtabs(4), class_=marks[file.lines.get(number)])
        for number, line in enumerate(lines, 1)
    )
    return element("ol", rows, class_="source")


def _numbers_only(file: FileCoverage, reason: str) -> Markup:
    missed = [str(line) for line, has_run in sorted(file.lines.items()) if not has_run]
    shown = ", ".join(missed[:200] + ["..."] * (len(missed) > 200)) or "none"
    return element("p", f"{reason}. Lines that did not run: {shown}", class_="muted")
