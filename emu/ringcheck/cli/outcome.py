"""Showing how a run ended, as text or as JSON."""

from collections.abc import Callable, Mapping
from typing import NoReturn

from ringcheck.cli.output import ExitStatus, print_json, print_lines
from ringcheck.cli.output_files import BrokenOff
from ringcheck.debug.failure_text import detail_lines, examine, failure_json, short_form
from ringcheck.debug.tested import Tested
from ringcheck.machine.image import Image
from ringcheck.machine.rtl_failure import RtlFailure
from ringcheck.scenario import Failure, Signature, Verdict
from ringcheck.scenario.outcome import SteplessFailure
from ringcheck.target.bench import RunResult
from ringcheck.text import counted


def show_result(
    result: RunResult, image: Image, repeat: str, bundle: str | None, as_json: bool, **more: object
) -> ExitStatus:
    """`more` are further keys for the JSON object."""
    tested, details = Tested(image, result.unchecked), examine(result.crash_state)
    if as_json:
        print_json(
            {
                "status": result.verdict.value,
                **tested.keys,
                **result.counts,
                **result.details,
                **more,
                "counters": result.counters,
                "failure": result.failure and failure_json(result.failure, details),
                "doubts": result.doubts,
                "repeat": repeat,
                "bundle": bundle,
            }
        )
    elif result.failure is not None:
        print_lines("", *short_form(result.failure, repeat, bundle), *tested.lines)
        # With no steps, the log is the console, which was shown as it came.
        print_lines(*detail_lines(details, result.log if result.failure.has_step else ()))
    else:
        print_lines("", *tested.lines, *(f"In doubt: {doubt}" for doubt in result.doubts))
        figures = (counted(count, name) for name, count in result.counts.items())
        print_lines(f"{result.verdict.name}  {', '.join(figures)}")
    return ExitStatus.PASSED if result.verdict is Verdict.PASSED else ExitStatus.FAILED


def break_off(
    error: RtlFailure,
    repeat: str,
    figures: Mapping[str, int],
    as_json: bool,
    save_bundle: Callable[[RunResult], str | None] = lambda _: None,
    recorded: Failure | None = None,
) -> NoReturn:
    """End a command whose Verilog has failed. `recorded` is the failure of a replayed bundle."""
    from ringcheck.debug.replay import comparison_lines, is_same_failure

    failure = SteplessFailure(
        error.what,
        observed=error.observed,
        instructions=error.instructions,
        location=error.location,
        signature=Signature("verilog", (error.field,)),
    )
    tested = error.image and Tested(error.image, ["all that was to follow"])
    notes = tested.lines if tested else []
    bundle = save_bundle(RunResult(Verdict.FAILED, failure, (), ()))
    if as_json:
        ending = {"failure": failure_json(failure, None), "repeat": repeat, "bundle": bundle}
        same = {"same_failure": is_same_failure(recorded, failure)} if recorded else {}
        print_json(
            {"status": "failed", **(tested.keys if tested else {}), **figures, **ending, **same}
        )
    else:
        comparison = comparison_lines(recorded, failure)
        print_lines("", *short_form(failure, repeat, bundle), *comparison, *notes)
    raise BrokenOff(failure.heading, [*short_form(failure, repeat), *notes])
