"""The power gate, ECC and the caches: what each does to data, and to the jobs that use it."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ringcheck_models.block import ResetKind
from ringcheck_models.events import BitsFlipped, JobOutcome
from ringcheck_models.footprint import FootprintRows
from ringcheck_protocol.jobs import AddressSpace, DmaJob, DmaOperation, EngineState
from ringcheck_protocol.registers import CacheUnitRegisters as Cache
from ringcheck_protocol.registers import EccUnitRegisters as Ecc
from ringcheck_protocol.registers import PowerControllerRegisters as Power
from ringcheck_protocol.registers import RemapUnitRegisters as Remap
from support.bench_soc import DDR, TENSOR, WINDOW, BenchSoc

DATA = bytes(range(1, 251)) * 32
COPY = DmaJob(operation=DmaOperation.COPY, context_id=1, row_bytes=len(DATA))
STORE = replace(COPY, source_address=TENSOR, destination_space=AddressSpace.IOMMU)
LOAD = replace(COPY, source_space=AddressSpace.IOMMU, destination_address=TENSOR)


def chip(**settings):
    soc = BenchSoc(shared=True, **settings)
    soc.map(1, 0, DDR, 1 << 16)
    soc.memories["tensor"].write(TENSOR, DATA)
    return soc


def tensor(soc):
    return soc.memories["tensor"].read(TENSOR, len(DATA))


@pytest.mark.parametrize(
    ("steps", "is_kept"),
    [
        ((1, 3, 7, 3, "wait", 1, 0), True),
        ((2, 6, 2, "wait", 0), False),
        ((1, 3, 7, 3, 1, 0, "wait"), False),
        ((1, 3, 7, 6, 2, "wait", 0), False),
    ],
)
def test_tensor_tcm_survives_only_the_right_order(steps, is_kept):
    soc = chip()
    power = soc.blocks["power"]
    for step in steps:
        soc.settle() if step == "wait" else power.write(Power.CONTROL, step)
    assert (tensor(soc) == DATA, power.counters()["scrambles"]) == (is_kept, int(not is_kept))
    assert soc.run("dma0", STORE).outcome is JobOutcome.DONE


def test_a_job_hangs_if_it_meets_the_gate_or_a_supply_that_is_not_good():
    soc = chip()
    power = soc.blocks["power"]
    power.inject("slow_supply", 9000)
    soc.start("dma0", STORE)
    for control in (1, 3, 7, 0):
        power.write(Power.CONTROL, control)
    soc.advance(8999)
    soc.start("dma1", STORE)
    assert power.read(Power.STATUS) == 0
    soc.settle()
    assert (power.read(Power.STATUS), soc.now) == (Power.STATUS_GOOD, 9000)
    assert soc.state("dma0") == soc.state("dma1") == EngineState.BUSY


@pytest.mark.parametrize(("kind", "control"), [(ResetKind.WARM, 7), (ResetKind.COLD, 0)])
def test_only_a_cold_reset_opens_the_gate(kind, control):
    power = chip().blocks["power"]
    power.write(Power.CONTROL, 7)
    power.reset(kind)
    assert power.read(Power.CONTROL) == control


@pytest.mark.parametrize(
    ("between", "second", "is_corrupted"),
    [(None, 7, True), (None, 8, False), (Ecc.SCRUB, 7, False)],
)
def test_two_correctable_errors_in_a_word_corrupt_it(between, second, is_corrupted):
    soc = chip()
    ecc = soc.blocks["ecc"]
    ecc.inject("correctable", TENSOR)
    if between:
        ecc.write(between, 1)
    ecc.inject("correctable", TENSOR + second)
    assert (ecc.read(Ecc.CORRECTABLE), ecc.read(Ecc.UNCORRECTABLE)) == (
        2 - is_corrupted,
        is_corrupted,
    )
    assert (tensor(soc) != DATA, soc.pulses) == (is_corrupted, [12, 12])


@pytest.mark.parametrize("cycles", [None, 10, 500, 1035])
def test_a_job_writes_nothing_that_it_made_from_a_corrupted_byte(cycles):
    soc = chip()
    ecc = soc.blocks["ecc"]
    if cycles is not None:
        soc.start("dma1", STORE)
        soc.advance(cycles)
    ecc.inject("uncorrectable", TENSOR + 100)
    if cycles is None:
        soc.start("dma1", STORE)
    soc.settle()
    end = soc.events[-1]
    assert (end.outcome, end.corrupted_address) == (JobOutcome.ERROR, TENSOR + 100)
    assert soc.read(DDR, len(DATA)) == DATA[: end.written_bytes].ljust(len(DATA), b"\0")
    assert (ecc.read(Ecc.FAILED_ENGINES), ecc.read(Ecc.FAILED_ADDRESS)) == (2, TENSOR + 100)
    assert soc.run("dma1", replace(STORE, row_bytes=100)).outcome is JobOutcome.DONE
    assert ecc.read(Ecc.FAILED_ENGINES) == 0


@pytest.mark.parametrize(("offset", "is_repaired"), [(100, False), (7000, True)])
def test_a_write_repairs_a_byte_only_if_it_lands_after_the_error(offset, is_repaired):
    soc = chip()
    soc.start("dma0", LOAD)
    soc.advance(500)
    soc.blocks["ecc"].inject("uncorrectable", TENSOR + offset)
    soc.settle()
    assert (soc.run("dma0", STORE).outcome is JobOutcome.DONE) == is_repaired


@pytest.mark.parametrize(("length_bytes", "is_repaired"), [(100, False), (101, True)])
def test_a_renewal_repairs_what_it_covers(length_bytes, is_repaired):
    soc = chip()
    ecc = soc.blocks["ecc"]
    ecc.inject("uncorrectable", TENSOR + 100)
    ecc.write(Ecc.RENEW_ADDRESS, TENSOR)
    ecc.write(Ecc.RENEW_BYTES, length_bytes)
    assert (soc.run("dma0", STORE).outcome is JobOutcome.DONE) == is_repaired


def test_spoil_operand_waits_for_a_job_that_reads_tensor_tcm():
    soc = chip()
    soc.blocks["ecc"].inject("spoil_operand", 2 * 8 + 5)
    assert soc.run("dma0", LOAD).outcome is JobOutcome.DONE
    strided = replace(STORE, row_bytes=4, rows=2, source_row_stride=64, destination_row_stride=4)
    assert soc.run("dma0", strided).corrupted_address == TENSOR + 65


def test_a_corrupted_slot_shows_nothing_until_its_register_is_written():
    soc = chip()
    ecc, remap, slot = soc.blocks["ecc"], soc.blocks["remap"], Remap.SLOT + 4 * 2
    ecc.inject("uncorrectable", 0x2001)
    assert not soc.events_of(BitsFlipped)
    remap.write(slot, WINDOW | Remap.SLOT_VALID)
    ecc.inject("uncorrectable", 0x2001)
    assert (soc.window, soc.memories["itcm"].read(0x2001, 1) != b"\0") == ({}, True)
    remap.write(slot, WINDOW | Remap.SLOT_VALID)
    assert soc.window == {WINDOW: 0x2000}


@given(
    st.builds(
        FootprintRows,
        st.just(50),
        *[st.integers(1, 4)] * 2,
        *[st.integers(-9, 9), st.integers(1, 3)],
    ),
    st.integers(-20, 20),
    st.data(),
)
def test_rows_know_their_bytes(rows, plane_stride, data):
    rows = rows._replace(plane_stride=plane_stride)
    start = data.draw(st.integers(0, rows.total_bytes))
    numbers = range(start, data.draw(st.integers(start, rows.total_bytes)))
    expected = {rows.address_of(number) for number in numbers}
    assert {at for at in range(-30, 130) if rows.has(at, numbers)} == expected


@pytest.mark.parametrize(
    ("coherent", "invalidates", "is_stale"), [(1, 0, False), (0, 0, True), (0, 1, False)]
)
def test_the_channels_read_stale_lines_until_an_invalidate(coherent, invalidates, is_stale):
    soc = chip(cache={"coherent": bool(coherent)})
    soc.run("dma0", LOAD)
    soc.write(DDR, DATA)
    if invalidates:
        soc.blocks["cache"].write(Cache.INVALIDATE, 1)
    soc.run("dma1", LOAD)
    assert tensor(soc) == (bytes(len(DATA)) if is_stale else DATA)
    assert bool(soc.blocks["cache"].counters()["stale_channel_reads"]) == is_stale


def test_the_channels_own_writes_keep_their_cache_right():
    soc = chip(cache={"coherent": False})
    soc.run("dma0", replace(LOAD, destination_address=TENSOR + 8192))
    soc.run("dma0", STORE)
    soc.run("dma0", LOAD)
    assert tensor(soc) == DATA


def test_the_hosts_cache_holds_writes_until_a_clean_and_reads_until_an_invalidate():
    soc = chip(cache={"coherent": False})
    cache, at = soc.blocks["cache"], DDR + 4094

    def maintain(register, address, length_bytes):
        cache.write(Cache.HOST_ADDRESS, address)
        cache.write(register, length_bytes)

    maintain(Cache.HOST_CACHED_BYTES, at, 4)
    cache.host.write(at - 1, b"abcdef")
    assert (cache.host.read(at - 1, 6), soc.read(at - 1, 6)) == (b"abcdef", b"a\0\0\0\0f")
    maintain(Cache.HOST_CLEAN_BYTES, at, 3)
    assert soc.read(at - 1, 6) == b"abcd\0f"
    soc.write(at - 1, b"ABCD")
    maintain(Cache.HOST_INVALIDATE_BYTES, at + 1, 0xFFFF_FFFF)
    assert cache.host.read(at - 1, 6) == b"AbCD\0f"
    cache.host.write(at + 3, b"!")
    cache.inject("coherent", 0)
    assert cache.read(Cache.COHERENT) == 0
    cache.reset(ResetKind.WARM)
    assert cache.host.read(at - 1, 6) == soc.read(at - 1, 6) == b"ABCD!f"
