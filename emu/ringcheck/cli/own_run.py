"""One run of a scenario for a user's target."""

from functools import partial

from ringcheck.cli.debugger import debuggable
from ringcheck.cli.observing import Observing
from ringcheck.cli.outcome import show_outcome
from ringcheck.cli.output import ExitStatus, print_lines
from ringcheck.fuzz.own.fuzz_target import OwnFuzzTarget
from ringcheck.fuzz.own.protocol import load_protocol
from ringcheck.machine.image import Image
from ringcheck.machine.platform import Platform
from ringcheck.scenario import Scenario
from ringcheck.verify.console import quiet_console


def run_own(
    reference: str,
    image: Image,
    platform: Platform,
    scenario: Scenario,
    *,
    max_instructions: int | None,
    gdb_port: int | None,
    observing: Observing,
    repeat: str,
    as_json: bool,
) -> ExitStatus:
    target = OwnFuzzTarget(load_protocol(reference), image, platform)
    session = target.new_session(scenario.seed, None if as_json else print_lines)
    session.max_instructions = max_instructions
    console = quiet_console(session.machine)
    with observing.record(image, session.machine):
        outcome = debuggable(gdb_port, session.machine, partial(target.play, session, scenario))
        observing.conclude(outcome, repeat, console.text.splitlines())
    return show_outcome(
        outcome,
        session.machine,
        None,
        repeat=repeat,
        as_json=as_json,
        account=outcome.account,
        console=console.text,
        **observing.figures,
    )
