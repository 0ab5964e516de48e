"""Running an image on a platform that has no target, and so no host to talk to."""

from ringcheck.machine.events import Trap
from ringcheck.machine.machine import Machine, StopReason
from ringcheck.scenario import Failure, Outcome, Verdict
from ringcheck_models.block import GuestExit

DEFAULT_INSTRUCTIONS = 1_000_000_000
# Bounds a controller that is held or asleep while some block keeps the clock busy.
MAX_IDLE_CYCLES = 1 << 32


def run_freely(machine: Machine, max_instructions: int | None) -> Outcome:
    """The outcome is what the firmware reported, or else how it stopped."""
    limit = DEFAULT_INSTRUCTIONS if max_instructions is None else max_instructions
    machine.subscribe(GuestExit, lambda _: machine.request_stop())
    reason = machine.run(limit + MAX_IDLE_CYCLES, limit).reason
    observed = ""
    exits = [event for event in machine.event_log if isinstance(event, GuestExit)]
    if exits and exits[0].passed:
        return Outcome(Verdict.PASSED, None, (), ())
    if exits:
        what = f"the firmware exited with failure code {exits[0].code}"
    elif reason is StopReason.INSTRUCTION_LIMIT:
        what = f"the firmware was still running at the limit of {limit:,} instructions"
    elif reason is StopReason.TRAP_LOOP:
        what = "the firmware trapped, and its trap handler cannot run"
        traps = [event for event in machine.event_log if isinstance(event, Trap)]
        first = next((trap for trap in reversed(traps) if trap.pc != trap.handler), traps[-1])
        observed = str(first)
    else:
        what = f"the controller is {machine.activity.value}, and nothing has woken it"
    failure = Failure(
        what, observed=observed, instructions=machine.instructions, location=machine.location()
    )
    return Outcome(Verdict.FAILED, failure, (), ())
