"""Showing how a run ended, as text or as JSON."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ringcheck.cli.bundling import Evidence, save_bundle
from ringcheck.cli.output import ExitStatus, print_json, print_lines
from ringcheck.cli.rtl import finish_rtl
from ringcheck.cli.tested import Tested
from ringcheck.machine.machine import Machine
from ringcheck.machine.scene import Scene, keep_scene
from ringcheck.scenario import Failure, Outcome, Verdict
from ringcheck.verify.bench import PagingCounts
from ringcheck.verify.ring_target import RingOutcome

if TYPE_CHECKING:
    from ringcheck.debug.post_mortem import PostMortem

LOG_TAIL_LINES = 5


def show_outcome(
    outcome: Outcome,
    machine: Machine,
    paging: PagingCounts | None,
    *,
    repeat: str,
    as_json: bool,
    **more: object,
) -> ExitStatus:
    """`more` are further keys for the JSON object."""
    counts = {"instructions": machine.instructions, "cycles": machine.now}
    log: tuple[str, ...] = ()
    if isinstance(outcome, RingOutcome) and paging is not None:
        counts |= {**vars(paging), "completions": outcome.completions}
        log = outcome.log
        more |= {"epoch": outcome.epoch, "log": log}
    counts |= finish_rtl()
    assert machine.image is not None
    tested = Tested(machine.image, outcome.unchecked)
    details = examine(keep_scene(machine)) if outcome.failure else None
    bundle = None
    if outcome.failure is not None:
        device = outcome.device if isinstance(outcome, RingOutcome) else None
        words = log or str(more.get("console", "")).splitlines()
        evidence = Evidence(outcome.failure, repeat, details, outcome.account, words, device)
        bundle = save_bundle(evidence)
    if as_json:
        print_json(
            {
                "status": outcome.verdict.value,
                **tested.keys,
                **counts,
                **more,
                "counters": machine.counters(),
                "failure": outcome.failure and failure_json(outcome.failure, details),
                "doubts": outcome.doubts,
                "repeat": repeat,
                "bundle": bundle,
            }
        )
    else:
        print_lines("")
        if outcome.failure is not None:
            print_lines(*short_form(outcome.failure, repeat, bundle), *tested.lines)
            print_lines(*detail_lines(details, log))
        else:
            print_lines(*tested.lines, *(f"In doubt: {doubt}" for doubt in outcome.doubts))
            figures = (counted(count, name) for name, count in counts.items())
            print_lines(f"{outcome.verdict.name}  {', '.join(figures)}")
    return ExitStatus.PASSED if outcome.verdict is Verdict.PASSED else ExitStatus.FAILED


def counted(count: int, plural: str) -> str:
    return f"{count:,} {plural.replace('_', '-').removesuffix('s' * (count == 1))}"


def examine(scene: Scene | None) -> PostMortem | None:
    from ringcheck.debug.post_mortem import PostMortem  # Slow to load, and no pass needs it.

    return PostMortem(scene) if scene else None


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


def labelled(label: str, rows: Sequence[str]) -> list[str]:
    return [f"  {'' if number else label:8}  {row}" for number, row in enumerate(rows)]
