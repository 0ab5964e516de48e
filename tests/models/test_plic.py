"""The PLIC against the RISC-V PLIC specification, version 1.0.0."""

import pytest

from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform
from ringcheck_models.block import BusError, ResetKind

PENDING, ENABLE, THRESHOLD, CLAIM = 0x1000, 0x2000, 0x20_0000, 0x20_0004
S_ENABLE, S_CLAIM = 0x2080, 0x20_1004
MIP, LINE = 0x344, 3
CHIP = """format = "ringcheck-platform"
version = 1
cpu = { boot_address = 0, start_held = true }
memories.ram = { base = 0, size = "4K" }
blocks.plic.type = "plic"
blocks.plic.base = 0x0c00_0000
"""


@pytest.fixture
def plic(tmp_path, request):
    """Lines 1 to 7 have priority 1, and are enabled in context 0."""
    (tmp_path / "chip.toml").write_text(CHIP + getattr(request, "param", ""))
    block = Machine(load_platform(str(tmp_path / "chip.toml"))).blocks["plic"]
    for line in range(1, 8):
        block.write(4 * line, 1)
    block.write(ENABLE, 0xFE)
    return block


def notifies(plic):
    return bool(plic.soc.debug.read_csr(MIP) & 0x800)


def test_the_threshold_masks_the_notification_and_not_the_claim(plic):
    plic.set_level(LINE, True)
    assert notifies(plic)
    plic.write(THRESHOLD, 1)
    assert not notifies(plic)
    assert plic.read(CLAIM) == LINE


def test_claims_go_by_priority_then_by_the_lowest_line_and_skip_priority_zero(plic):
    for line, priority in {1: 0, 2: 1, 3: 5, 4: 5, 5: 7, 9: 7}.items():
        plic.write(4 * line, priority)
        plic.latch(line)
    assert [plic.read(CLAIM) for _ in range(5)] == [5, 3, 4, 2, 0]
    assert (plic.read(PENDING), notifies(plic)) == (1 << 1 | 1 << 9, False)


def test_a_level_that_falls_stays_pending(plic):
    plic.set_level(LINE, True)
    plic.set_level(LINE, False)
    assert (plic.read(PENDING), notifies(plic), plic.read(CLAIM)) == (1 << LINE, True, LINE)


@pytest.mark.parametrize(
    ("signals", "again"),
    [("1", True), ("0", False), ("01", True), ("010", False), ("0e", True), ("ee0", True)],
)
def test_a_gateway_forwards_nothing_until_the_completion(plic, signals, again):
    """A signal is a level, or e for an edge."""
    plic.set_level(LINE, True)
    assert plic.read(CLAIM) == LINE
    for signal in signals:
        plic.latch(LINE) if signal == "e" else plic.set_level(LINE, signal == "1")
        assert (plic.read(PENDING), notifies(plic), plic.read(CLAIM)) == (0, False, 0)
    plic.write(CLAIM, LINE)
    assert (plic.read(PENDING), notifies(plic)) == (again << LINE, again)


def test_an_edge_interrupts_once(plic):
    for _ in range(2):
        assert plic.read(CLAIM) == 0
        plic.latch(LINE)
        assert plic.read(CLAIM) == LINE
        plic.latch(LINE)
        plic.write(CLAIM, LINE)
        assert plic.read(CLAIM) == LINE
        plic.write(CLAIM, LINE)


def test_only_a_context_that_has_the_line_enabled_can_complete_it(plic):
    plic.set_level(LINE, True)
    assert plic.read(CLAIM) == LINE
    plic.write(ENABLE, 0)
    plic.write(CLAIM, LINE)
    plic.write(ENABLE, 1 << LINE)
    for other in (0, LINE + 1, LINE + 128, 0xFFFF_FFFF):
        plic.write(CLAIM, other)
    plic.write(S_CLAIM, LINE)
    assert plic.read(CLAIM) == 0
    plic.write(S_ENABLE, 1 << LINE)
    plic.write(S_CLAIM, LINE)
    assert (plic.read(S_CLAIM), plic.read(CLAIM)) == (LINE, 0)


@pytest.mark.parametrize(
    ("offset", "legal"),
    [
        *((at, 7) for at in (4, 4 * 127, THRESHOLD, THRESHOLD + 0x1000)),
        *((at, 0xFFFF_FFFE) for at in (ENABLE, S_ENABLE)),
        (ENABLE + 12, 0xFFFF_FFFF),
        *((at, 0) for at in (0, 4 * 128, PENDING, ENABLE + 16, CLAIM + 4, THRESHOLD + 0x2000)),
    ],
)
def test_only_bits_that_exist_can_be_set(plic, offset, legal):
    plic.write(offset, 0xFFFF_FFFF)
    assert plic.read(offset) == legal
    with pytest.raises(BusError):
        plic.read_narrow(offset, 1)


def test_a_reset_keeps_only_the_levels_that_outlast_it(plic):
    plic.set_level(1, True)
    plic.set_level(2, True)
    plic.latch(3)
    assert plic.read(CLAIM) == 1
    plic.reset(ResetKind.WARM)
    plic.set_level(2, False)  # Its block is reset after the PLIC.
    plic.soc.run(1)
    assert plic.read(PENDING) == 1 << 1


@pytest.mark.parametrize("plic", ["blocks.plic.retrigger = false"], indirect=True)
def test_without_retrigger_a_level_waits_for_its_block_to_signal_again(plic):
    plic.set_level(LINE, True)
    plic.write(CLAIM, plic.read(CLAIM))
    assert plic.read(PENDING) == 0
    plic.set_level(LINE, True)
    assert plic.read(CLAIM) == LINE
    plic.set_level(LINE, True)
    plic.write(CLAIM, LINE)
    assert plic.read(PENDING) == 1 << LINE
