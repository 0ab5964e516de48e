"""SHARE: jobs that others slow down, and the channels' priority at DDR."""

from ringcheck.conformance.case import case
from ringcheck.targets.npu.driver.device import ALL_FEATURES
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import Boot
from ringcheck.targets.npu.stimuli.fault_helpers import long_fill, start_long
from ringcheck.targets.npu.stimuli.lanes import (
    Lane,
    all_end_with,
    ends_with,
    engine_counts,
    make_lane,
    make_lanes,
)
from ringcheck.targets.npu.stimuli.probe import NpuProbe
from ringcheck.targets.npu.stimuli.soc import set_mhz
from ringcheck.targets.npu.stimuli.workloads import require_unfinished
from ringcheck.targets.npu.stimuli.workspace import SHARE, changed, copy
from ringcheck_protocol.constants import PRIORITY_LEVELS, Feature, Status
from ringcheck_protocol.registers import ARBITER_BASE, DdrArbiterRegisters

_ROW_BYTES, _ROWS = 2048, 32
_CROWDED_BYTES = 32 * 1024
_PATIENCE_CYCLES = 150_000_000


def _read_one_row(probe: NpuProbe) -> None:
    """Every channel copies it many times, and a core works in the next share meanwhile."""
    lane, context = make_lane(probe), probe.context(_ROW_BYTES)
    counts = engine_counts(probe)
    row, size_bytes = probe.buffer(context, _ROW_BYTES), _ROW_BYTES * _ROWS
    queues = [
        probe.queue(context) for _ in range(min(counts["dma"], probe.capabilities.max_queues - 1))
    ]
    copies = probe.buffer(context, bytes(size_bytes * len(queues)))
    probe.expect(queues[0], copy(row, SHARE, _ROW_BYTES), Status.OK)
    spec = copy(SHARE, copies, _ROW_BYTES, rows=_ROWS, destination_row_stride=_ROW_BYTES)
    names = [
        probe.submit(queue, changed(spec, destination_offset=number * size_bytes))
        for number, queue in enumerate(queues)
    ]
    if "core" in counts:
        lane.expect(lane.work("core", 9, slow=True), Status.OK)
        lane.expect_result("core", 9)
    all_end_with(probe, names, Status.OK)
    probe.equal("the copies", probe.read(copies), probe.read(row) * _ROWS * len(queues))


@case("SHARE-001")
def jobs_share_a_bank(probe: NpuProbe) -> None:
    """Have every channel read the same 2 KiB of a share at once, beside a core's job."""
    _read_one_row(probe)


@case("SHARE-001")
def every_bank_is_busy(probe: NpuProbe) -> None:
    """While another user keeps every bank busy, run jobs in tensor TCM on each kind of engine."""
    probe.lasting_fault("banks", "busy_banks", 0xFFFF_FFFF)
    _read_one_row(probe)


@case("SHARE-001")
def ddr_is_crowded(probe: NpuProbe) -> None:
    """Copy 32 KiB at the highest frequency, while traffic that outranks it wants all of DDR."""
    lane = make_lane(probe)
    source, destination = (probe.buffer(lane.context, _CROWDED_BYTES) for _ in range(2))
    # On the reference chip, the job then outlasts every timeout.
    set_mhz(probe, 0xFFFF)
    probe.fault("arbiter", "traffic_priority", PRIORITY_LEVELS)
    probe.lasting_fault("arbiter", "traffic", 100)
    name = lane.submit(copy(source, destination, _CROWDED_BYTES))
    ends_with(probe, name, Status.OK, _PATIENCE_CYCLES)
    probe.equal("the copy", probe.read(destination), probe.read(source))


def _start_ranked(lane: Lane, spec: CommandSpec) -> None:
    """No other job waits, so the device has no cause to change PRIORITY after START."""
    probe = lane.probe
    job = start_long(lane, spec)
    require_unfinished(probe, job.name)
    assert job.engine is not None
    channel = list(probe.engines("dma")).index(job.engine)
    address = ARBITER_BASE + DdrArbiterRegisters.PRIORITY + 4 * channel
    expected = probe.session.queues[lane.queue].raw.plan.priority
    what = f"PRIORITY of {job.engine}, with a job of queue {lane.index}"
    probe.equal(what, probe.raw.transport.read_register(address), expected)


@case("SHARE-002")
def each_priority_on_each_channel(probe: NpuProbe) -> None:
    """Without the grant, give the channels long fills from queues of each priority in turn."""
    probe.play(Boot(ALL_FEATURES & ~Feature.DDR_PRIORITY))
    lanes = make_lanes(probe, PRIORITY_LEVELS)
    spec, channels = long_fill(lanes[0]), engine_counts(probe)["dma"]
    for first in range(len(lanes)):
        running = (lanes[first:] + lanes[:first])[:channels]
        for lane in running:
            _start_ranked(lane, spec)
        for lane in running:
            lane.reset()


@case("SHARE-002", features=Feature.PRIORITIES)
def priority_after_a_reset(probe: NpuProbe) -> None:
    """Start a long fill of the top priority, reset warm, and start another, in a call if it can."""
    lane = make_lane(probe, priorities=(PRIORITY_LEVELS - 1,))
    spec = long_fill(lane)
    _start_ranked(lane, spec)
    probe.reset()
    _start_ranked(lane, lane.call(spec) if probe.offers(Feature.COMMAND_BUFFERS) else spec)
