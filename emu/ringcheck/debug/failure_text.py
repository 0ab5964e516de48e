"""A failure as lines of text, and as JSON."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ringcheck.machine.crash_state import CrashState
from ringcheck.scenario import Failure
from ringcheck.text import labelled

if TYPE_CHECKING:
    from ringcheck.debug.post_mortem import PostMortem

LOG_TAIL_LINES = 5


def examine(crash_state: CrashState | None) -> PostMortem | None:
    if crash_state is None:
        return None
    from ringcheck.debug.post_mortem import PostMortem  # Slow to load, and no pass needs it.

    return PostMortem(crash_state)


def failure_json(failure: Failure, details: PostMortem | None) -> dict[str, object]:
    """There are no details of a board."""
    return {**dataclasses.asdict(failure), **(details.as_json() if details else {})}


def short_form(failure: Failure, repeat: str, bundle: str | None = None) -> list[str]:
    saved = labelled("bundle", [bundle] if bundle else [])
    return [*str(failure).split("\n"), *labelled("repeat", [repeat]), *saved]


def detail_lines(details: PostMortem | None, log: Sequence[str]) -> list[str]:
    sections = {**(details.sections() if details else {}), "log": log[-LOG_TAIL_LINES:]}
    lines = [line for label, rows in sections.items() for line in labelled(label, rows)]
    return ["", *lines] if lines else []
