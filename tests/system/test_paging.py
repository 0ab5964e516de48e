import pytest

from ringcheck import Status, open_device
from ringcheck.machine.events import Trap
from ringcheck.machine.image import load_image
from ringcheck.machine.platform import load_platform
from ringcheck.scenario import Verdict
from ringcheck_firmware.reference import IMAGE_PATH
from ringcheck_models.events import SlotMapped
from ringcheck_protocol.commands import Copy, Reshape
from ringcheck_protocol.constants import TENSOR_HANDLE
from ringcheck_protocol.control import FaultCause, RecoveryAction
from ringcheck_protocol.image import page_table
from support.firmware import GCC, built_elf, built_image, needs_gcc, platform_file
from support.npu import npu_bench, sample_scenario

REFERENCE = load_image(IMAGE_PATH)


def play_sample(tmp_path, itcm, image=REFERENCE):
    platform = load_platform(platform_file(tmp_path, f'memories.itcm.size = "{itcm}"'))
    bench = npu_bench(image, platform)
    return bench, bench.play(sample_scenario())


def test_the_sample_gives_the_same_data_with_two_slots_and_with_enough(tmp_path):
    runs = [play_sample(tmp_path, itcm) for itcm in ("16K", "20K", "128K")]
    assert {outcome.verdict for _, outcome in runs} == {Verdict.PASSED}
    assert len({outcome.details["data_sha256"] for _, outcome in runs}) == 1
    fewest, enough = runs[0][0], runs[2][0]
    assert {event.slot for event in fewest.machine.event_log if type(event) is SlotMapped} == {2, 3}
    assert fewest.session.counts()["evictions"] > 0
    assert (
        enough.session.counts()["evictions"]
        == 0
        < enough.session.counts()["page_ins"]
        < fewest.session.counts()["page_ins"]
    )


def test_one_slot_is_too_few_and_the_firmware_says_so(tmp_path):
    _, outcome = play_sample(tmp_path, "12K")
    assert outcome.verdict is Verdict.FAILED
    assert any("needs 2 slots" in line and "16 KiB" in line for line in outcome.log)


@pytest.mark.parametrize(
    ("cc", "cflags", "itcm"),
    [
        (None, "-O0", "32K"),
        (None, "-O2", "16K"),
        pytest.param(GCC, "", "16K", marks=needs_gcc),
        pytest.param(GCC, "-O2", "16K", marks=needs_gcc),
    ],
)
@pytest.mark.campaign
def test_other_builds_give_the_same_data(tmp_path, cc, cflags, itcm):
    _, outcome = play_sample(tmp_path, itcm, built_image(cc=cc, cflags=cflags))
    assert outcome.failure is None
    assert outcome.details["data_sha256"] == play_sample(tmp_path, "16K")[1].details["data_sha256"]


@pytest.mark.parametrize("last_byte", [False, True])
def test_a_corrupt_page_never_runs_and_a_cold_reset_repairs_it(last_byte):
    with open_device() as device:
        raw, machine = device.raw, device.bench.machine
        context = device.context()
        queue, buffer = context.queue(), context.buffer(4)
        pages = page_table(raw.header, raw.image)
        page = next(p for p in pages if "kernel_fill" in machine.location(p.window_address))
        offset = page.image_offset + (page.length_bytes - 1) * last_byte
        machine.write(raw.image_address + offset, bytes([raw.image[offset] ^ 0x10]))
        mapped = []
        machine.subscribe(SlotMapped, lambda event: mapped.append((device.epoch, event)))

        assert queue.fill(buffer, 0x01020304).wait().status == Status.OK
        fault = device.status().fault
        assert (fault.cause, fault.action) == (FaultCause.PAGE_CORRUPT, RecoveryAction.COLD_RESET)
        assert fault.detail == page.window_address
        assert {epoch for epoch, e in mapped if e.window_address == page.window_address} == {2}
        assert buffer.read() == b"\4\3\2\1"


@pytest.mark.parametrize("fault", ["error", "hang", "stuck", "stuck_until_cold"])
def test_a_page_in_survives_a_faulty_code_channel(fault):
    with open_device() as device:
        context = device.context()
        queue, buffer = context.queue(), context.buffer(1)
        device.inject("code_dma", fault)
        queue.fill(buffer, 9).check()
        assert (buffer.read(), device.epoch) == (b"\x09", 2 if "stuck" in fault else 1)


STRADDLER = r"""
__asm__(".pushsection .text.straddler, \"ax\"\n.option push\n.option norelax\n.option norvc\n"
        ".balign 4096\n.skip 4094\n"
        "add_a_thousand: addi a0, a0, 1000\n ret\n"
        ".option pop\n.popsection");
uint32_t add_a_thousand(uint32_t value);
enum rc_status kernel_fill("""


def test_an_instruction_that_straddles_two_pages_runs_in_two_slots(tmp_path):
    (tmp_path / "fw.elf").write_bytes(
        built_elf(
            ("paged/fill.c", "enum rc_status kernel_fill(", STRADDLER),
            ("paged/fill.c", "= fill->pattern;", "= add_a_thousand(fill->pattern - 1000);"),
        )
    )
    with open_device(tmp_path / "fw.elf") as device:
        traps = []
        device.bench.machine.subscribe(Trap, traps.append)
        context = device.context()
        queue, buffer = context.queue(), context.buffer(4)
        for pattern in (0x11223344, 0x55667788):
            queue.fill(buffer, pattern).check()
            assert buffer.read() == pattern.to_bytes(4, "little")
    assert sum(trap.pc % 4096 == 4094 and trap.value == trap.pc + 2 for trap in traps) == 2


def test_copies_between_layers_of_one_kind_cost_no_page_ins():
    with open_device() as device:
        queue = device.context(64).queue()
        copy = Copy(
            source=TENSOR_HANDLE, destination=TENSOR_HANDLE, destination_offset=8, row_bytes=8
        )
        page_ins, mapped = [], []
        device.bench.machine.subscribe(SlotMapped, mapped.append)
        for _ in range(4):
            queue.submit(copy).check()
            queue.submit(Reshape(output_offset=8, channels=8)).check()
            page_ins.append(len(mapped))
    assert 0 < page_ins[1] == page_ins[-1]
