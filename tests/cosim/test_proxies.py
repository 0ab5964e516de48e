"""The same register writes and faults, on the models and through the bridge."""

import dataclasses
import random

import pytest

from ringcheck.cosim.simulation import Simulation
from ringcheck.cosim.slow_bus import SlowBus
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform
from ringcheck_models.block import BusError
from ringcheck_models.events import ChipReset, JobEnded, JobOutcome, WatchdogBarked
from ringcheck_protocol.jobs import AddressSpace, DmaJob, DmaOperation, EngineState
from ringcheck_protocol.registers import (
    EngineRegisters,
    InterruptControllerRegisters,
    IommuRegisters,
    MailboxRegisters,
)
from ringcheck_protocol.registers import ResetControllerRegisters as ResetRegisters

NPU = load_platform("npu")
RECORD, TENSOR, DDR = (NPU.memories[name].base for name in ("dtcm", "tensor", "ddr"))
DEVICE_ADDRESS, DMA_LINE = 0x8000, 16
REGISTERS = {
    "dma0": EngineRegisters,
    "reset": ResetRegisters,
    "mailbox": MailboxRegisters,
    "iommu": IommuRegisters,
    "intc": InterruptControllerRegisters,
}
FILL = DmaJob(operation=DmaOperation.FILL, destination_address=TENSOR, row_bytes=4096, pattern=7)


@pytest.fixture(scope="module")
def simulation():
    with Simulation(NPU, ["all"], pytest.fail) as simulation:
        yield simulation


class Chip:
    """Its controller is never left to run."""

    def __init__(self, platform):
        self.machine = Machine(platform)
        self.inject = self.machine.inject

    def address(self, register):
        block, name = register.split(".")
        return NPU.blocks[block].base + getattr(REGISTERS[block], name)

    def __getitem__(self, register):
        return self.machine.read_register(self.address(register))

    def __setitem__(self, register, value):
        self.machine.write_register(self.address(register), value)

    def wait(self, cycles):
        self.machine.hold_cpu()
        self.machine.run(cycles)

    def start(self, job=FILL, at=RECORD):
        self.machine.write(RECORD, job.pack())
        self["dma0.START"] = at

    def map(self, physical_address, is_allowed=True):
        self["iommu.DEVICE_ADDRESS"] = DEVICE_ADDRESS
        self["iommu.PHYSICAL_ADDRESS"] = physical_address
        self["iommu.LENGTH_BYTES"] = 0x4000
        permissions = IommuRegisters.UPDATE_READ | IommuRegisters.UPDATE_WRITE
        self["iommu.UPDATE"] = 1 | permissions * is_allowed

    def events(self, kind):
        return [event for event in self.machine.event_log if isinstance(event, kind)]

    def story(self):
        """All but when things happened, how far a stopped job got, and the words of a reason."""
        story = []
        for event in self.machine.event_log:
            event = dataclasses.replace(event, cycle=0)
            if isinstance(event, JobEnded):
                whole_bytes = event.written_bytes * (event.outcome is JobOutcome.DONE)
                event = dataclasses.replace(event, written_bytes=whole_bytes, reason="")
            story.append(event)
        seen = ("dma0.STATE", "intc.PENDING", "iommu.FAULTS", "reset.STATUS")
        return story, [self[register] for register in seen], self.machine.host_interrupt


@pytest.fixture
def rtl(simulation):
    return Chip(simulation.platform)


def stop_by(chip, how):
    if how == "abort":
        chip["dma0.ABORT"] = 1
    elif how == "start":
        chip.start()
    elif how == "cold":
        chip.inject("reset", "cold_reset")
    elif how == "warm":
        chip["reset.REQUEST"] = ResetRegisters.REQUEST_RELEASE
        chip.inject("reset", "warm_reset")
    if how in ("warm", "reset"):
        chip["reset.ENGINE_RESET"] = 1


@pytest.mark.parametrize("how", ["nothing", "abort", "start", "reset", "warm", "cold"])
@pytest.mark.parametrize("is_armed", [True, False])
def test_every_fault_and_cure_tells_the_models_story(simulation, is_armed, how):
    job = dataclasses.replace(FILL, row_bytes=2048)
    for fault in NPU.blocks["dma0"].block_type.faults:
        stories = []
        for chip in (Chip(NPU), Chip(simulation.platform)):
            if is_armed:
                chip.inject("dma0", fault, 3000)
            chip.start(job)
            chip.wait(20)
            if not is_armed:
                chip.inject("dma0", fault, 3000)
            chip.wait(90)
            stop_by(chip, how)
            chip.wait(1000)
            early = chip.story()
            chip.wait(3000)
            stories.append((early, chip.story()))
        assert stories[1] == stories[0], fault


def random_job(dice):
    row_bytes = dice.choice([1, 7, 8, 61, 300])
    sides = {}
    for side, offset in (("source", 0x1000), ("destination", 0x3000)):
        space = dice.choice(list(AddressSpace))
        base = TENSOR if space is AddressSpace.BUS else DEVICE_ADDRESS
        sides |= {
            f"{side}_space": space,
            f"{side}_address": base + offset + dice.randrange(-40, 40),
            f"{side}_row_stride": dice.randrange(-400, 400),
            f"{side}_plane_stride": dice.choice([-900, 0, 1001, 0x7000_0000]),
        }
    return DmaJob(
        context_id=1,
        operation=dice.choice(list(DmaOperation)),
        row_bytes=row_bytes,
        rows=dice.randint(1, 4),
        planes=dice.randint(1, 2),
        pattern=dice.getrandbits(32),
        **sides,
    )


def test_random_jobs_leave_the_models_bytes(simulation):
    results = []
    for chip in (Chip(NPU), Chip(simulation.platform)):
        dice = random.Random(1)
        for base in (TENSOR, DDR):
            chip.machine.write(base, dice.randbytes(0x5000))
        chip.map(DDR + 3)
        for _ in range(40):
            chip.start(random_job(dice))
            chip.wait(1000)
        results.append((chip.story(), [chip.machine.read(base, 0x5000) for base in (TENSOR, DDR)]))
    assert results[1] == results[0]
    assert {end.outcome for end in chip.events(JobEnded)} == {JobOutcome.DONE, JobOutcome.ERROR}


@pytest.mark.parametrize("at", [RECORD + 1, RECORD - 4, TENSOR])
def test_a_start_with_no_record_tells_the_models_story(rtl, at):
    model = Chip(NPU)
    for chip in (model, rtl):
        chip.start(at=at)
        chip.wait(500)
    assert rtl.story() == model.story()


def test_removing_a_mapping_ends_a_running_job(rtl):
    rtl.map(DDR)
    rtl.start(
        dataclasses.replace(
            FILL,
            context_id=1,
            destination_space=AddressSpace.IOMMU,
            destination_address=DEVICE_ADDRESS,
            row_bytes=0x4000,
        )
    )
    rtl.wait(1500)
    rtl.map(DDR, is_allowed=False)
    rtl.wait(1500)
    (end,) = rtl.events(JobEnded)
    assert (end.outcome, end.injected, rtl["iommu.FAULTS"]) == (JobOutcome.ERROR, False, 1)
    assert 0 < end.written_bytes == 4 * rtl.machine.read(DDR, 0x4000).count(7) < 0x4000


def test_the_interrupt_comes_in_the_cycle_that_the_job_ends(simulation):
    left_alone = Chip(simulation.platform)
    left_alone.start()
    left_alone.wait(1000)
    (end,) = left_alone.events(JobEnded)

    watched = Chip(simulation.platform)
    watched.start()
    while not watched["intc.PENDING"] >> DMA_LINE:
        watched.wait(1)
        watched.machine.blocks["dma0"].visit()
    assert watched.machine.now == end.cycle > FILL.row_bytes // 8


@pytest.mark.parametrize("row_bytes", [1, 4096])
def test_a_late_job_shows_progress_and_takes_that_much_longer(simulation, row_bytes):
    job = dataclasses.replace(FILL, row_bytes=row_bytes)
    prompt = Chip(simulation.platform)
    prompt.start(job)
    prompt.wait(1000)

    late, clocks = Chip(simulation.platform), simulation.clocks
    late.inject("dma0", "late", 200_000)
    late.start(job)
    progress = set()
    for _ in range(20):
        progress.add(late["dma0.PROGRESS"])
        late.wait(10_000)
    late.wait(1000)
    assert len(progress) == 20
    extra_cycles = late.events(JobEnded)[0].cycle - prompt.events(JobEnded)[0].cycle
    assert abs(extra_cycles - 200_000) < 100
    assert simulation.clocks - clocks < 5000


def test_a_hung_job_stands_still_and_costs_no_clocks(simulation, rtl):
    rtl.start()
    rtl.wait(200)
    rtl.inject("dma0", "hang")
    before = rtl["dma0.PROGRESS"], rtl.machine.read(TENSOR, 4096)
    clocks = simulation.clocks
    rtl.wait(5_000_000)
    assert (rtl["dma0.PROGRESS"], rtl.machine.read(TENSOR, 4096)) == before
    assert rtl["dma0.STATE"] == EngineState.BUSY
    assert simulation.clocks - clocks < 100


@pytest.mark.parametrize(("stall_cycles", "work_cycles"), [(1, 0), (5000, 1), (99_999, 70_000)])
def test_a_slow_bus_stalls_for_exactly_its_cycles(stall_cycles, work_cycles):
    bus, now, is_stalled = SlowBus(0, stall_cycles, work_cycles), 0, True
    while not bus.has_ended:
        stall_cycles -= (bus.next_cycle - now) * is_stalled
        now = bus.next_cycle
        is_stalled = bus.advance(now)
    assert (stall_cycles, is_stalled) == (0, False)


def test_the_watchdog_acts_in_the_models_cycles_and_costs_no_clocks(simulation, rtl):
    model, clocks = Chip(NPU), simulation.clocks
    for chip in (model, rtl):
        chip["reset.REQUEST"] = ResetRegisters.REQUEST_RELEASE
        chip["reset.BARK_CYCLES"], chip["reset.BITE_CYCLES"] = 1_000_000, 3_000_000
        for _ in range(2):
            chip["reset.FEED"] = 0
            chip.wait(999_999)
        chip.wait(2_000_001)
    assert list(rtl.machine.event_log) == list(model.machine.event_log)
    assert [event.cycle for event in rtl.events((WatchdogBarked, ChipReset))] == [
        1_999_999,
        3_999_999,
    ]
    assert simulation.clocks - clocks < 100


def test_the_mailbox_tells_the_models_story(rtl):
    model = Chip(NPU)
    for chip in (model, rtl):
        for name in ("SUBMITTED", "CONSUMED", "REQUEST", "HOST_INTERRUPT", "HOST_INTERRUPT"):
            chip[f"mailbox.{name}"] = 0x1234
            chip["iommu.LENGTH_BYTES"] = chip[f"mailbox.{name}"] + chip["intc.PENDING"]
        chip["mailbox.HOST_INTERRUPT"] = 0
        chip.inject("reset", "cold_reset")
        chip.inject("mailbox", "spurious_doorbell")
        with pytest.raises(BusError):
            chip.machine.read_register(NPU.blocks["mailbox"].base + 0xFC)
    assert rtl.story() == model.story()


def test_only_a_snapshot_from_before_power_on_can_be_restored(rtl):
    unpowered = rtl.machine.snapshot()
    rtl["mailbox.BOOT_EPOCH"] = 5
    later = rtl.machine.snapshot()
    rtl["mailbox.BOOT_EPOCH"] = 6
    rtl.machine.restore(later)
    with pytest.raises(RuntimeError, match="cannot go back"):
        rtl["mailbox.BOOT_EPOCH"]
    rtl.machine.restore(unpowered)
    assert rtl["mailbox.BOOT_EPOCH"] == 0
