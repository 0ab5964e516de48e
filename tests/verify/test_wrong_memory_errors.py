"""Wrong handling of flipped bits, shown to the monitors of a good system."""

import pytest

from ringcheck_models.events import BitsFlipped, JobEnded, Renewed, Scrubbed, SlotMapped
from ringcheck_protocol.constants import PAGE_BYTES, TENSOR_HANDLE, Feature, Status
from ringcheck_protocol.mailbox import CreateContext
from support.wiretap import Rig

SHARE = CreateContext(context_id=2, tensor_bytes=64)


def read_corrupted_byte(rig):
    rig.inject("ecc", "uncorrectable", rig.share_address + 5)
    return rig.queue.submit(rig.copy.replace(source=TENSOR_HANDLE))


def corrupt_a_slot(rig):
    """Returns the page-in that it undoes."""
    mapped = []
    rig.on(SlotMapped, mapped.append)
    rig.device.reset()
    itcm = rig.machine.memories["itcm"]
    rig.inject("ecc", "uncorrectable", itcm.base + mapped[-1].slot * PAGE_BYTES)
    return mapped[-1]


def test_errors_in_a_share_in_free_memory_and_in_a_slot_are_accepted(rig):
    def live():
        assert read_corrupted_byte(rig).wait().status == Status.ENGINE_ERROR
        rig.other.submit(rig.copy.replace(destination=TENSOR_HANDLE)).check()
        rig.other.submit(rig.copy.replace(source=TENSOR_HANDLE)).check()
        rig.inject("ecc", "correctable", rig.share_address)
        rig.inject("ecc", "uncorrectable", rig.share_address + 4096)
        rig.device.context(64)
        corrupt_a_slot(rig)
        rig.device.context(64)

    assert rig.verdict(live) is None


def test_success_after_a_corrupted_byte(rig):
    rig.alter_completion(status=Status.OK)
    assert rig.verdict(lambda: read_corrupted_byte(rig)) == "ECC-001"


def test_a_live_share_is_renewed(rig):
    assert rig.verdict(lambda: rig.show(Renewed, "ecc", rig.share_address + 4095, 8)) == "ECC-001"


def test_a_memory_error_is_recorded_as_an_engine_error(rig):
    rig.inject("dma0", "error")
    rig.alter(JobEnded, corrupted_address=rig.share_address)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "ECC-002"


def test_an_engine_error_is_recorded_as_a_memory_error(rig):
    rig.alter(JobEnded, corrupted_address=None, injected=True)
    assert rig.verdict(lambda: read_corrupted_byte(rig)) == "ECC-002"


@pytest.mark.parametrize("cycles_before_request", [0, 1])
def test_a_new_share_holds_a_corrupted_byte(rig, cycles_before_request):
    rig.inject("ecc", "uncorrectable", rig.share_address + 4096 + 63)
    if cycles_before_request:
        rig.device.run(cycles_before_request)
    rig.hide(Renewed)
    assert rig.verdict(lambda: rig.raw.request(SHARE)) == "ECC-003"


@pytest.mark.parametrize("was_corrupted", [False, True])
def test_a_byte_that_is_corrupted_during_the_request_may_stay_so(rig, was_corrupted):
    address = rig.share_address + 4096 + 63
    if was_corrupted:
        rig.inject("ecc", "uncorrectable", address)
    rig.on(Renewed, lambda event: [event, BitsFlipped(event.cycle, "ecc", address, False)])
    assert rig.verdict(lambda: rig.raw.request(SHARE)) is None


def test_a_corrupted_slot_is_mapped_again_as_it_stands(rig):
    page_in = corrupt_a_slot(rig)
    assert rig.verdict(lambda: rig.tap.show(page_in)) == "ECC-004"


def test_a_device_without_ecc_need_not_survive_a_corrupted_slot(image):
    rig = Rig(image, withheld=Feature.ECC)
    page_in = corrupt_a_slot(rig)
    assert rig.verdict(lambda: rig.tap.show(page_in)) is None


@pytest.mark.parametrize("is_in_a_boot", [False, True])
def test_no_scrub(rig, is_in_a_boot):
    rig.hide(Scrubbed)
    if is_in_a_boot:
        rig.inject("reset", "warm_reset")
    assert rig.verdict(lambda: rig.inject("ecc", "correctable", rig.share_address)) == "ECC-005"


@pytest.mark.parametrize("fault", ["correctable", "uncorrectable"])
def test_the_status_page_does_not_show_an_error(rig, fault):
    rig.hide_stores(rig.status_address(f"{fault}_errors"))
    assert rig.verdict(lambda: rig.inject("ecc", fault, rig.share_address)) == "ECC-006"


@pytest.mark.parametrize(("wrong_offset", "verdict"), [(None, None), (9, "DMA-002")])
def test_a_corrupted_byte_of_a_destination_excuses_no_other(rig, wrong_offset, verdict):
    def rule(event):
        if event.source != "code_dma":
            for offset in filter(None, (5, wrong_offset)):
                rig.machine.memories["tensor"].write(rig.share_address + offset, b"\xee")
            return [BitsFlipped(event.cycle, "ecc", rig.share_address + 5, False), event]

    rig.on(JobEnded, rule)
    fill = rig.fill.replace(destination=TENSOR_HANDLE)
    assert rig.verdict(lambda: rig.queue.submit(fill)) == verdict
