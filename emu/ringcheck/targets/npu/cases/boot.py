"""BOOT: announcing an epoch, and the handshake."""

from ringcheck.conformance.case import case
from ringcheck.targets.npu.engine_kinds import CORES, UNITS
from ringcheck.targets.npu.steps.device import SendRequest
from ringcheck.targets.npu.steps.fields import name_of
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe
from ringcheck.targets.npu.stimuli.workloads import (
    SHARE_BYTES,
    let_settle,
    make_app,
    slow_buffer,
    slow_fill,
    start_transfer,
)
from ringcheck_protocol.constants import (
    ABI_MAJOR,
    BOOT_CYCLES,
    MAX_CONTEXTS,
    MAX_QUEUES,
    RESPONSE_CYCLES,
    WATCHDOG_CYCLES,
    Feature,
    Status,
)
from ringcheck_protocol.control import STATUS_MAGIC, QueueStatus, ResetCause, StatusPage
from ringcheck_protocol.mailbox import REQUESTS, RequestCode
from ringcheck_protocol.registers import RESET_BASE, ChipInfoRegisters, ResetControllerRegisters


def _expect_announcement(probe: NpuProbe, kind: str) -> None:
    probe.run(RESPONSE_CYCLES)
    interrupts, end = probe.interrupts, probe.now + BOOT_CYCLES
    probe.reset(kind, recover=False)
    probe.announcement()
    is_raised = probe.run_until(lambda: probe.interrupts > interrupts, max(end - probe.now, 1))
    probe.check(is_raised, f"a host interrupt within {BOOT_CYCLES:,} cycles of a reset", "none")


@case("BOOT-001")
def announce_when_idle(probe: NpuProbe) -> None:
    """Reset an idle device, cold and then warm."""
    for kind in ("cold", "warm"):
        _expect_announcement(probe, kind)


@case("BOOT-001")
def announce_when_busy(probe: NpuProbe) -> None:
    """Reset the device warm during a long transfer."""
    app = make_app(probe)
    start_transfer(probe, app.queue, slow_fill(slow_buffer(probe, app.context)))
    _expect_announcement(probe, "warm")


def _expect_fresh(probe: NpuProbe, page: StatusPage, cause: ResetCause) -> None:
    header = probe.raw.header
    probe.equal("magic", page.magic, STATUS_MAGIC)
    probe.equal("ABI", (page.abi_major, page.abi_minor), (header.abi_major, header.abi_minor))
    probe.equal("reset_cause", page.reset_cause, cause)
    for index, queue in enumerate(page.queues):
        probe.equal(f"the entry of queue {index}", queue.pack(), QueueStatus().pack())
    probe.equal("busy_dma_channels", page.busy_dma_channels, 0)
    probe.equal("busy_compute_cores", page.busy_compute_cores, 0)
    probe.equal("free_tensor_bytes", page.free_tensor_bytes, page.capabilities.tensor_bytes)
    probe.equal("stale_doorbells", page.stale_doorbells, 0)


@case("BOOT-002")
def status_page_is_renewed(probe: NpuProbe) -> None:
    """Reset, warm and cold, a device with a share, queues, a stale doorbell and a running job."""
    app = make_app(probe, SHARE_BYTES)
    other, buffer = probe.queue(app.context), slow_buffer(probe, app.context)
    for kind, cause in (("warm", ResetCause.WARM_REQUEST), ("cold", ResetCause.COLD)):
        probe.doorbell(other, epoch_offset=1)
        let_settle(probe, app.queue)
        start_transfer(probe, app.queue, slow_fill(buffer))
        probe.run_until(lambda: probe.status().busy_dma_channels, RESPONSE_CYCLES)
        probe.reset(kind, recover=False)
        _expect_fresh(probe, probe.announcement(), cause)


@case("BOOT-002")
def cause_after_the_watchdog(probe: NpuProbe) -> None:
    """Stall the controller until its watchdog resets it."""
    probe.expect(make_app(probe).queue, NOP, Status.OK)
    epoch = probe.status().epoch
    probe.fault("cpu", "stall")
    if not probe.run_until(lambda: probe.status().epoch != epoch, WATCHDOG_CYCLES + BOOT_CYCLES):
        probe.skip("the watchdog did not reset the controller")
    latest = probe.raw.transport.read_register(RESET_BASE + ResetControllerRegisters.STATUS)
    cause = ResetCause(latest & ResetControllerRegisters.STATUS_CAUSE)
    probe.equal("reset_cause", probe.status().reset_cause, cause)


@case("BOOT-003")
def capabilities_are_in_bounds(probe: NpuProbe) -> None:
    """Read the capabilities and the chip's sizes."""
    offered, chip = probe.capabilities, probe.raw.chip_info
    bounds = {
        "max_contexts": (2, MAX_CONTEXTS),
        "max_queues": (2, MAX_QUEUES),
        "max_buffers": (8, 0xFFFF),
        "max_tokens": (4 * probe.offers(Feature.TOKENS), 0xFFFF),
        "dma_channels": (1, chip(ChipInfoRegisters.DMA_CHANNELS)),
        "tensor_bytes": (4096, chip(ChipInfoRegisters.TENSOR_BYTES)),
    }
    for kind in (CORES, *UNITS):
        bounds[kind.field] = (int(probe.offers(kind.feature)), chip(kind.count_register))
    for name, (low, high) in bounds.items():
        value = getattr(offered, name)
        probe.check(low <= value <= high, f"{name}: {low:,} to {high:,}", f"{value:,}")
    for feature in filter(probe.offers, (Feature.INT16, Feature.ELEMENTWISE)):
        expected, found = f"{feature.name} only with COMPUTE", f"{feature.name} without it"
        probe.check(probe.offers(Feature.COMPUTE), expected, found)


@case("BOOT-004")
def other_major_versions(probe: NpuProbe) -> None:
    """Send HELLO with other major versions, then a request, then HELLO with the right one."""
    probe.reset(recover=False)
    header = probe.raw.header
    for major in (ABI_MAJOR - 1, ABI_MAJOR + 1, ABI_MAJOR + 0x100, 0xFFFF):
        what = f"HELLO of major version {major}"
        reply = probe.request(RequestCode.HELLO, Status.ABI_MISMATCH, what, abi_major=major)
        probe.equal(f"the value of {what}", reply.value, header.abi_major << 16 | header.abi_minor)
    what = "CREATE_CONTEXT after a refused HELLO"
    probe.request(RequestCode.CREATE_CONTEXT, Status.BAD_STATE, what, context_id=1)
    probe.request(RequestCode.HELLO, Status.OK)


@case("BOOT-004")
def any_minor_version(probe: NpuProbe) -> None:
    """Send HELLO with the minor versions 0, one above the device's, and 65,535."""
    for minor in (0, (probe.raw.header.abi_minor + 1) & 0xFFFF, 0xFFFF):
        probe.reset(recover=False)
        what = f"HELLO of minor version {minor}"
        probe.request(RequestCode.HELLO, Status.OK, what, abi_minor=minor)


@case("BOOT-005")
def features_are_granted(probe: NpuProbe) -> None:
    """Ask for no feature, each alone, only unknown bits, and every bit."""
    offered, known = int(probe.capabilities.features), sum(Feature)
    for asked in (0xFFFF_FFFF, 0, *map(int, Feature), 0xFFFF_FFFF ^ known):
        probe.reset(recover=False)
        what = f"HELLO for the features {asked:#x}"
        reply = probe.request(RequestCode.HELLO, Status.OK, what, features=asked)
        probe.equal(f"the grant of {what}", hex(reply.value), hex(asked & offered))


@case("BOOT-006")
def requests_before_hello(probe: NpuProbe) -> None:
    """Send every other request before HELLO, after a cold reset and after a warm one."""
    for kind in ("cold", "warm"):
        probe.reset(kind, recover=False)
        for code in RequestCode:
            if code is RequestCode.HELLO:
                continue
            status = probe.send(SendRequest(code)).status
            is_unknown = not probe.offers(REQUESTS[code].feature)
            probe.check(
                status == Status.BAD_STATE or (is_unknown and status == Status.BAD_OPCODE),
                f"{code.name} before HELLO: BAD_STATE",
                name_of(Status, status),
            )
        probe.request(RequestCode.HELLO, Status.OK)
        probe.request(RequestCode.CREATE_CONTEXT, Status.OK, context_id=1)


@case("BOOT-006")
def second_hello(probe: NpuProbe) -> None:
    """Send HELLO again, with the right major version and a wrong one."""
    probe.request(RequestCode.HELLO, Status.BAD_STATE, "a second HELLO")
    probe.request(RequestCode.HELLO, Status.BAD_STATE, "a second HELLO", abi_major=ABI_MAJOR + 1)
