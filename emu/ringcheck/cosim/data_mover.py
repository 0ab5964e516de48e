"""A Verilog data mover channel, wired into the machine, and the faults of its bus and wires."""

from __future__ import annotations

from types import MappingProxyType

from ringcheck.cosim.interconnect import BEAT_BYTES, Interconnect, Traffic
from ringcheck.cosim.link import Link, LinkOperation
from ringcheck.cosim.proxy import Outputs, Proxy
from ringcheck.cosim.slow_bus import SlowBus
from ringcheck_models.base_engine import INJECTED_REASON, BaseEngine, HangKind
from ringcheck_models.block import Placement, ResetKind, Soc
from ringcheck_models.data_mover.footprint import transfer_footprint
from ringcheck_models.data_mover.model import DataMoverSettings
from ringcheck_models.events import (
    JobOutcome,
    JobStarted,
    StartIgnored,
)
from ringcheck_models.footprint import Footprint
from ringcheck_protocol.constants import MAX_TRANSFER_BYTES
from ringcheck_protocol.jobs import DmaJob, DmaOperation, EngineState
from ringcheck_protocol.registers import EngineRegisters as Registers

MAX_LAG_CYCLES = 1024
"""The longest that a running channel goes without catching up."""

_MAX_SINGLE_STEPS = 128
_OUTCOMES = {
    EngineState.DONE.value: JobOutcome.DONE,
    EngineState.ERROR.value: JobOutcome.ERROR,
    EngineState.ABORTED.value: JobOutcome.ABORTED,
}


class _RunningJob:
    """The faults of the running job, and what its record says of its length."""

    def __init__(self, record: DmaJob | None) -> None:
        rows, row_bytes = (record.planes * record.rows, record.row_bytes) if record else (0, 0)
        self.record = record
        self.total_bytes = rows * row_bytes
        self.least_beats = rows * -(-row_bytes // BEAT_BYTES)
        self.hang = HangKind.NONE
        self.slow_bus: SlowBus | None = None
        self.is_stopping = False
        self.drops_interrupt = False
        self.interrupt_delay_cycles = 0
        self.single_steps = 0
        self.doom = ""

    @property
    def is_stopped(self) -> bool:
        return bool(self.hang) or self.is_stopping


class DataMoverProxy(Proxy, BaseEngine[_RunningJob]):
    output_widths = MappingProxyType({"irq": 1, "state": 3})

    def __init__(
        self, link: Link, number: int, soc: Soc, placement: Placement, settings: DataMoverSettings
    ) -> None:
        super().__init__(link, number, soc, placement, settings)
        self._settings = settings
        self._is_stalled = False
        self._written_start = 0

    def connect(self) -> None:
        self._interconnect = Interconnect(self.soc, self._settings)

    # Registers and ports

    def write(self, offset: int, value: int) -> None:
        self.catch_up()
        job = self._run
        if offset == Registers.START:
            self._start(value)
            return
        if offset == Registers.ABORT and job is not None:
            self._end_work()
            self._let_stop(job)
        super().write(offset, value)

    def writes_may_fail(self) -> bool:
        return self._interconnect.writes_may_fail()

    def land(self, beats: bytes) -> None:
        start = self._interconnect.traffic.written_bytes
        self._interconnect.land(beats)
        end = self._interconnect.traffic.written_bytes
        if self._run is not None and end > start:
            for action in self.on_landing:
                action(self, start, end)

    def serve_request(self, kind: bytes, fields: list[bytes]) -> bytes:
        if kind == b"w":
            return self._interconnect.write_response()
        if kind == b"r":
            return self._interconnect.read_window(fields)
        return self._interconnect.check(fields)

    def note(self, before: Outputs, after: Outputs) -> None:
        job, has_pulsed = self._run, after["irq"] > before["irq"]
        if has_pulsed and job is not None and job.drops_interrupt:
            has_pulsed = False
        elif has_pulsed and job is not None and job.interrupt_delay_cycles:
            has_pulsed = False
            self.soc.after(job.interrupt_delay_cycles, self.raise_interrupt)
        elif has_pulsed:
            self.raise_interrupt()
        if job is not None and after["state"] != EngineState.BUSY:
            outcome = _OUTCOMES.get(after["state"], JobOutcome.RESET)
            self._note_end(outcome, has_pulsed and self.placement.interrupt is not None)
        elif job is None and after["state"] == EngineState.BUSY:
            self._note_start()

    def _start(self, address: int) -> None:
        if self._run is None:
            self._stall(False)
        self._written_start, self._interconnect.record = address, b""
        earlier = self._run
        super().write(Registers.START, address)
        if self._run is earlier is not None:
            self.soc.emit(StartIgnored(self.soc.now, self.name, address))
        elif self._run is not None:
            if self._pace.factor != 1:
                self._stretch(self._run, self._pace.factor, 1)
            self._begin_work()
            armed, self._armed = self._armed, ()
            for fault, amount in armed:
                if fault == "error" and self._run is not None and not self._run.doom:
                    self._interconnect.traffic.failing_from_bytes = self._run.total_bytes // 2
                else:
                    self.inject(fault, amount)

    def _note_start(self) -> None:
        """The response to START waits for the record, so the record has been seen by now."""
        fetched = self._interconnect.record
        record = DmaJob.unpack(fetched) if len(fetched) == DmaJob.size_bytes else None
        self._run = _RunningJob(record)
        self.soc.emit(JobStarted(self.soc.now, self.name, self._written_start, record))

    def _note_end(self, outcome: JobOutcome, interrupted: bool) -> None:
        job, traffic, reason = self._run, self._interconnect.traffic, ""
        assert job is not None
        self._end_work(outcome is JobOutcome.ERROR)
        self._run, self._interconnect.traffic = None, Traffic()
        if outcome is JobOutcome.ERROR:
            injected_reason = INJECTED_REASON if traffic.has_injected_error else ""
            reason = job.doom or injected_reason or traffic.refusal
            reason = reason or "the channel refused its record"
        if job.record is not None and traffic.written_bytes:
            self._count(job.record, traffic.written_bytes)
        self._report_end(outcome, traffic.written_bytes, interrupted, reason)

    def _count(self, record: DmaJob, written_bytes: int) -> None:
        name_of = self._interconnect.reach.name_of
        if record.operation == DmaOperation.COPY:
            source = name_of(record.source_space, record.source_address)
            self._tally[f"{source}_read_bytes"] += written_bytes
        destination = name_of(record.destination_space, record.destination_address)
        self._tally[f"{destination}_written_bytes"] += written_bytes

    # Time

    def visit(self) -> None:
        job, now = self._run, self.soc.now
        slow_bus = job.slow_bus if job else None
        if job is None or slow_bus is None or now < slow_bus.next_cycle:
            super().visit()
            return
        self.command(LinkOperation.PULSE)
        is_stalled = slow_bus.advance(now)
        if slow_bus.has_ended:
            job.slow_bus = None
        self._stall(is_stalled and self._run is job)
        self.plan_visit()

    def next_visit_cycle(self) -> int | None:
        job = self._run
        if job is None:
            return None
        cycles = [job.slow_bus.next_cycle] if job.slow_bus else []
        if self.is_active:
            cycles.append(self.reached_cycle + self._safe_lag_cycles(job))
        return min(cycles, default=None)

    def _safe_lag_cycles(self, job: _RunningJob) -> int:
        """No longer than the job can still take, so that its end is seen in its own cycle."""
        if self._is_stalled or job.single_steps > _MAX_SINGLE_STEPS:
            return MAX_LAG_CYCLES
        traffic = self._interconnect.traffic
        is_stopping = job.is_stopping or traffic.refusal or traffic.has_injected_error
        beats_left = 0 if is_stopping else self._beats_left(job)
        if beats_left > 1:
            return min(beats_left, MAX_LAG_CYCLES)
        job.single_steps += 1
        return 1

    def _beats_left(self, job: _RunningJob) -> int:
        return job.least_beats - self._interconnect.traffic.beats

    def catch_up(self) -> None:
        if self.is_active and self.reached_cycle < self.soc.now:
            self.command(LinkOperation.ADVANCE)

    # Resets

    def reset_engine(self) -> None:
        """The bus of a stuck engine holds the reset back."""
        self.catch_up()
        super().reset_engine()

    def reset(self, kind: ResetKind) -> None:
        self.catch_up()
        super().reset(kind)

    def _drop_job(self) -> None:
        self._is_stalled = False
        self.command(LinkOperation.RESET)

    # Faults

    def inject(self, fault: str, amount: int) -> None:
        self.catch_up()
        super().inject(fault, amount)
        self.plan_visit()

    def _measure(self, run: _RunningJob) -> Footprint:
        cycles = self._settings.setup_cycles + run.least_beats
        if run.record is None or not 0 < run.total_bytes <= MAX_TRANSFER_BYTES:
            return Footprint(cycles)
        return transfer_footprint(run.record, cycles)

    def _stretch(self, run: _RunningJob, factor: float, old_factor: float) -> None:
        """From where the twin last was: to catch up here could end a job while it is shared out."""
        now, beats = self.soc.now, self._beats_left(run)
        owed_cycles = run.slow_bus.owed_cycles(now) if run.slow_bus else 0
        owed_cycles = int((owed_cycles + beats) * factor / old_factor) - beats
        run.slow_bus = SlowBus(now, owed_cycles, beats) if owed_cycles > 0 else None
        self.soc.after(0, self._follow_bus)

    def _follow_bus(self) -> None:
        self.catch_up()
        if self._run is not None and not self._run.is_stopped:
            self._stall(self._run.slow_bus is not None and self._run.slow_bus.is_stalled)
            self.plan_visit()

    def _doom(self, run: _RunningJob, reason: str) -> None:
        run.doom = reason
        self._interconnect.traffic.failing_from_bytes = 0
        self._interconnect.traffic.has_injected_error = True
        run.slow_bus = None
        self.soc.after(0, self._follow_bus)

    def _stop(self, run: _RunningJob) -> None:
        self._end_work()
        run.slow_bus = None
        self._stall(True)

    def _slow_down(self, run: _RunningJob, extra_cycles: int) -> None:
        owed_cycles = run.slow_bus.owed_cycles(self.soc.now) if run.slow_bus else 0
        run.slow_bus = SlowBus(self.soc.now, owed_cycles + extra_cycles, self._beats_left(run))
        self._stall(True)

    def _fail(self, run: _RunningJob) -> None:
        self._interconnect.traffic.failing_from_bytes = 0
        self._let_stop(run)

    def _let_stop(self, job: _RunningJob) -> None:
        """A slow bus takes the last beats of a stopped job at full speed. A hung one never does."""
        if not job.hang:
            job.is_stopping, job.slow_bus = True, None
            self._stall(False)

    def _stall(self, is_stalled: bool) -> None:
        if is_stalled != self._is_stalled:
            self._is_stalled = is_stalled
            self.command(LinkOperation.SET, is_stalled)
