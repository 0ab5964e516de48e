"""`--rtl` and `--waves`. Nothing of the bridge is imported unless they are given."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from ringcheck.cli.bundling import Evidence, save_bundle
from ringcheck.cli.file_kinds import WAVES
from ringcheck.cli.output import (
    RTL_BLOCKS,
    ExitStatus,
    of_this_command,
    print_error,
    print_json,
    print_lines,
)
from ringcheck.cli.output_files import Output, outputs_of_command
from ringcheck_protocol.errors import InputError

if TYPE_CHECKING:
    from ringcheck.cosim.failure import RtlFailure
    from ringcheck.cosim.simulation import Simulation
    from ringcheck.machine.platform import Platform
    from ringcheck.scenario import Failure

_Command = Callable[..., Any]
_SIMULATIONS = "ringcheck.simulations"


class _Simulations(contextlib.ExitStack[None]):
    """One for each platform that the command uses."""

    def __init__(self, names: list[str], waves: str | None) -> None:
        super().__init__()
        self._names, self._waves = names, waves
        self._by_source: dict[str, Simulation] = {}
        self.repeat = ""
        self.recorded: Failure | None = None

    def of(self, platform: Platform) -> Simulation:
        from ringcheck.cosim.simulation import Simulation

        if platform.source not in self._by_source:
            if self._by_source and self._waves is not None:
                raise InputError(
                    "the findings are of several platforms, which one --waves file cannot cover",
                    "hint: choose one with --platform NAME|FILE",
                )
            simulation = Simulation(platform, self._names, print_error, self._waves)
            self._by_source[platform.source] = self.enter_context(simulation)
        return self._by_source[platform.source]

    @property
    def figures(self) -> dict[str, int]:
        return {"rtl_cycles": sum(each.clocks for each in self._by_source.values())}


def rtl_options(command: _Command) -> _Command:
    """The command gets no argument: `with_rtl`, `finish_rtl` and `command_line` find the values."""

    @functools.wraps(command)
    def simulating(rtl: tuple[str, ...], waves: str | None, **arguments: Any) -> Any:
        if not rtl:
            if waves is not None:
                raise click.UsageError("--waves needs --rtl")
            return command(**arguments)
        from ringcheck.cosim.failure import RtlFailure

        context = click.get_current_context()
        _refuse_conflicts(context.params)
        names = [name.strip() for given in rtl for name in given.split(",")]
        simulations = context.meta[_SIMULATIONS] = _Simulations(names, waves)
        context.meta[RTL_BLOCKS] = ",".join(names)
        try:
            with simulations:
                return command(**arguments)
        except RtlFailure as failure:
            _show_failure(failure, simulations, arguments["as_json"])
            return ExitStatus.FAILED

    decorated = click.option(
        "--waves",
        metavar="F",
        type=Output(WAVES),
        help="Save the waveform of the --rtl blocks as .vcd or .fst.",
    )(simulating)
    return click.option(
        "--rtl",
        metavar="BLOCK,...|all",
        multiple=True,
        help="Run these blocks as Verilog, in Icarus.",
    )(decorated)


def with_rtl(platform: Platform) -> Platform:
    """The platform with the blocks that `--rtl` names, if any, in a simulator."""
    simulations = _simulations()
    return platform if simulations is None else simulations.of(platform).platform


def note_repeat(command: str, recorded: Failure | None = None) -> None:
    """What repeats the work that starts now, for if the Verilog fails in it.

    `recorded` is the failure of a bundle that is replayed.
    """
    if (simulations := _simulations()) is not None:
        simulations.repeat, simulations.recorded = command, recorded


def finish_rtl() -> dict[str, int]:
    """End any simulation and save its waves. Returns keys for the command's JSON."""
    simulations = _simulations()
    if simulations is None:
        return {}
    simulations.close()
    return simulations.figures


def _simulations() -> _Simulations | None:
    simulations: _Simulations | None = of_this_command(_SIMULATIONS)
    return simulations


def _refuse_conflicts(given: dict[str, Any]) -> None:
    if given.get("gdb_port") is not None:
        raise InputError(
            "--gdb: cannot be used with --rtl: the debugger stops and goes back by restoring"
            " snapshots, and a simulator has none",
            "hint: debug on the models, or record this run with --instruction-trace F --waves F",
        )
    if given.get("transport") is not None:
        raise click.UsageError("--rtl needs the emulator, not --transport")


def _show_failure(failure: RtlFailure, simulations: _Simulations, as_json: bool) -> None:
    from ringcheck.cli.outcome import failure_json, short_form
    from ringcheck.cli.replay_plan import comparison_lines, is_same_failure
    from ringcheck.cli.tested import Tested
    from ringcheck.scenario.outcome import SteplessFailure
    from ringcheck.scenario.signature import Signature

    shown = SteplessFailure(
        failure.what,
        observed=failure.observed,
        instructions=failure.instructions,
        location=failure.location,
        signature=Signature("verilog", (failure.field,)),
    )
    repeat, recorded = simulations.repeat, simulations.recorded
    tested = failure.image and Tested(failure.image, ["all that was to follow"])
    notes = tested.lines if tested else []
    outputs_of_command().break_off(shown.heading, [*short_form(shown, repeat), *notes])
    bundle = save_bundle(Evidence(shown, repeat))
    if as_json:
        ending = {"failure": failure_json(shown, None), "repeat": repeat, "bundle": bundle}
        same = {"same_failure": is_same_failure(recorded, shown)} if recorded else {}
        keys = tested.keys if tested else {}
        print_json({"status": "failed", **keys, **simulations.figures, **ending, **same})
    else:
        print_lines(
            "", *short_form(shown, repeat, bundle), *comparison_lines(recorded, shown), *notes
        )
