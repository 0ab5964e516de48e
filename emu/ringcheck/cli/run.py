"""`run`: one image, one scenario."""

from functools import partial
from pathlib import PurePath

import click

from ringcheck.cli.bundling import bundle_options
from ringcheck.cli.debugger import debuggable, gdb_option
from ringcheck.cli.observing import Observing, observing_options
from ringcheck.cli.options import (
    Number,
    chosen_platform,
    image_argument,
    image_or_reference,
    json_option,
    platform_option,
    target_option,
)
from ringcheck.cli.outcome import show_outcome
from ringcheck.cli.output import ExitStatus, command_line, print_lines, target_reference
from ringcheck.cli.output_files import WritingCommand
from ringcheck.cli.rtl import note_repeat, rtl_options, with_rtl
from ringcheck.fuzz.choice import load_target_scenario, require_rings, suited_scenario
from ringcheck.machine.host_folder import HostFolder
from ringcheck.machine.machine import Machine
from ringcheck.verify.bench import Bench
from ringcheck.verify.exact_stop import stopping_exactly
from ringcheck.verify.free_run import run_freely
from ringcheck.verify.ring_target import run_scenario, sample_scenario
from ringcheck_protocol.errors import InputError


@click.command(cls=WritingCommand)
@image_argument
@click.option("--scenario", metavar="F", help="What the host does. [default: the built-in sample]")
@platform_option
@target_option
@click.option(
    "--max-instructions", metavar="N", type=Number(1, 1 << 62), help="Fail if it takes more."
)
@click.option(
    "--load-address",
    metavar="A",
    type=Number(0, 0xFFFF_FFFF),
    help="Of a raw image. [default: the platform's boot address]",
)
@click.option(
    "--host-folder", metavar="DIR", help="Let semihosting read and write the files in it."
)
@gdb_option
@observing_options()
@bundle_options
@json_option
@rtl_options
def run(
    image: str | None,
    scenario: str | None,
    platform: str | None,
    max_instructions: int | None,
    load_address: int | None,
    host_folder: str | None,
    gdb_port: int | None,
    observing: Observing,
    as_json: bool,
) -> ExitStatus:
    """Run a firmware image, by default the reference one, under the monitors."""
    chip = chosen_platform(platform)
    firmware = image_or_reference(image, load_address)
    models, chip = chip, with_rtl(chip)
    repeat = command_line(
        "run",
        image,
        scenario=scenario,
        platform=platform,
        max_instructions=max_instructions,
        load_address=None if load_address is None else hex(load_address),
        host_folder=host_folder,
    )
    note_repeat(repeat)
    if (reference := target_reference()) is not None:
        from ringcheck.cli.own_run import run_own

        if scenario is None or host_folder is not None:
            raise InputError("--target: needs --scenario, and cannot be used with --host-folder")
        return run_own(
            reference,
            firmware,
            chip,
            suited_scenario(reference, load_target_scenario(scenario, reference), firmware, models),
            max_instructions=max_instructions,
            gdb_port=gdb_port,
            observing=observing,
            repeat=repeat,
            as_json=as_json,
        )
    require_rings(chip)
    if chip.target is None:
        if scenario is not None:
            raise InputError(
                f"{chip.source}: names no target, so it cannot play {scenario}",
                "hint: --target MODULE:NAME gives it a protocol of your own",
            )
        machine = Machine(chip)
        machine.load(firmware)
        folder = None if host_folder is None else HostFolder(host_folder)
        show = None if as_json else print_lines
        work = partial(run_freely, machine, max_instructions, show, folder)
        with observing.record(firmware, machine):
            ending = debuggable(gdb_port, machine, work)
            observing.conclude(ending, repeat, ending.console.splitlines())
        return show_outcome(
            ending,
            machine,
            None,
            repeat=repeat,
            as_json=as_json,
            exit_code=ending.exit_code,
            console=ending.console,
            console_dropped_bytes=ending.console_dropped_bytes,
            **observing.figures,
        )
    if host_folder is not None:
        raise InputError(f"{chip.source}: has a target, and so no semihosting for --host-folder")
    steps = sample_scenario() if scenario is None else load_target_scenario(scenario, None)
    steps = suited_scenario(None, steps, firmware, models)
    bench = Bench(firmware, chip, max_instructions=max_instructions)
    quietly = partial(run_scenario, bench, steps)
    play = partial(
        stopping_exactly, bench, partial(quietly, None if as_json else print_lines), quietly
    )
    title = None if scenario is None else f"Run of {PurePath(scenario).name}"
    with observing.record(firmware, bench.machine, title=title):
        outcome = debuggable(gdb_port, bench.machine, play)
        observing.conclude(outcome, repeat, outcome.log)
    return show_outcome(
        outcome,
        bench.machine,
        bench.paging,
        repeat=repeat,
        as_json=as_json,
        account=outcome.account,
        data_sha256=outcome.data_sha256,
        **observing.figures,
    )
