"""ECC: flipped bits in tensor TCM and in slots."""

from ringcheck.conformance.case import case
from ringcheck.targets.npu.driver.device import ALL_FEATURES
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import Boot
from ringcheck.targets.npu.steps.objects import Free
from ringcheck.targets.npu.steps.services import ResumeDevice, SuspendDevice
from ringcheck.targets.npu.stimuli.fault_helpers import expect_no_reset, fail_job, start
from ringcheck.targets.npu.stimuli.lanes import (
    Lane,
    ends_with,
    engine_counts,
    label,
    make_lane,
    make_lanes,
    outcome,
)
from ringcheck.targets.npu.stimuli.probe import NpuProbe, command
from ringcheck.targets.npu.stimuli.workloads import mapped_slots
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import PAGE_BYTES, RESPONSE_CYCLES, Feature, Status
from ringcheck_protocol.control import FaultCause
from ringcheck_protocol.registers import ECC_BASE, EccUnitRegisters

_READ_BYTES = 16
"""Every `_reader` reads this much of the start of its share."""


def _reader(lane: Lane, kind: str) -> CommandSpec:
    if kind == "core":
        return lane.work("core", 1)
    fields = {"destination_offset": lane.offset, "row_bytes": _READ_BYTES}
    return CommandSpec(Opcode.COPY, {"source": "tensor", "destination": lane.buffer, **fields})


def _corrupt(lane: Lane, offset: int = _READ_BYTES - 1) -> None:
    lane.probe.fault("ecc", "uncorrectable", lane.share_address + offset)


def _rewrite(lane: Lane) -> None:
    fill = command(Opcode.FILL, destination="tensor", row_bytes=_READ_BYTES, pattern=0x2121_2121)
    lane.expect(fill, Status.OK)


def _expect_not_ok(lane: Lane, name: str, when: str) -> None:
    probe = lane.probe
    probe.wait(name)
    expected = f"{label(probe, name)}, which reads a byte corrupted {when}: any status but OK"
    probe.check(outcome(probe, name) != Status.OK.name, expected, "OK")
    lane.reset()


def _counts(probe: NpuProbe) -> tuple[int, int]:
    read = probe.raw.transport.read_register
    return (
        read(ECC_BASE + EccUnitRegisters.CORRECTABLE),
        read(ECC_BASE + EccUnitRegisters.UNCORRECTABLE),
    )


@case("ECC-001")
def corrupted_before_or_during_a_job(probe: NpuProbe) -> None:
    """Corrupt a byte before each kind of job reads it, and while one does."""
    lane = make_lane(probe)
    for kind in engine_counts(probe):
        _corrupt(lane)
        _expect_not_ok(lane, lane.submit(_reader(lane, kind)), "before it")
        with probe.preparing():
            _rewrite(lane)
        job = start(lane, kind, "late", 100_000, spec=_reader(lane, kind))
        if not job.is_running:
            probe.skip("the job was over before its fault was due")
        _corrupt(lane)
        _expect_not_ok(lane, job.name, "as it runs")
        with probe.preparing():
            _rewrite(lane)


@case("ECC-001")
def corrupted_bytes_stay_corrupted(probe: NpuProbe) -> None:
    """Corrupt both ends of a share, and read them after a failure, a new share and a suspend."""
    neighbour = probe.context(64)
    context = probe.context(64)
    address = probe.raw.reply().value
    lane = Lane(probe, context, probe.queue(context), probe.buffer(context, 64), address, 0)

    def read_ends(when: str) -> None:
        for offset in (0, 63):
            fields = {"source_offset": offset, "row_bytes": 1}
            spec = CommandSpec(
                Opcode.COPY, {"source": "tensor", "destination": lane.buffer} | fields
            )
            _expect_not_ok(lane, lane.submit(spec), when)

    for offset in (0, 63):
        _corrupt(lane, offset)
    probe.run(RESPONSE_CYCLES)
    read_ends("long before")
    for size_bytes in (64, 128):
        probe.play(Free(neighbour))
        neighbour = probe.context(size_bytes)
    read_ends("before another share was made")
    if probe.offers(Feature.SUSPEND):
        with probe.preparing():
            probe.play(SuspendDevice())
            probe.play(ResumeDevice())
        read_ends("before a suspend")


def _expect_cause(lane: Lane, cause: FaultCause, what: str) -> None:
    probe = lane.probe
    fault = probe.raw.fault()
    probe.equal(f"the cause of {what}", fault.cause, cause)
    probe.equal(f"the queue blamed for {what}", fault.queue, lane.index)
    lane.reset()


@case("ECC-002")
def cause_and_cure(probe: NpuProbe) -> None:
    """Without the grant, fail each kind of job on a corrupted byte, then otherwise; rewrite."""
    probe.play(Boot(ALL_FEATURES & ~Feature.ECC))
    lane, other = make_lanes(probe, 2, contexts=2)
    for kind in engine_counts(probe):
        _corrupt(lane)
        lane.expect(_reader(lane, kind), Status.ENGINE_ERROR)
        _expect_cause(lane, FaultCause.MEMORY_ERROR, f"a {kind} job's failure on a corrupted byte")
        fail_job(other, kind, "error")
        _expect_cause(other, FaultCause.ENGINE_ERROR, f"the next {kind} job's own failure")
        other.expect_working(kind)
        _rewrite(lane)
        lane.expect(_reader(lane, kind), Status.OK)
    probe.equal("the rewritten bytes", lane.result("dma"), b"\x21" * _READ_BYTES)
    expect_no_reset(probe)


@case("ECC-002")
def jobs_beside_a_memory_error(probe: NpuProbe) -> None:
    """While another context's job runs, fail one on a corrupted byte. That job ends, or fails
    too."""
    lane, other = make_lanes(probe, 2, contexts=2)
    counts = engine_counts(probe)
    if sum(counts.values()) < 2:
        probe.skip("the device has one engine")
    kind = "dma" if counts["dma"] > 1 else "core"
    _corrupt(lane)
    for fails in (False, True):
        job = start(other, kind, "late", 300_000)
        lane.expect(_reader(lane, "dma"), Status.ENGINE_ERROR)
        _expect_cause(lane, FaultCause.MEMORY_ERROR, "a failure on a corrupted byte")
        if fails:
            job.inject("error")
            ends_with(probe, job.name, Status.ENGINE_ERROR)
            _expect_cause(other, FaultCause.ENGINE_ERROR, "another engine's own failure")
        else:
            ends_with(probe, job.name, Status.OK)
            other.expect_result(kind, 0x11)


@case("ECC-003")
def new_share_over_corrupted_bytes(probe: NpuProbe) -> None:
    """Corrupt the ends and middle of tensor TCM, in a share or free, and make a share of it all."""
    size_bytes = probe.capabilities.tensor_bytes // 64 * 64
    context = probe.context(size_bytes)
    address, offsets = probe.raw.reply().value, (0, size_bytes // 2 - 1, size_bytes - 1)
    probe.fault("ecc", "uncorrectable", address + offsets[0])
    probe.play(Free(context))
    probe.fault("ecc", "uncorrectable", address + offsets[1])
    probe.reset()
    probe.fault("ecc", "uncorrectable", address + offsets[2])
    context = probe.context(size_bytes)
    queue, buffer = probe.queue(context), probe.buffer(context, b"\xff" * len(offsets))
    for number, offset in enumerate(offsets):
        fields = {"source_offset": offset, "destination_offset": number, "row_bytes": 1}
        spec = CommandSpec(Opcode.COPY, {"source": "tensor", "destination": buffer, **fields})
        probe.expect(queue, spec, Status.OK, f"a COPY of byte {offset:,} of a new share")
    probe.expect_data(buffer, bytes(len(offsets)))


def _corrupt_slots(probe: NpuProbe, offset: int) -> None:
    slots = mapped_slots(probe)
    if not slots:
        probe.skip("the firmware has mapped no slot")
    for slot in slots:
        probe.fault("ecc", "uncorrectable", slot * PAGE_BYTES + offset)


@case("ECC-004")
def corrupted_slots(probe: NpuProbe) -> None:
    """Corrupt every mapped slot: while idle, with commands in hand, and before a request."""
    lane = make_lane(probe)
    lane.expect_working()
    faults = probe.raw.fault().count
    for byte, kind in enumerate(engine_counts(probe), 1):
        _corrupt_slots(probe, 0)
        lane.expect_working(kind, byte)
        names = lane.submit_together([lane.work(kind, byte + 8, slow=True)] * 3)
        for offset in (PAGE_BYTES - 1, 64, 5):
            probe.run(1500)
            _corrupt_slots(probe, offset)
        for name in names:
            ends_with(probe, name, Status.OK)
        lane.expect_result(kind, byte + 8)
    for _ in range(2):
        _corrupt_slots(probe, 8)
        lane.reset()
    expect_no_reset(probe)
    probe.equal("the fault count", probe.raw.fault().count, faults)


def _expect_scrubbed(probe: NpuProbe, address: int, when: str) -> None:
    """A second error in the word is uncorrectable unless SCRUB was written after the first."""
    probe.run(RESPONSE_CYCLES)
    before = _counts(probe)[1]
    probe.fault("ecc", "correctable", address)
    probe.check(
        _counts(probe)[1] == before,
        f"SCRUB within {RESPONSE_CYCLES:,} cycles of {when}",
        "a second error in the same word was uncorrectable",
    )


@case("ECC-005")
def errors_in_one_word(probe: NpuProbe) -> None:
    """Without the grant, flip a bit of one word again and again, at the last while suspended."""
    probe.play(Boot(ALL_FEATURES & ~Feature.ECC))
    address = make_lane(probe).share_address
    probe.fault("ecc", "correctable", address)
    _expect_scrubbed(probe, address + 7, "a correctable error")
    _expect_scrubbed(probe, address, "a second correctable error")
    if probe.offers(Feature.SUSPEND):
        probe.run(RESPONSE_CYCLES)
        with probe.preparing():
            probe.play(SuspendDevice())
        probe.fault("ecc", "correctable", address)
        _expect_scrubbed(probe, address, "a correctable error while suspended")


@case("ECC-005")
def error_before_an_announcement(probe: NpuProbe) -> None:
    """Flip a bit just before a warm reset, and again after the announcement, with no HELLO."""
    address = make_lane(probe).share_address
    probe.fault("ecc", "correctable", address)
    probe.reset(recover=False)
    probe.announcement()
    _expect_scrubbed(probe, address, "the announcement after a correctable error")


def _expect_counts(probe: NpuProbe, when: str) -> None:
    def shown() -> tuple[int, int]:
        page = probe.status()
        return page.correctable_errors, page.uncorrectable_errors

    probe.run_until(lambda: shown() == _counts(probe), RESPONSE_CYCLES, polls=8)
    what = f"correctable_errors and uncorrectable_errors {RESPONSE_CYCLES:,} cycles after {when}"
    probe.equal(what, shown(), _counts(probe))


@case("ECC-006")
def errors_are_counted(probe: NpuProbe) -> None:
    """Cause errors of each kind, singly and together, then before a warm reset and a cold one."""
    address = make_lane(probe).share_address
    bursts = (["correctable"], ["uncorrectable"], ["correctable"] * 3 + ["uncorrectable"])
    for burst in bursts:
        for fault in burst:
            probe.fault("ecc", fault, address)
            address += 8
        _expect_counts(probe, f"{len(burst)} more errors")
    for kind in ("warm", "cold"):
        address += 8
        probe.fault("ecc", "correctable", address)
        probe.reset(kind, recover=False)
        probe.announcement()
        _expect_counts(probe, f"a {kind} boot")
