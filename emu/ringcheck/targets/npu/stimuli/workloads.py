"""Stimuli that the cases of several areas share. None of them needs fault injection."""

from __future__ import annotations

from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import SendRequest
from ringcheck.targets.npu.steps.fields import Value
from ringcheck.targets.npu.steps.objects import Free, IommuUnmap
from ringcheck.targets.npu.steps.queues import RestartQueue
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe, command
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import (
    MAX_DEADLINE_CYCLES,
    PAGE_BYTES,
    RESPONSE_CYCLES,
    Feature,
    Status,
)
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.mailbox import RequestCode
from ringcheck_protocol.registers import REMAP_BASE, ChipInfoRegisters, RemapUnitRegisters
from ringcheck_protocol.rings import Completion

UNKNOWN = command(0xEE)
SOFTMAX = command(Opcode.SOFTMAX, input_offset=1024, output_offset=1088, channels=8)
SHARE_BYTES = 2048
"""Enough for `SOFTMAX`, and half of what every device offers."""

_SLOW_ROWS, _SLOW_PLANES = 4096, 160
_SPARE_BYTES = 4096
_WINDOW_SIZES = ("input_height", "input_width", "output_height", "output_width")


@frozen
class App:
    """A context with a queue and a buffer of 256 random bytes."""

    context: str
    queue: str
    buffer: str


def make_app(probe: NpuProbe, tensor_bytes: int = 0, **queue_keys: int) -> App:
    context = probe.context(tensor_bytes)
    return App(context, probe.queue(context, **queue_keys), probe.buffer(context, 256))


def fill(buffer: Value, byte: int, length_bytes: int = 256, offset: int = 0) -> CommandSpec:
    return command(
        Opcode.FILL,
        destination=buffer,
        destination_offset=offset,
        row_bytes=length_bytes,
        pattern=byte * 0x01010101,
    )


def expect_working(probe: NpuProbe, app: App) -> None:
    byte = probe.read(app.buffer)[0] ^ 0xFF
    probe.expect(app.queue, fill(app.buffer, byte), Status.OK)
    probe.expect_data(app.buffer, bytes([byte]) * 256)


def let_settle(probe: NpuProbe, marker_queue: str) -> None:
    """By its end, the device has done whatever it was to do promptly."""
    probe.run(RESPONSE_CYCLES)
    probe.expect(marker_queue, NOP, Status.OK, "a marker")


def slow_buffer(probe: NpuProbe, context: str) -> str:
    return probe.buffer(context, bytes(_SLOW_ROWS * _SLOW_PLANES))


def slow_fill(buffer: Value, byte: int = 0x5A) -> CommandSpec:
    """Of a `slow_buffer`, a byte to a row: over three million cycles on the emulator."""
    return command(
        Opcode.FILL,
        destination=buffer,
        destination_row_stride=1,
        destination_plane_stride=_SLOW_ROWS,
        row_bytes=1,
        rows=_SLOW_ROWS,
        planes=_SLOW_PLANES,
        pattern=byte,
    )


def start_transfer(probe: NpuProbe, queue: str, spec: CommandSpec) -> str:
    """Submit a slow transfer, or a call of one, and return while one more channel is busy."""
    busy = probe.busy_engines("dma")
    name = probe.submit(queue, spec)
    has_started = probe.run_until(
        lambda: probe.completion(name) or probe.busy_engines("dma") - busy, 2 * RESPONSE_CYCLES
    )
    with probe.preparing():
        probe.check(has_started, "a job", f"a transfer on queue {queue} started no job")
    require_unfinished(probe, name)
    return name


def require_unfinished(probe: NpuProbe, name: str) -> None:
    """For what can be judged only while a slow command runs."""
    probe.run(0)
    if probe.completion(name) is not None:
        with probe.preparing():
            probe.finished(name, Status.OK)
        probe.skip("a long job ended too soon to be seen running")


def fail_a_fill(probe: NpuProbe, app: App) -> None:
    """By way of the IOMMU. It quarantines the queue."""
    with probe.preparing():
        probe.play(IommuUnmap(app.buffer))
        probe.expect(app.queue, fill(app.buffer, 0), Status.ENGINE_ERROR)


def start_wait(probe: NpuProbe, queue: str, token: str) -> str:
    """Return once the device must have begun to wait for the value 1."""
    wait = command(Opcode.TOKEN_WAIT, token=token, value=1)
    name = probe.submit(queue, wait, deadline_cycles=MAX_DEADLINE_CYCLES)
    probe.run(RESPONSE_CYCLES)
    return name


def completion_ring(probe: NpuProbe, queue: str) -> bytes:
    plan = probe.session.queues[queue].raw.plan
    return probe.raw.transport.read(
        plan.completion_address, Completion.size_bytes * plan.completion_entries
    )


def spare_memory(probe: NpuProbe, number: int) -> int:
    """The address of 4 KiB of DDR, counted from the top, where the driver puts nothing."""
    return probe.raw.ddr_base + probe.raw.ddr_bytes - _SPARE_BYTES * (number + 1)


def buffer_fields(probe: NpuProbe, context: Value, number: int = 0) -> dict[str, Value]:
    """A valid MAP_BUFFER, in the first spare memory."""
    return {
        "context": context,
        "device_address": 0xE000_0000 + 4 * number,
        "physical_address": spare_memory(probe, 0) + 4 * number % _SPARE_BYTES,
        "length_bytes": 4,
        "permissions": 3,
    }


def queue_fields(probe: NpuProbe, context: Value, index: int) -> dict[str, Value]:
    """A valid CREATE_QUEUE, in spare memory of its own."""
    return {
        "context": context,
        "descriptor_address": spare_memory(probe, index + 1),
        "completion_address": spare_memory(probe, index + 1) + _SPARE_BYTES // 2,
        "descriptor_entries": 2,
        "completion_entries": 2,
        "generation": 1,
        "index": index,
    }


def tour(probe: NpuProbe, app: App) -> None:
    """Use every request and opcode on offer, and expect nothing, since resets may intervene.

    The app's share must have `SHARE_BYTES`.
    """
    copy = command(Opcode.COPY, source=app.buffer, destination="tensor", row_bytes=64)
    specs = [NOP, fill(app.buffer, 1), copy, command(Opcode.BARRIER), UNKNOWN]
    if probe.offers(Feature.TOKENS):
        token = probe.token(app.context)
        probe.send(SendRequest(RequestCode.READ_TOKEN, {"handle": token}))
        specs.append(command(Opcode.TOKEN_SIGNAL, token=token, value=1))
        specs.append(command(Opcode.TOKEN_WAIT, token=token, value=0))
    if probe.offers(Feature.COMMAND_BUFFERS):
        loop = command(Opcode.LOOP, iterations=2, body_records=1)
        specs.append(command(Opcode.CALL, buffer=probe.command_buffer(app.context, loop, copy)))
    if probe.offers(Feature.COMPUTE):
        pool = {"output_offset": 64, "input_channels": 1, "output_channels": 1}
        layer = pool | {"weights_offset": 128, "scales_offset": 192}
        window = dict.fromkeys(_WINDOW_SIZES, 1)
        specs += [
            CommandSpec(Opcode.CONV_2D, layer | window),
            CommandSpec(Opcode.DEPTHWISE_CONV_2D, layer | window),
            CommandSpec(Opcode.AVERAGE_POOL_2D, pool | window),
            CommandSpec(Opcode.FULLY_CONNECTED, layer),
            SOFTMAX,
        ]
    specs += [command(Opcode.READ_COUNTER), command(Opcode.CANCEL, queue=app.queue, sequence=999)]
    for spec in specs:
        probe.submit(app.queue, spec)
    probe.wait()
    probe.play(RestartQueue(app.queue))
    other = make_app(probe, 64)
    for name in (other.buffer, other.queue, other.context):
        probe.play(Free(name))


def mapped_slots(probe: NpuProbe) -> dict[int, int]:
    """The window address that each valid slot shows."""
    count = probe.raw.chip_info(ChipInfoRegisters.ITCM_BYTES) // PAGE_BYTES
    values = (
        probe.raw.transport.read_register(REMAP_BASE + RemapUnitRegisters.SLOT + 4 * slot)
        for slot in range(min(count, RemapUnitRegisters.SLOT_COUNT))
    )
    return {
        slot: value & RemapUnitRegisters.SLOT_PAGE
        for slot, value in enumerate(values)
        if value & RemapUnitRegisters.SLOT_VALID
    }
