"""CODE: the controller's own memory, and paging."""

import hashlib
import zlib
from itertools import product

from ringcheck.conformance.case import case
from ringcheck.scenario import Trigger
from ringcheck.targets.npu.steps.device import CorruptPage, SendRequest
from ringcheck.targets.npu.steps.fields import name_of
from ringcheck.targets.npu.steps.objects import IommuUnmap
from ringcheck.targets.npu.stimuli.fault_helpers import expect_no_reset
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe, command
from ringcheck.targets.npu.stimuli.workloads import (
    SHARE_BYTES,
    SOFTMAX,
    App,
    expect_working,
    fill,
    make_app,
    mapped_slots,
    tour,
)
from ringcheck_protocol.commands import COMMANDS, Opcode
from ringcheck_protocol.constants import (
    BOOT_CYCLES,
    MAX_DEPTH,
    PAGE_BYTES,
    PAGE_FETCH_CYCLES,
    RETENTION_BASE,
    Feature,
)
from ringcheck_protocol.control import FaultCause, RecoveryAction, ResetCause
from ringcheck_protocol.image import PageEntry, page_table
from ringcheck_protocol.mailbox import REQUESTS, RequestCode
from ringcheck_protocol.rings import COMMAND_BYTES


def _noise(label: str, length_bytes: int) -> bytes:
    return hashlib.shake_128(label.encode()).digest(length_bytes)


def _send_noise(probe: NpuProbe, app: App) -> None:
    """Every opcode and request code, with a valid frame and random fields."""
    for opcode in Opcode:
        length_bytes = command(opcode).size_bytes
        payload = _noise(opcode.name, length_bytes - 4)
        header = {"opcode": int(opcode), "length_bytes": length_bytes}
        probe.wait(probe.submit(app.queue, command(0, header=header, trailing=payload)))
    probe.wait(probe.submit(app.queue, command(0xFF, trailing=b"\xff" * (COMMAND_BYTES - 4))))
    for code, shape in REQUESTS.items():
        payload = _noise(RequestCode(code).name, shape.size_bytes)
        probe.send(SendRequest(0, header={"code": int(code)}, trailing=payload))


@case("CODE-001")
def no_exception(probe: NpuProbe) -> None:
    """Use every request and command, with good fields and with random ones."""
    app = make_app(probe, SHARE_BYTES)
    epoch = probe.status().epoch
    for stimulus in (tour, _send_noise):
        stimulus(probe, app)
        page = probe.status()
        observed = f"a reset, and the fault {name_of(FaultCause, page.fault.cause)}"
        probe.check(page.epoch == epoch, "no trap, and so no reset", observed)


@case("CODE-002", needs_monitors=True)
def deepest_stack(probe: NpuProbe) -> None:
    """Use every request and command, then fail a job in the deepest call as requests arrive."""
    app = make_app(probe, SHARE_BYTES)
    tour(probe, app)
    spec = fill(app.buffer, 0)
    for _ in range(MAX_DEPTH if probe.offers(Feature.COMMAND_BUFFERS) else 0):
        spec = command(Opcode.CALL, buffer=probe.command_buffer(app.context, spec))
    probe.play(IommuUnmap(app.buffer))
    name = probe.submit(app.queue, spec)
    for _ in range(4):
        probe.send(SendRequest(RequestCode.DESTROY_CONTEXT))
    probe.wait(name)


@case("CODE-003")
def constants_stay(probe: NpuProbe) -> None:
    """Read the resident bytes and read-only data before and after every request and command."""
    app = make_app(probe, SHARE_BYTES)
    header, read = probe.raw.header, probe.raw.transport.read
    # What lies in the code window is in a page, and CODE-005 covers that.
    size_bytes = header.read_only_bytes if header.read_only_address < RETENTION_BASE else 0
    constants = read(header.read_only_address, size_bytes)
    tour(probe, app)
    _send_noise(probe, app)
    _expect_unchanged(probe, "read-only data", header.read_only_address, constants)
    probe.reset()
    _expect_unchanged(probe, "resident bytes", 0, probe.raw.image[: header.resident_bytes])


def _expect_unchanged(probe: NpuProbe, what: str, address: int, expected: bytes) -> None:
    found = probe.raw.transport.read(address, len(expected))
    if found != expected:
        at = next(offset for offset, byte in enumerate(found) if byte != expected[offset])
        probe.equal(f"{what} at {address + at:#x}", found[at : at + 8], expected[at : at + 8])


@case("CODE-004", needs_monitors=True)
def slots_are_reused(probe: NpuProbe) -> None:
    """Use every request and command twice, so that pages come and go, and again after a reset."""
    app = make_app(probe, SHARE_BYTES)
    tour(probe, app)
    tour(probe, app)
    probe.reset()
    expect_working(probe, app)


def _pages(probe: NpuProbe) -> tuple[PageEntry, ...]:
    pages = page_table(probe.raw.header, probe.raw.image)
    if not pages:
        probe.skip("the image has no pages")
    return pages


def _expect_true_slots(probe: NpuProbe) -> None:
    pages = {page.window_address: page for page in _pages(probe)}
    for slot, address in mapped_slots(probe).items():
        page = pages.get(address)
        data = probe.raw.transport.read(slot * PAGE_BYTES, page.length_bytes if page else 0)
        # On a board, the slot may have been given to another page meanwhile.
        if mapped_slots(probe).get(slot) == address:
            is_true = page is not None and zlib.crc32(data) == page.crc
            probe.check(is_true, f"slot {slot} to hold the page at {address:#x}", "other bytes")


@case("CODE-005")
def corrupt_pages(probe: NpuProbe) -> None:
    """As a cold boot begins, corrupt the first or last byte of a page that a fill needs."""
    pages, app = _pages(probe), make_app(probe)
    probe.reset("cold", recover=False)
    probe.announcement()
    used = set(mapped_slots(probe).values())
    expect_working(probe, app)
    used |= set(mapped_slots(probe).values())
    numbers = [number for number, page in enumerate(pages) if page.window_address in used]
    first_count = probe.raw.fault().count
    for number, offset in product(numbers, (PAGE_BYTES - 1, 0)):
        count = probe.raw.fault().count
        probe.reset("cold", recover=False)
        probe.play(CorruptPage(number, offset))
        probe.run_until(probe.raw.has_epoch_ended, BOOT_CYCLES)
        _expect_true_slots(probe)
        probe.wait(probe.submit(app.queue, fill(app.buffer, 0)))
        _expect_true_slots(probe)
        page, what = probe.status(), f"after page {number} was corrupted"
        if page.fault.count != count:
            probe.equal(f"the fault's cause {what}", page.fault.cause, FaultCause.PAGE_CORRUPT)
            probe.equal(f"its action {what}", page.fault.action, RecoveryAction.COLD_RESET)
            probe.equal(f"reset_cause {what}", page.reset_cause, ResetCause.COLD)
        expect_working(probe, app)
    if probe.raw.fault().count == first_count:
        probe.skip("the firmware was not seen to fetch a corrupt page")


def _expect_fetch_handled(probe: NpuProbe, last_epoch: int, causes: tuple[FaultCause, ...]) -> None:
    """`last_epoch` is the one that the device is in if it asked for no reset."""
    page = probe.status()
    if page.epoch != last_epoch or page.fault.cause != FaultCause.NONE:
        probe.check(
            page.fault.cause in (FaultCause.PAGE_FETCH_FAILED, *causes),
            "the page fetched again, or PAGE_FETCH_FAILED and a reset",
            f"epoch {page.epoch}, and the fault {name_of(FaultCause, page.fault.cause)}",
        )
    _expect_true_slots(probe)


def _fetch_despite(probe: NpuProbe, fault: str, cycles: int, *causes: FaultCause) -> None:
    _pages(probe)
    app = make_app(probe, SHARE_BYTES)
    epoch = probe.status().epoch + 1
    probe.reset("cold", recover=False)
    probe.fault("code_dma", fault, cycles)
    probe.wait(probe.submit(app.queue, NOP))
    _expect_fetch_handled(probe, epoch, causes)
    epoch = probe.status().epoch
    probe.fault("code_dma", fault, cycles)
    for spec in (fill(app.buffer, 0), SOFTMAX, command(Opcode.READ_COUNTER)):
        if probe.offers(COMMANDS[spec.opcode].feature):
            probe.wait(probe.submit(app.queue, spec))
    probe.send(SendRequest(RequestCode.DESTROY_CONTEXT))
    _expect_fetch_handled(probe, epoch, causes)
    probe.fault("code_dma", "disarm")
    expect_working(probe, app)


@case("CODE-006")
def failed_fetch(probe: NpuProbe) -> None:
    """Make the code channel fail, in a boot and later."""
    _fetch_despite(probe, "error", 0)


@case("CODE-006")
def hung_fetch(probe: NpuProbe) -> None:
    """Make the code channel hang, in a boot and later."""
    _fetch_despite(probe, "hang", 0)


@case("CODE-006")
def slow_fetch(probe: NpuProbe) -> None:
    """Make a fetch take longer than a boot may, in a boot and later."""
    _fetch_despite(probe, "late", 2 * BOOT_CYCLES)


@case("CODE-006")
def stuck_fetch(probe: NpuProbe) -> None:
    """Make the code channel stick until a warm reset, in a boot and later."""
    _fetch_despite(probe, "stuck", 0)


@case("CODE-006")
def fetch_stuck_until_cold(probe: NpuProbe) -> None:
    """Make the code channel stick until a cold reset, in a boot and later."""
    _fetch_despite(probe, "stuck_until_cold", 0, FaultCause.ENGINE_STUCK)


@case("WDOG-008")
def fetches_slow_but_in_time(probe: NpuProbe) -> None:
    """Make four page fetches in a row each take about half of PAGE_FETCH_CYCLES."""
    _pages(probe)
    app = make_app(probe, SHARE_BYTES)
    for count in range(1, 5):
        fetch = Trigger("job_started", "code_dma", count, delay_cycles=1)
        probe.fault("code_dma", "late", PAGE_FETCH_CYCLES // 2, after=fetch)
    tour(probe, app)
    expect_no_reset(probe)
