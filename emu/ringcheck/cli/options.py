"""The arguments and options that several commands share."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import click

from ringcheck.cli.file_kinds import WAVES
from ringcheck.cli.output import json_alone
from ringcheck.cli.output_files import Output
from ringcheck.target.settings import Settings
from ringcheck_protocol.errors import InputError

MAX_JOBS = 1024

_Command = TypeVar("_Command", bound=Callable[..., Any])


class WholeNumber(click.ParamType[int]):
    """Decimal or 0x hexadecimal, with underscores if wanted."""

    name = "number"

    def __init__(self, minimum: int, maximum: int) -> None:
        self.minimum, self.maximum = minimum, maximum

    def convert(
        self, value: object, param: click.Parameter | None, ctx: click.Context | None
    ) -> int:
        text = str(value).strip().lower()
        try:
            number = int(text, 16 if text.startswith("0x") else 10)
        except ValueError:
            self.fail(f"{value!r} is not a whole number", param, ctx)
        if not self.minimum <= number <= self.maximum:
            self.fail(f"{value} is not from {self.minimum} to {self.maximum:,}", param, ctx)
        return number


def json_option(command: _Command) -> _Command:
    @functools.wraps(command)
    def guarded(**arguments: Any) -> Any:
        with json_alone() if arguments["as_json"] else contextlib.nullcontext():
            return command(**arguments)

    return click.option(
        "--json", "as_json", is_flag=True, help="Print one JSON object, and nothing else."
    )(cast(_Command, guarded))


def worker_options(command: _Command) -> _Command:
    """`--jobs` and `--scheduler`."""
    jobs_help = "How many processes. [default: 1, or every worker of the scheduler]"
    jobs = click.option("--jobs", type=WholeNumber(1, MAX_JOBS), help=jobs_help)
    scheduler_help = "Run on this dask.distributed cluster."
    return jobs(click.option("--scheduler", metavar="ADDRESS", help=scheduler_help)(command))


_SETTINGS: dict[str, Callable[[Any], Any]] = {
    "image": click.argument("image", required=False),
    "--image": click.option(
        "--image", metavar="IMAGE", help="The firmware. [default: the target's]"
    ),
    "loads": click.option(
        "--load",
        "loads",
        metavar="FILE[@ADDRESS]",
        multiple=True,
        help="One more image, with its symbols. A raw one needs the address. May be repeated.",
    ),
    "platform": click.option("--platform", metavar="NAME|FILE", help="The chip. [default: npu]"),
    "device_modules": click.option(
        "--device-module",
        "device_modules",
        metavar="MODULE|FILE.py",
        multiple=True,
        help="Python with DEVICES for the platform file to use. May be repeated.",
    ),
    "target": click.option(
        "--target",
        metavar="NAME|MODULE:NAME",
        help="The protocol. MODULE may be FILE.py. [default: the installed one that is named]",
    ),
    "sanitize": click.option(
        "--sanitize/--no-sanitize",
        default=None,
        help="Check the firmware's use of memory. [default: on, if a target drives it]",
    ),
    "rtl": click.option(
        "--rtl",
        metavar="BLOCK,...|all",
        multiple=True,
        help="Run these blocks as Verilog, in Icarus.",
    ),
    "waves": click.option(
        "--waves",
        metavar="F",
        type=Output(WAVES),
        help="Save the waveform of the --rtl blocks as .vcd or .fst.",
    ),
}
CHIP = ("platform", "device_modules", "target", "sanitize")
RTL = ("rtl", "waves")


def settings_options(*names: str) -> Callable[[_Command], _Command]:
    """Add these options. The command gets all that are fields of `Settings` as `settings`."""

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def gather(**arguments: Any) -> Any:
            fields = (field.name for field in dataclasses.fields(Settings))
            given = {name: arguments.pop(name) for name in fields if name in arguments}
            given["rtl"] = [each.strip() for rtl in given.get("rtl", ()) for each in rtl.split(",")]
            settings = Settings(**given)
            _refuse_conflicts(settings, arguments.get("gdb_port"))
            return command(**arguments, settings=settings)

        decorated = cast(_Command, gather)
        for name in reversed(names):
            decorated = _SETTINGS[name](decorated)
        return decorated

    return decorate


def recorded_options(command: _Command) -> _Command:
    """For a file that records its image and its chip. They go above `settings_options`."""
    load_help = "One more image. May be repeated. [default: the recorded ones]"
    for option in (
        click.option(
            "--platform", metavar="NAME|FILE", help="The chip. [default: the recorded one]"
        ),
        click.option("--load", "loads", metavar="FILE[@ADDRESS]", multiple=True, help=load_help),
        click.option("--image", metavar="IMAGE", help="The firmware. [default: the recorded one]"),
    ):
        command = option(command)
    return command


def _refuse_conflicts(settings: Settings, gdb_port: int | None) -> None:
    if settings.waves is not None and not settings.rtl:
        raise click.UsageError("--waves needs --rtl")
    if settings.rtl and settings.transport is not None:
        raise click.UsageError("--rtl needs the emulator, not --transport")
    if settings.rtl and gdb_port is not None:
        raise InputError(
            "--gdb: cannot be used with --rtl: the debugger stops and goes back by restoring"
            " snapshots, and a simulator has none",
            "hint: debug on the models, or record this run with --instruction-trace F --waves F",
        )
