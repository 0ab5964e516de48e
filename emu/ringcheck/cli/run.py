"""`run`: one image, one scenario."""

from dataclasses import replace
from functools import partial
from pathlib import PurePath

import click

from ringcheck.cli.bundling import Bundles, bundle_options
from ringcheck.cli.options import CHIP, RTL, WholeNumber, json_option, settings_options
from ringcheck.cli.outcome import break_off, show_result
from ringcheck.cli.output import ExitStatus, print_error, print_lines
from ringcheck.cli.output_files import WritingCommand
from ringcheck.cli.progress import describe_progress
from ringcheck.cli.watching import debugger, gdb_option, recording_options, watched
from ringcheck.debug.recording import Recording
from ringcheck.fuzz.replaying import suited
from ringcheck.machine.rtl_failure import RtlFailure
from ringcheck.scenario import Scenario
from ringcheck.target.settings import Connections, Settings
from ringcheck_protocol.errors import InputError


@click.command(cls=WritingCommand)
@settings_options("image", "loads", *CHIP, *RTL)
@click.option("--scenario", metavar="F", help="What the host does. [default: the built-in sample]")
@click.option(
    "--max-instructions", metavar="N", type=WholeNumber(1, 1 << 62), help="Fail if it takes more."
)
@click.option(
    "--load-address",
    metavar="A",
    type=WholeNumber(0, 0xFFFF_FFFF),
    help="Of a raw image. [default: the platform's boot address]",
)
@click.option(
    "--host-folder", metavar="DIR", help="Let semihosting read and write the files in it."
)
@click.option(
    "--console-input",
    metavar="FILE|-",
    help="What the UART and semihosting read. It is read to its end before the run starts.",
)
@gdb_option
@recording_options()
@bundle_options
@json_option
def run(
    settings: Settings,
    scenario: str | None,
    gdb_port: int | None,
    recording: Recording,
    bundles: Bundles,
    as_json: bool,
) -> ExitStatus:
    """Run a firmware image, by default the reference one, under the monitors."""
    if settings.console_input is not None:
        describe_progress("waiting for the end of the console input")
    setup = settings.load(needs_host=scenario is not None)
    describe_progress("")
    steps = Scenario(setup.step_set.name, ())
    if (path := scenario or setup.target.default_scenario) is not None:
        steps = settings.load_scenario(path)
    elif setup.step_set.steps:
        raise InputError(f'target "{steps.target}": needs --scenario, since it has no default one')
    repeat = settings.command_line(
        "run",
        settings.image,
        scenario=scenario,
        max_instructions=settings.max_instructions,
        load_address=None if settings.load_address is None else hex(settings.load_address),
        host_folder=settings.host_folder,
        console_input=settings.console_input,
    )
    save_bundle = partial(bundles.save, settings, setup, repeat=repeat, scenario=steps)
    title = None if scenario is None else f"Run of {PurePath(scenario).name}"
    try:
        with (
            Connections(settings, print_error) as links,
            recording.record(setup.image, title) as record,
        ):
            result = watched(links.connect(setup), record, gdb_port).play(
                suited(setup, steps),
                None if as_json else print_lines,
                debugger(gdb_port, recording),
            )
            recording.conclude(result, repeat)
    except RtlFailure as error:
        break_off(error, repeat, links.figures, as_json, save_bundle)
    result = replace(result, counts={**result.counts, **links.figures})
    return show_result(
        result, setup.image, repeat, save_bundle(result), as_json, **recording.figures
    )
