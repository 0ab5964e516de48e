"""A score as text, as JSON and as a page, with its survivors by source line."""

from __future__ import annotations

import functools
import os
import re
from collections import Counter
from dataclasses import asdict
from itertools import groupby

from ringcheck.debug.coverage import source_path
from ringcheck.debug.html import markup
from ringcheck.debug.html.covered_source import MAX_FILE_BYTES
from ringcheck.debug.html.markup import Content, element
from ringcheck.debug.html.page import page
from ringcheck.debug.instructions import decode
from ringcheck.debug.tested import Tested
from ringcheck.files import peek
from ringcheck.mutation.changes import Change, InstructionBits
from ringcheck.mutation.scoring import Score, TriedMutant
from ringcheck.target.bench import Setup
from ringcheck.text import counted, table_lines
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.text import decode_text

_MAX_SOURCE_CHARACTERS = 200
_CHANGE_COLUMNS = ("Change", "Mutants", "Caught", "Survived")


@frozen
class Survivor:
    """Its fields are the keys of the JSON."""

    name: str
    change: str
    address: int
    original: str
    mutated: str
    function: str | None
    file: str | None
    line: int | None
    source: str | None
    cases: int
    doubts: tuple[str, ...]

    @property
    def place(self) -> str:
        if self.file is None:
            return self.function or "code with no symbol"
        return f"{self.file}:{self.line}" + (f" in {self.function}" if self.function else "")

    @property
    def row(self) -> tuple[str, ...]:
        reach = f"passed {counted(self.cases, 'cases')}" if self.cases else "no case reaches it"
        instructions = f"{self.original} -> {self.mutated}"
        return (
            f"{self.address:#010x}",
            self.change,
            instructions,
            "; ".join((reach, *self.doubts[:1])),
        )


class ScoreReport:
    def __init__(self, setup: Setup, score: Score, status: str) -> None:
        self._setup, self._score, self._status = setup, score, status
        unchecked = list(score.unchecked)
        if not setup.image.debug_info.has_lines:
            unchecked.append("source lines: the image has none; compile it with -g")
        self._tested = Tested(setup.image, unchecked)
        self._lines_of = functools.cache(self._read_source)
        self._survivors = sorted(
            map(self._describe, score.survivors),
            key=lambda each: (each.file or "", each.line or 0, each.place, each.address, each.name),
        )

    def lines(self) -> list[str]:
        lines = []
        for place, source, survivors in self._by_line():
            lines += [place, *([f"  | {source}"] if source else [])]
            lines += [*table_lines(each.row for each in survivors), ""]
        if rows := self._change_rows():
            lines += [*table_lines([_CHANGE_COLUMNS, *rows]), ""]
        score = self._score
        sample = f"{len(score.tried):,} of {counted(score.possible, 'possible mutants')}"
        resumed = f", {score.resumed:,} of them in an earlier run" * bool(score.resumed)
        return [
            *lines,
            *self._tested.lines,
            f"Tried {sample}{resumed}, with seed {score.seed} and {counted(score.cases, 'cases')}.",
            f"{self._status.upper()}  {score.caught:,} of {counted(len(score.tried), 'mutants')}"
            f" caught ({score.percent:g}%), {counted(len(self._survivors), 'survivors')}",
        ]

    def keys(self) -> dict[str, object]:
        score = self._score
        catches = (each.result.catch for each in score.tried)
        return {
            "status": self._status,
            **self._tested.keys,
            "mutants": len(score.tried),
            "caught": score.caught,
            "score": score.percent,
            "possible": score.possible,
            "resumed": score.resumed,
            "cases": score.cases,
            "seed": score.seed,
            "seconds": round(score.seconds, 3),
            "changes": {
                row[0]: {"mutants": row[1], "caught": row[2]} for row in self._change_rows()
            },
            "caught_by": dict(Counter(each.rule for each in catches if each).most_common()),
            "survivors": list(map(asdict, self._survivors)),
        }

    def page(self) -> str:
        score, tones = self._score, {"passed": "good", "failed": "bad"}
        title = f"Mutants of {os.path.basename(self._setup.image.name)}"
        facts = (
            f"image {self._setup.image.sha256[:12]}",
            f"platform {self._setup.platform.source}",
            f"seed {score.seed}",
        )
        counts: list[tuple[str, Content]] = [
            ("score", f"{score.percent:g}%"),
            (markup.noun("mutant", len(score.tried)), len(score.tried)),
            ("caught", score.caught),
            (markup.noun("survivor", len(self._survivors)), len(self._survivors)),
            (markup.noun("case", score.cases), score.cases),
        ]
        cards = [
            element(
                "article",
                element("h3", place),
                markup.preformatted([source], "wrapped") if source else None,
                markup.table(
                    ("Address", "Change", "Instruction", "Result"), (s.row for s in group)
                ),
            )
            for place, source, group in self._by_line()
        ]
        verdict = markup.badge(self._status.upper(), tones.get(self._status, "warn"))
        body = (
            markup.heading(title, verdict, *facts),
            markup.figures(counts),
            [element("p", f"Unchecked: {text}", class_="muted") for text in self._tested.unchecked],
            markup.section("By change", markup.table(_CHANGE_COLUMNS, self._change_rows())),
            markup.section("Survivors", cards or element("p", "None."), id_="survivors"),
        )
        return page(title, body)

    def _by_line(self) -> list[tuple[str, str | None, list[Survivor]]]:
        groups = groupby(self._survivors, lambda each: (each.place, each.source))
        return [(*line, list(group)) for line, group in groups]

    def _change_rows(self) -> list[tuple[str, int, int, int]]:
        tried = Counter(each.mutant.change for each in self._score.tried)
        left = Counter(each.mutant.change for each in self._score.survivors)
        return [(c.value, tried[c], tried[c] - left[c], left[c]) for c in Change if tried[c]]

    def _describe(self, tried: TriedMutant) -> Survivor:
        mutant, address = tried.mutant, tried.mutant.site.address

        def text(encoding: InstructionBits) -> str:
            return str(
                decode(encoding.data, address, self._setup.platform.cpu) or hex(encoding.bits)
            )

        where = tried.location
        lines = self._lines_of(where.file) if where.file else []
        source = lines[where.line - 1] if where.line and where.line <= len(lines) else ""
        return Survivor(
            mutant.name,
            mutant.change.value,
            address,
            text(mutant.site.encoding),
            text(mutant.encoding),
            where.function,
            where.file,
            where.line,
            " ".join(source.split())[:_MAX_SOURCE_CHARACTERS] or None,
            tried.cases,
            tried.result.doubts,
        )

    def _read_source(self, recorded: str) -> list[str]:
        data = peek(source_path(self._setup.image, recorded), MAX_FILE_BYTES) or b""
        return re.split(r"\r\n?|\n", decode_text(data))
