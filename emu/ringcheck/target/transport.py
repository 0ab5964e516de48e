"""The one narrow way by which the host reaches a device: memory, registers, interrupt and time."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, Protocol, cast

from ringcheck.checks.reporter import Reporter
from ringcheck.machine.events import Trap
from ringcheck.machine.machine import StopReason
from ringcheck.scenario import Failure, Signature, StepFailed
from ringcheck.scenario.session import FailureError
from ringcheck.scenario.signature import STEP

STORM_TRAPS = 10_000
NO_MONITORS = "all that only monitors see: none was attached"


class DeviceError(FailureError):
    """The firmware did not come up, did not answer in time, or broke the protocol."""

    def __init__(self, message: str) -> None:
        super().__init__(Failure(message, signature=Signature(STEP, ("driver",))))
        self.args = (message,)


class Transport(Protocol):
    """The emulator stands behind this, and so can a board or a simulator.

    One that can make the chip misbehave also has `inject(block, fault, amount)`, which raises
    NotImplementedError for a fault that it lacks. One that has `emit(event)` gets the driver's
    notes.
    """

    @property
    def now(self) -> int:
        """The chip's cycles since any fixed moment. It never wraps."""

    def read(self, address: int, length_bytes: int) -> bytes: ...

    def write(self, address: int, data: bytes) -> None: ...

    def read_register(self, address: int) -> int: ...

    def write_register(self, address: int, value: int) -> None: ...

    def wait_for_interrupt(self, max_cycles: int) -> bool:
        """Let time pass until the host interrupt is raised, or for this long. Say whether it is."""

    def close(self) -> None: ...


class EmulatedTransport:
    """A machine as a `Transport`. A wait raises ViolationError as soon as a monitor objects."""

    def __init__(self, reporter: Reporter, max_instructions: int | None, monitors: bool) -> None:
        machine = self.machine = reporter.machine
        self.reporter = reporter
        self.max_instructions = max_instructions
        self.read: Callable[[int, int], bytes] = machine.read
        self.write = machine.write
        self.read_register, self.write_register = machine.read_register, machine.write_register
        self.inject, self.emit = machine.inject, machine.emit
        self._trap_storm: Trap | None = None
        if not monitors:  # With them, the first unexpected trap ends the run.
            reporter.note_off(NO_MONITORS)
            machine.subscribe(Trap, self._notice_storm, routine_calls=False)

    now: int = cast(Any, property(attrgetter("machine.now")))  # Runs no Python.

    def run(self, max_cycles: int, until_host_interrupt: bool) -> None:
        """Let time pass. It may return early, as when a block stops the machine."""
        machine, limit, reporter = self.machine, self.max_instructions, self.reporter
        reporter.raise_violation()
        allowance = None if limit is None else limit - machine.instructions
        stop = machine.run(max_cycles, allowance, until_host_interrupt)
        reporter.raise_violation()
        if self._trap_storm is not None:
            raise DeviceError(f"the firmware traps without end: {self._trap_storm}")
        if limit is not None and stop.reason is StopReason.INSTRUCTION_LIMIT:
            what = f"the run reached its limit of {limit:,} instructions"
            raise StepFailed(what, "", "", "limit")

    def wait_for_interrupt(self, max_cycles: int) -> bool:
        self.run(max_cycles, until_host_interrupt=True)
        return self.machine.host_interrupt

    def close(self) -> None:
        """Make the checks that are left until the end. The machine stays usable."""
        self.reporter.finish()
        self.reporter.raise_violation()

    def _notice_storm(self, trap: Trap) -> None:
        """Waiting out a deadline would take millions of traps, and so most of a minute."""
        debug = self.machine.debug
        if max(debug.trap_depth, debug.repeated_faults) > STORM_TRAPS:
            self._trap_storm = trap
            self.machine.request_stop()
