"""Showing how a run ended, as text or as JSON."""

import dataclasses

from ringcheck.cli.output import ExitStatus, print_json, print_lines
from ringcheck.machine.machine import Machine
from ringcheck.scenario import Failure, Outcome, Verdict
from ringcheck.verify.bench import PagingCounts
from ringcheck.verify.ring_target import RingOutcome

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
    if as_json:
        print_json(
            {
                "status": outcome.verdict.value,
                **counts,
                **more,
                "failure": outcome.failure and dataclasses.asdict(outcome.failure),
                "doubts": outcome.doubts,
                "repeat": repeat,
            }
        )
    else:
        print_lines("")
        if outcome.failure is not None:
            print_lines(*failure_lines(outcome.failure, log, repeat))
        else:
            print_lines(*(f"In doubt: {doubt}" for doubt in outcome.doubts))
            figures = (_counted(count, name) for name, count in counts.items())
            print_lines(f"{outcome.verdict.name}  {', '.join(figures)}")
    return ExitStatus.PASSED if outcome.verdict is Verdict.PASSED else ExitStatus.FAILED


def _counted(count: int, plural: str) -> str:
    return f"{count:,} {plural.replace('_', '-').removesuffix('s' * (count == 1))}"


def failure_lines(failure: Failure, log: tuple[str, ...], repeat: str) -> list[str]:
    lines = str(failure).split("\n")
    for number, line in enumerate(log[-LOG_TAIL_LINES:]):
        lines.append(f"  {'' if number else 'log':8}  {line}")
    return [*lines, f"  repeat    {repeat}"]
