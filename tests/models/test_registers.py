"""The blocks that are not engines, and the platform keys of all."""

import pytest

from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform
from ringcheck_models import events
from ringcheck_models.block import BusError, CpuInterrupt
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.registers import ChipInfoRegisters as Info
from ringcheck_protocol.registers import InterruptControllerRegisters as Intc
from ringcheck_protocol.registers import IommuRegisters as Iommu
from ringcheck_protocol.registers import MailboxRegisters as Mailbox
from ringcheck_protocol.registers import TimerRegisters as Timer
from support.bench_soc import DDR, DDR_BYTES, ITCM, TENSOR, TENSOR_BYTES, WINDOW, BenchSoc


def words(first, count):
    return list(range(first, first + 4 * count, 4))


@pytest.mark.parametrize(
    ("name", "read_write", "read_only", "write_only"),
    [
        ("info", [], words(0, 12), []),
        ("reset", [0x10, 0x14], [4], [0, 8, 0x18]),
        ("intc", [0, 4], [], []),
        ("timer", [0], [], [4]),
        ("mailbox", [0, 4, 8, 0x10, *words(0x40, 8), *words(0x80, 8)], [], [0xC]),
        ("remap", words(0, 64), [], []),
        ("iommu", [0, 4, 8], [0x10], [0xC]),
        ("dma0", [], [4, 8], [0, 0xC]),
        ("core0", [], [4, 8], [0, 0xC]),
    ],
)
def test_register_access(soc, name, read_write, read_only, write_only):
    block = soc.blocks[name]
    for offset in read_write:
        value = 0xFEDC_0001 + (offset << 12)
        block.write(offset, value)
        assert block.read(offset) == (0 if (name, offset) == ("intc", Intc.PENDING) else value)
    for offset in read_only:
        before = block.read(offset)
        block.write(offset, 0xFFFF_FFFF)
        assert block.read(offset) == before
    for offset in write_only:
        block.write(offset, 0x1000)
        assert block.read(offset) == 0
    for offset in set(range(block.size_bytes)) - {*read_write, *read_only, *write_only}:
        with pytest.raises(BusError):
            block.read(offset)
        with pytest.raises(BusError):
            block.write(offset, 0)


def test_chip_info_describes_the_platform(soc):
    values = [soc.blocks["info"].read(offset) for offset in words(Info.ITCM_BYTES, 8)]
    assert values == [16 << 10, 32 << 10, TENSOR, TENSOR_BYTES, DDR, DDR_BYTES, 2, 3]


def test_interrupt_controller_latches_masks_and_clears(soc):
    intc = soc.blocks["intc"]
    soc.pulse(3)
    soc.pulse(31)
    assert intc.read(Intc.PENDING) == 1 << 31 | 1 << 3
    for offset, value, level in [
        (Intc.ENABLE, 1 << 4, False),
        (Intc.ENABLE, 1 << 3, True),
        (Intc.ENABLE, 0, False),
        (Intc.ENABLE, 1 << 3, True),
        (Intc.PENDING, 1 << 4, True),
        (Intc.PENDING, 1 << 3, False),
    ]:
        intc.write(offset, value)
        assert soc.cpu_interrupts[CpuInterrupt.EXTERNAL] is level
    assert intc.read(Intc.PENDING) == 1 << 31
    soc.pulse(3)
    assert soc.cpu_interrupts[CpuInterrupt.EXTERNAL]


def test_setting_now_wraps_and_moves_no_alarm(soc):
    timer = soc.blocks["timer"]
    soc.advance(7)
    timer.write(Timer.ALARM, 100)
    timer.write(Timer.NOW, 0xFFFF_FFF0)
    soc.advance(99)
    assert (timer.read(Timer.NOW), soc.cpu_interrupts[CpuInterrupt.TIMER]) == (83, False)
    soc.advance(1)
    assert soc.cpu_interrupts[CpuInterrupt.TIMER]


def test_an_alarm_write_lowers_the_interrupt_and_replaces_the_alarm(soc):
    timer = soc.blocks["timer"]
    timer.write(Timer.ALARM, 1)
    soc.advance(1)
    timer.write(Timer.ALARM, 5)
    timer.write(Timer.ALARM, 0)
    soc.settle()
    assert not soc.cpu_interrupts[CpuInterrupt.TIMER]


def test_doorbells_pulse_their_lines_and_are_seen(soc):
    mailbox = soc.blocks["mailbox"]
    mailbox.write(Mailbox.SUBMITTED + 4 * 7, 0x1_0002)
    mailbox.write(Mailbox.CONSUMED + 4 * 2, 5)
    mailbox.write(Mailbox.REQUEST, 0)
    mailbox.write(Mailbox.BOOT_EPOCH, 1)
    mailbox.read(Mailbox.SUBMITTED + 4 * 7)
    mailbox.read(Mailbox.CONSUMED)
    assert soc.pulses == [7, 2, 8]
    assert soc.events == [
        events.DoorbellWritten(0, "mailbox", 7, 0x1_0002, is_consumed=False),
        events.DoorbellWritten(0, "mailbox", 2, 5, is_consumed=True),
        events.DoorbellRead(0, "mailbox", 7, 0x1_0002),
    ]


def test_each_raise_of_the_host_interrupt_is_seen(soc):
    for value in (1, 1, 0):
        soc.blocks["mailbox"].write(Mailbox.HOST_INTERRUPT, value)
        assert soc.host_interrupt == bool(value)
    assert soc.events == [events.HostInterrupted(0, "mailbox")] * 2


def test_a_spurious_doorbell_only_pulses(soc):
    soc.blocks["mailbox"].inject("spurious_doorbell", 0)
    assert (soc.pulses, soc.events) == (list(range(9)), [])


def test_a_slot_moves_between_pages(soc):
    for value in (WINDOW | 1, WINDOW | 0xFFF, WINDOW + 0x1000 | 1):
        soc.blocks["remap"].write(4 * 2, value)
        assert soc.blocks["remap"].read(4 * 2) == value & ~0xFFE
        assert soc.window == {value & ~0xFFF: ITCM + 0x2000}
    soc.blocks["remap"].write(4 * 2, WINDOW + 0x1000)
    assert soc.window == {}
    assert soc.events == [
        kind(0, "remap", 2, page)
        for page in (WINDOW, WINDOW + 0x1000)
        for kind in (events.SlotMapped, events.SlotUnmapped)
    ]


def test_the_lower_slot_wins(soc):
    for slot, value, winner in [(2, 1, 2), (3, 1, 2), (1, 1, 1), (1, 0, 2), (2, 0, 3)]:
        soc.blocks["remap"].write(4 * slot, WINDOW | value)
        assert soc.window == {WINDOW: ITCM + 0x1000 * winner}


def test_a_missing_slot_or_page_shows_nothing(soc):
    for slot, page in [(4, WINDOW), (1, WINDOW - 0x1000), (1, WINDOW + (256 << 10))]:
        soc.blocks["remap"].write(4 * slot, page | 1)
    assert (soc.window, soc.events) == ({}, [])
    soc.blocks["remap"].write(4, WINDOW | 1)
    soc.blocks["remap"].write(4, 0)
    assert soc.window == {}


def test_the_iommu_needs_the_whole_span_in_one_mapping(soc):
    iommu = soc.blocks["iommu"]
    soc.map(1, 0x100, DDR + 0x5000, 0x100, "r")
    soc.map(1, 0x200, DDR + 0x5100, 0x100, "w")
    soc.map(1, 0x300, DDR + 0x5200, 0x100, "w")
    soc.map(1, 0x900, DDR + DDR_BYTES - 4, 8)
    soc.map(1, 0xA00, TENSOR, 8)
    soc.map(1, 0xFFFF_FFFC, DDR, 8)
    assert soc.events[0] == events.IommuUpdated(
        0, "iommu", 1, 0x100, DDR + 0x5000, 0x100, True, False
    )
    assert iommu.translate(1, 0x100, 0x100, False) == DDR + 0x5000
    assert iommu.translate(1, 0x2FF, 1, True) == DDR + 0x51FF
    refused = [
        (2, 0x100, 1, False),
        (1, 0xFF, 1, False),
        (1, 0x100, 1, True),
        (1, 0x200, 1, False),
        (1, 0x2FF, 2, True),
        (1, 0x900, 5, True),
        (1, 0xA00, 1, True),
        (1, 0xFFFF_FFFC, 5, True),
    ]
    assert [iommu.translate(*request) for request in refused] == [None] * len(refused)
    assert iommu.read(Iommu.FAULTS) == len(refused)


def test_an_update_replaces_or_removes_a_mapping(soc):
    translate = soc.blocks["iommu"].translate
    soc.map(1, 0, DDR, 0x100)
    soc.map(1, 0x10, DDR + 0x800, 0x100)
    assert translate(1, 0x10, 1, True) == DDR + 0x800
    soc.map(1, 0x10, DDR + 0x900, 1)
    assert translate(1, 0x10, 2, True) == DDR + 0x10
    soc.map(1, 0, 0, 0, "")
    assert translate(1, 0, 1, False) is None


@pytest.mark.parametrize(
    ("entry", "key", "value"),
    [
        ("info", "tensor", "sram"),
        ("info", "core", "timer"),
        ("reset", "keeps", ("dram",)),
        ("reset", "dma", "dna"),
        ("remap", "window_base", 5),
        ("iommu", "memory", "dram"),
        ("dma", "iommu", "timer"),
        ("dma", "reads", ("rom",)),
        ("dma", "bytes_per_cycle", 0),
        ("dma", "abort_cycles", 65),
        ("dma", "max_slices", 0),
        ("core", "job_memory", "sram"),
        ("core", "lanes", 0),
        ("core", "setup_cycles", 0),
    ],
)
def test_a_bad_key_is_named(entry, key, value):
    with pytest.raises(ValueError, match=key):
        BenchSoc(**{entry: {key: value}})


@pytest.mark.parametrize(
    ("change", "message"),
    [('[windows.code]\nsize = "64K"', "window_bytes"), ("[blocks.dma]\ncount = 9", "count of dma")],
)
def test_a_platform_that_the_registers_cannot_serve_is_refused(tmp_path, change, message):
    path = tmp_path / "chip.toml"
    path.write_text(f'format = "ringcheck-platform"\nversion = 1\nextends = "npu"\n{change}\n')
    with pytest.raises(InputError, match=message):
        Machine(load_platform(path))
