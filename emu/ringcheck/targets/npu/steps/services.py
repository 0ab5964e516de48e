"""Steps for power gating and the trace ring."""

from __future__ import annotations

from ringcheck.scenario import Inconclusive, Scope, Step, StepError
from ringcheck.scenario.keys import MAX_CYCLES, Boolean, Integer, key
from ringcheck.targets.npu.driver.errors import StatusError
from ringcheck.targets.npu.driver.trace_ring import DEFAULT_ENTRIES
from ringcheck.targets.npu.session import RingSession
from ringcheck.targets.npu.steps.queues import DEFAULT_WAIT_CYCLES
from ringcheck_protocol.constants import Feature, Status
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.trace import MAX_TRACE_ENTRIES, MIN_TRACE_ENTRIES


@frozen
class SuspendDevice(Step):
    action = "suspend"
    timeout_cycles: int = key(Integer(0, MAX_CYCLES), DEFAULT_WAIT_CYCLES)
    """For the unfinished commands."""

    @property
    def own_cycles(self) -> int:
        return self.timeout_cycles

    def play(self, session: RingSession) -> None:
        device = session.device
        session.require(Feature.SUSPEND)
        if not device.wait_until(device.is_idle, self.timeout_cycles):
            raise Inconclusive(f"commands were unfinished after {self.timeout_cycles:,} cycles")
        try:
            device.suspend()
        except StatusError as error:
            if error.status != Status.BUSY:
                raise
            raise Inconclusive("the device has commands that the driver did not submit") from None
        session.tell("Suspended the device.")


@frozen
class ResumeDevice(Step):
    action = "resume"

    def play(self, session: RingSession) -> None:
        session.device.resume()
        session.tell("Resumed the device.")


@frozen
class Trace(Step):
    """Moves the trace to a new ring."""

    action = "trace"
    entries: int = key(Integer(0, MAX_TRACE_ENTRIES), DEFAULT_ENTRIES)
    drain: bool = key(Boolean(), True)
    """If not, the ring fills."""
    first_count: int = key(Integer(), 0)
    """Where the header's three counts start."""

    def check(self, scope: Scope) -> None:
        if self.entries and (self.entries < MIN_TRACE_ENTRIES or self.entries.bit_count() != 1):
            limits = f"from {MIN_TRACE_ENTRIES} to {MAX_TRACE_ENTRIES:,}"
            raise StepError("entries", f"must be 0, or a power of two {limits}")

    def play(self, session: RingSession) -> None:
        session.require(Feature.TRACE)
        session.device.move_trace(self.entries, self.first_count)
        session.device.trace.is_polled = self.drain
        session.tell(
            f"Began a trace ring of {self.entries:,} records."
            if self.entries
            else "Stopped the trace."
        )


STEPS = (SuspendDevice, ResumeDevice, Trace)
