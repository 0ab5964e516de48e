"""What each reset clears and keeps, and the watchdog."""

import pytest

from ringcheck_models import events
from ringcheck_models.block import ResetKind
from ringcheck_protocol.control import ResetCause
from ringcheck_protocol.jobs import AddressSpace, DmaJob, DmaOperation, EngineState
from ringcheck_protocol.registers import InterruptControllerRegisters as Intc
from ringcheck_protocol.registers import IommuRegisters as Iommu
from ringcheck_protocol.registers import MailboxRegisters as Mailbox
from ringcheck_protocol.registers import ResetControllerRegisters as Reset
from ringcheck_protocol.registers import TimerRegisters as Timer
from support.bench_soc import DDR, TENSOR, WINDOW, BenchSoc

CLEARED_BY_WARM = [
    ("intc", Intc.ENABLE),
    ("remap", 4),
    ("reset", Reset.BARK_CYCLES),
    ("reset", Reset.BITE_CYCLES),
]
KEPT_BY_WARM = [
    ("mailbox", Mailbox.BOOT_EPOCH),
    ("mailbox", Mailbox.SUBMITTED),
    ("iommu", Iommu.LENGTH_BYTES),
]
COPY_OUT = DmaJob(
    context_id=1,
    operation=DmaOperation.COPY,
    source_address=TENSOR,
    destination_space=AddressSpace.IOMMU,
    row_bytes=800,
)


@pytest.fixture
def reset(soc):
    """The reset controller of a chip that has been released."""
    soc.blocks["reset"].write(Reset.REQUEST, Reset.REQUEST_RELEASE)
    soc.events.clear()
    soc.cpu_requests.clear()
    return soc.blocks["reset"]


def use_everything(soc):
    for memory in soc.memories.values():
        memory.write(memory.base, b"\x55" * memory.size_bytes)
    soc.map(1, 0, DDR, 800)
    soc.memories["tensor"].write(TENSOR, b"\xaa" * 800)
    for name, offset in CLEARED_BY_WARM + KEPT_BY_WARM:
        soc.blocks[name].write(offset, WINDOW | 1)
    soc.blocks["reset"].write(Reset.FEED, 0)
    soc.blocks["timer"].write(Timer.NOW, 1000)
    soc.blocks["timer"].write(Timer.ALARM, 1)
    soc.start("dma0", COPY_OUT)
    soc.advance(46)
    soc.events.clear()


def check_what_both_resets_do(soc):
    assert soc.blocks["timer"].read(Timer.NOW) == 1046
    assert not any(soc.blocks[name].read(offset) for name, offset in CLEARED_BY_WARM)
    assert soc.blocks["intc"].read(Intc.PENDING) == 0
    soc.settle()
    assert not any(soc.cpu_interrupts.values())
    assert soc.window == {}
    assert [event.kind for event in soc.events] == ["reset", "job_ended"]


def test_the_chip_powers_up_held_and_is_released_once(soc):
    reset = soc.blocks["reset"]
    assert reset.read(Reset.STATUS) == ResetCause.COLD | Reset.STATUS_HELD
    assert not soc.host_interrupt
    for _ in range(2):
        reset.write(Reset.REQUEST, Reset.REQUEST_RELEASE)
    assert reset.read(Reset.STATUS) == ResetCause.COLD
    assert (soc.cpu_requests, soc.events) == (["restart"], [events.ControllerReleased(0, "reset")])


def test_a_warm_reset_does_nothing_to_a_held_chip(soc):
    soc.blocks["reset"].write(Reset.REQUEST, Reset.REQUEST_WARM | Reset.REQUEST_RELEASE)
    assert soc.blocks["reset"].read(Reset.STATUS) == ResetCause.COLD | Reset.STATUS_HELD
    assert (soc.cpu_requests, soc.events) == ([], [])


@pytest.mark.parametrize("injected", [False, True])
def test_warm_reset(soc, reset, injected):
    use_everything(soc)
    if injected:
        reset.inject("warm_reset", 0)
    else:
        reset.write(Reset.REQUEST, Reset.REQUEST_WARM)
    check_what_both_resets_do(soc)
    assert soc.events[0] == events.ChipReset(46, "reset", ResetKind.WARM, ResetCause.WARM_REQUEST)
    assert (reset.read(Reset.STATUS), soc.cpu_requests) == (ResetCause.WARM_REQUEST, ["restart"])
    assert all(soc.blocks[name].read(offset) == WINDOW | 1 for name, offset in KEPT_BY_WARM)
    assert all(memory.data[-1] == 0x55 for memory in soc.memories.values())
    assert (soc.state("dma0"), soc.memories["ddr"].data.count(0xAA)) == (EngineState.DONE, 800)
    assert not soc.host_interrupt


@pytest.mark.parametrize("injected", [False, True])
def test_cold_reset(soc, reset, injected):
    reset.inject("warm_reset", 0)
    use_everything(soc)
    if injected:
        reset.inject("cold_reset", 0)
    else:
        reset.write(Reset.REQUEST, Reset.REQUEST_COLD | Reset.REQUEST_WARM | Reset.REQUEST_RELEASE)
    check_what_both_resets_do(soc)
    assert soc.events[0] == events.ChipReset(46, "reset", ResetKind.COLD, ResetCause.COLD)
    assert reset.read(Reset.STATUS) == ResetCause.COLD | Reset.STATUS_HELD
    assert soc.cpu_requests == ["restart", "hold"]
    assert not any(soc.blocks[name].read(offset) for name, offset in KEPT_BY_WARM)
    assert [name for name, memory in soc.memories.items() if any(memory.data)] == ["ddr"]
    assert soc.state("dma0") == EngineState.IDLE
    assert soc.memories["ddr"].read(DDR, 81) == b"\xaa" * 80 + b"\x55"
    assert soc.blocks["iommu"].translate(1, 0, 1, True) is None
    assert soc.host_interrupt
    assert soc.blocks["mailbox"].read(Mailbox.HOST_INTERRUPT) == 1


@pytest.mark.parametrize(
    ("bits", "names"),
    [
        (0x1, ["dma0"]),
        (0x402, ["dma1", "core2"]),
        (0x1_0100, ["core0", "code_dma"]),
        (0xFFFE_F8FC, []),
    ],
)
def test_each_engine_has_its_reset_bit(soc, reset, bits, names):
    reset.write(Reset.ENGINE_RESET, bits)
    assert soc.events == [events.EngineReset(0, name, stuck=False) for name in names]


def test_a_chip_may_lack_a_kind_of_engine():
    soc = BenchSoc(reset={"code_dma": ""})
    soc.blocks["reset"].write(Reset.ENGINE_RESET, Reset.ENGINE_RESET_CODE_DMA)
    assert soc.events == []


def test_the_watchdog_barks_then_bites_from_the_last_feed(soc, reset):
    reset.write(Reset.BARK_CYCLES, 100)
    reset.write(Reset.BITE_CYCLES, 150)
    for _ in range(3):
        reset.write(Reset.FEED, 0)
        soc.advance(99)
    soc.settle()
    assert soc.events == [
        events.WatchdogBarked(298, "reset"),
        events.ChipReset(348, "reset", ResetKind.WARM, ResetCause.WATCHDOG),
    ]
    assert (soc.pulses, reset.read(Reset.STATUS)) == ([9], ResetCause.WATCHDOG)


@pytest.mark.parametrize(
    ("offset", "left"), [(Reset.BARK_CYCLES, "reset"), (Reset.BITE_CYCLES, "bark")]
)
def test_zero_stops_a_count(soc, reset, offset, left):
    reset.write(Reset.BARK_CYCLES, 100)
    reset.write(Reset.BITE_CYCLES, 150)
    reset.write(Reset.FEED, 0)
    reset.write(offset, 0)
    soc.settle()
    assert [event.kind for event in soc.events] == [left]
