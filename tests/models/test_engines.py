"""The life of a job and its faults, on a channel and on a core alike."""

import pytest

from ringcheck.machine.state import capture
from ringcheck_models import events
from ringcheck_models.events import JobOutcome
from ringcheck_protocol.jobs import ComputeJob, ComputeOperation, DmaJob, DmaOperation, EngineState
from ringcheck_protocol.registers import EngineRegisters as Registers
from ringcheck_protocol.registers import ResetControllerRegisters as Reset
from support.bench_soc import DTCM, TENSOR, BenchSoc

SETUP, WORK, TOTAL_BYTES = 32, 8000, 32000
OUTPUT = TENSOR + 0x2_0000
# Each takes WORK cycles to write TOTAL_BYTES of 7, and a quarter of them in each quarter.
JOBS = {
    "dma1": DmaJob(
        operation=DmaOperation.FILL,
        destination_address=OUTPUT,
        destination_row_stride=32,
        row_bytes=32,
        rows=1000,
        pattern=0x0707_0707,
    ),
    "core1": ComputeJob(
        operation=ComputeOperation.MATRIX,
        channel_groups=1,
        last_group_lanes=16,
        input_address=TENSOR,
        weights_address=TENSOR,
        scales_address=TENSOR,
        output_address=OUTPUT,
        input_height=2000,
        input_channels=16,
        output_min=7,
        output_max=7,
    ),
}


class EngineBench:
    def __init__(self, name):
        self.soc = BenchSoc()
        self.name, self.job, self.block = name, JOBS[name], self.soc.blocks[name]
        self.request(Reset.REQUEST_RELEASE)
        self.soc.events.clear()

    def start(self, cycles=SETUP + WORK // 4):
        self.soc.start(self.name, self.job)
        self.soc.advance(cycles)

    def inject(self, fault, cycles=0):
        self.block.inject(fault, cycles)

    def request(self, bits):
        self.soc.blocks["reset"].write(Reset.REQUEST, bits)

    def reset_engine(self):
        self.soc.blocks["reset"].write(Reset.ENGINE_RESET, 0x202)

    def written(self):
        data = self.soc.memories["tensor"].read(OUTPUT, TOTAL_BYTES + 8).rstrip(b"\0")
        assert data == b"\7" * len(data)
        return len(data)

    def end(self):
        """Let everything happen, and check that the one JobEnded tells the truth."""
        self.soc.settle()
        (ended,) = self.soc.events_of(events.JobEnded)
        assert ended.written_bytes == self.written()
        assert self.soc.pulses == [self.block.placement.interrupt] * ended.interrupted
        assert bool(ended.reason) == (ended.outcome is JobOutcome.ERROR)
        assert self.state.name == ended.outcome.name.replace("RESET", "IDLE")
        return ended.outcome, ended.cycle, ended.written_bytes, ended.interrupted

    @property
    def state(self):
        return self.soc.state(self.name)

    @property
    def progress(self):
        return self.block.read(Registers.PROGRESS)


@pytest.fixture(params=JOBS)
def engine(request):
    return EngineBench(request.param)


CUT = SETUP + WORK // 4
FINISHED = (JobOutcome.DONE, SETUP + WORK, TOTAL_BYTES, True)


def test_a_job_lands_while_it_runs(engine):
    assert engine.state == EngineState.IDLE
    engine.start(0)
    assert engine.soc.events == [events.JobStarted(0, engine.name, DTCM, engine.job)]
    engine.soc.memories["dtcm"].clear()
    assert (engine.state, engine.written()) == (EngineState.BUSY, 0)
    engine.soc.advance(SETUP + WORK - 1)
    assert engine.state == EngineState.BUSY
    assert 0 < engine.written() < TOTAL_BYTES
    assert engine.end() == FINISHED


def test_start_is_ignored_while_busy_and_abort_while_not(engine):
    engine.start()
    engine.block.write(Registers.START, 12)
    assert engine.soc.events[-1] == events.StartIgnored(CUT, engine.name, 12)
    engine.soc.settle()
    engine.block.write(Registers.ABORT, 0)
    assert engine.end() == FINISHED


@pytest.mark.parametrize("address", [DTCM + 2, DTCM - 4, DTCM + (32 << 10) - 60, TENSOR])
def test_a_record_must_be_aligned_and_in_data_tcm(engine, address):
    engine.block.write(Registers.START, address)
    assert engine.soc.events == [events.JobStarted(0, engine.name, address, None)]
    assert engine.state == EngineState.BUSY
    assert engine.end() == (JobOutcome.ERROR, SETUP, 0, True)


def test_abort_is_silent_and_cannot_be_put_off(engine):
    engine.start()
    engine.block.write(Registers.ABORT, 0)
    engine.soc.advance(15)
    engine.block.write(Registers.ABORT, 0)
    engine.inject("late", 500)
    engine.inject("error")
    assert engine.end() == (JobOutcome.ABORTED, CUT + 16, TOTAL_BYTES // 4, False)


def test_an_engine_reset_drops_the_job(engine):
    engine.start()
    engine.reset_engine()
    assert engine.end() == (JobOutcome.RESET, CUT, TOTAL_BYTES // 4, False)
    own = [event.kind for event in engine.soc.events if event.source == engine.name]
    assert own == ["job_started", "engine_reset", "job_ended"]


@pytest.mark.parametrize("armed", [False, True])
@pytest.mark.parametrize(
    ("fault", "resets_survived"), [("hang", 0), ("stuck", 1), ("stuck_until_cold", 2)]
)
def test_hangs_and_their_cures(engine, fault, resets_survived, armed):
    soc = engine.soc
    if armed:
        engine.inject(fault)
    engine.start()
    engine.inject("hang" if armed else fault)
    progress = engine.progress
    engine.block.write(Registers.ABORT, 0)
    engine.inject("error")
    soc.advance(10**6)
    assert soc.events_of(events.JobHung) == [events.JobHung(0 if armed else CUT, engine.name)]
    assert (engine.state, engine.progress) == (EngineState.BUSY, progress)
    assert engine.written() == (0 if armed else TOTAL_BYTES // 4)
    for survived in range(3):
        engine.reset_engine()
        stuck = survived < resets_survived
        assert events.EngineReset(soc.now, engine.name, stuck) in soc.events
        assert engine.state == (EngineState.BUSY if stuck else EngineState.IDLE)
        engine.request(Reset.REQUEST_WARM if survived == 0 else Reset.REQUEST_COLD)
        assert (engine.state == EngineState.BUSY) == (stuck and survived == 0)
    assert [event.outcome for event in soc.events_of(events.JobEnded)] == [JobOutcome.RESET]
    assert soc.run(engine.name, engine.job).outcome is JobOutcome.DONE


def test_a_hang_overtakes_an_abort(engine):
    engine.start()
    engine.block.write(Registers.ABORT, 0)
    engine.inject("hang")
    engine.soc.settle()
    assert engine.state == EngineState.BUSY


def test_an_error_ends_a_running_job_at_once(engine):
    engine.start()
    engine.inject("error")
    assert engine.end() == (JobOutcome.ERROR, CUT, TOTAL_BYTES // 4, True)
    assert engine.soc.events[-1].injected


def test_an_armed_error_strikes_half_way_through_one_job(engine):
    engine.inject("error")
    engine.start()
    assert engine.end() == (JobOutcome.ERROR, SETUP + WORK // 2, TOTAL_BYTES // 2, True)
    assert engine.soc.events[-1].injected
    assert engine.soc.run(engine.name, engine.job).outcome is JobOutcome.DONE


def test_a_bad_job_keeps_its_own_reason(engine):
    engine.inject("error")
    ended = engine.soc.run(engine.name, engine.job.replace(operation=0))
    assert (ended.reason, ended.injected) == ("operation 0 is unknown", False)


@pytest.mark.parametrize("armed", [False, True])
def test_a_late_job_keeps_advancing_in_few_slices(engine, armed):
    if armed:
        engine.inject("late", 10**7)
    engine.start()
    if not armed:
        engine.inject("late", 10**7)
    seen = set()
    for _ in range(1000):
        seen.add(engine.progress)
        engine.soc.advance(10_000)
    assert len(seen) == 1000
    assert engine.end() == (JobOutcome.DONE, SETUP + WORK + 10**7, TOTAL_BYTES, True)
    assert engine.soc.tickets_issued <= 9


def test_a_late_job_earns_its_bytes_more_slowly(engine):
    engine.start(SETUP)
    engine.inject("late", WORK)
    engine.soc.advance(WORK)
    engine.reset_engine()
    assert engine.end() == (JobOutcome.RESET, SETUP + WORK, TOTAL_BYTES // 2, False)


@pytest.mark.parametrize("armed", [False, True])
def test_a_dropped_interrupt_changes_nothing_else(engine, armed):
    if armed:
        engine.inject("drop_interrupt")
    engine.start()
    if not armed:
        engine.inject("drop_interrupt")
    assert engine.end() == (*FINISHED[:3], False)
    assert engine.soc.run(engine.name, engine.job).interrupted


@pytest.mark.parametrize(
    ("between", "survives"),
    [
        (lambda engine: engine.reset_engine(), True),
        (lambda engine: engine.request(Reset.REQUEST_WARM), True),
        (lambda engine: engine.request(Reset.REQUEST_COLD), False),
        (lambda engine: engine.inject("disarm"), False),
    ],
)
def test_what_withdraws_armed_faults(engine, between, survives):
    engine.inject("drop_interrupt")
    engine.inject("late", 9)
    between(engine)
    engine.start()
    assert engine.end() == (JobOutcome.DONE, SETUP + WORK + 9 * survives, TOTAL_BYTES, not survives)


def test_a_snapshot_in_mid_job_repeats_it(engine):
    engine.start()
    saved = capture(engine.soc)
    engine.inject("stuck_until_cold")
    for _ in range(2):
        saved.restore()
        assert engine.end() == FINISHED
