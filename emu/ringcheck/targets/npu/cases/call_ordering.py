"""CALL: when the jobs of one call run, and what a call that is cut short reports."""

from collections.abc import Callable

from ringcheck.conformance.case import case
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.stimuli.layers import OPERATIONS, slow_layer, small_layer
from ringcheck.targets.npu.stimuli.operation import OUTPUT
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe, command
from ringcheck.targets.npu.stimuli.workspace import (
    SHARE,
    SMALLEST_SHARE_BYTES,
    Workspace,
    changed,
    copy,
    fill,
    flagged,
    loop,
    slow_fill,
)
from ringcheck_protocol.commands import CommandFlag, Opcode
from ringcheck_protocol.constants import MAX_DEADLINE_CYCLES, RESPONSE_CYCLES, Feature, Status
from ringcheck_protocol.rings import Completion

_SLOW_BYTES = 32768
_VERY_SLOW_BYTES = 512 * 1024
"""Enough to outlast two of the device's slowest steps."""


def _async(spec: CommandSpec) -> CommandSpec:
    return flagged(CommandFlag.ASYNC, spec)


def _slow_pair(space: Workspace, source: str, destination: str) -> tuple[CommandSpec, CommandSpec]:
    """A slow fill with new bytes, and a copy of those that it writes last."""
    write = changed(slow_fill(source, _SLOW_BYTES), pattern=space.probe.read(source)[-1] ^ 0xFF)
    return write, copy(source, destination, 16, source_offset=_SLOW_BYTES - 16)


def _check_records_between(space: Workspace, done: Completion, least: int, most: int) -> None:
    expected = f"queue {done.queue}, command {done.sequence}: {least} to {most} records"
    space.probe.check(least <= done.records <= most, expected, f"{done.records:,}")


@case("CALL-001")
def records_after_an_engine_error(probe: NpuProbe) -> None:
    """Let the job of a call's third record fail."""
    space = Workspace(probe)
    call = space.call(NOP, NOP, slow_fill(space.buffer(_SLOW_BYTES), _SLOW_BYTES), NOP)
    name = probe.submit_faulty(space.queue, call, "error")
    _check_records_between(space, space.finished("CALL", name, space.status_of(name)), 3, 4)


@case("CALL-001", features=Feature.CANCEL)
def records_after_a_cancel(probe: NpuProbe) -> None:
    """Cancel a call while the job of its third record runs."""
    space = Workspace(probe)
    other, buffer = probe.queue(space.context), space.buffer(_SLOW_BYTES)
    write = _slow_pair(space, buffer, buffer)[0]
    name = space.submit(space.call(NOP, NOP, write, NOP))
    first_byte = probe.session.buffers[buffer].read
    with space.probe.preparing():
        has_begun = probe.run_until(
            lambda: first_byte(0, 1)[0] == write.fields["pattern"], 8 * RESPONSE_CYCLES
        )
        probe.check(has_begun, "the bytes of the third record", "none")
    probe.wait(probe.submit(other, command(Opcode.CANCEL, queue=space.queue, sequence=name)))
    _check_records_between(space, space.finished("CALL", name, space.status_of(name)), 3, 4)


@case("CALL-002")
def refusal_behind_a_slow_job(probe: NpuProbe) -> None:
    """Call a slow ASYNC fill, then a record that is refused."""
    space = Workspace(probe)
    buffer = space.buffer(_SLOW_BYTES)
    for record, status in ((command(0), Status.BAD_OPCODE), (fill(0, 4), Status.BAD_HANDLE)):
        write = _slow_pair(space, buffer, buffer)[0]
        what = f"a slow ASYNC FILL, then a record that is {status.name}"
        space.call_gets(what, space.call(_async(write), record), status, [write])


@case("CALL-007")
def transfers_behind_a_slow_fill(probe: NpuProbe) -> None:
    """Copy the last bytes of a slow fill, with each way of ordering the two records."""
    space = Workspace(probe)
    source, destination = space.buffer(_SLOW_BYTES), space.buffer(16)
    barrier = command(Opcode.BARRIER)
    orders: dict[str, Callable[[CommandSpec, CommandSpec], tuple[CommandSpec, ...]]] = {
        "FILL, COPY": lambda write, read: (write, read),
        "ASYNC FILL, COPY": lambda write, read: (_async(write), read),
        "FILL, ASYNC COPY": lambda write, read: (write, _async(read)),
        "ASYNC FILL, BARRIER, ASYNC COPY": lambda write, read: (
            _async(write),
            barrier,
            _async(read),
        ),
        "ASYNC FILL in a loop, COPY": lambda write, read: (*loop(1, _async(write)), read),
        "ASYNC FILL in a call, COPY": lambda write, read: (
            space.call(_async(write), offset=512),
            read,
        ),
        "ASYNC FILL, COPY in a call": lambda write, read: (
            _async(write),
            space.call(read, offset=512),
        ),
    }
    for what, order in orders.items():
        pair = _slow_pair(space, source, destination)
        space.call_gets(what, space.call(*order(*pair)), Status.OK, pair)


@case("CALL-007", features=Feature.TOKENS)
def tokens_behind_a_slow_fill(probe: NpuProbe) -> None:
    """Put a wait, then a signal that another queue awaits, between a slow fill and a copy."""
    space = Workspace(probe)
    source, destination = space.buffer(_SLOW_BYTES), space.buffer(16)
    other, token = probe.queue(space.context), probe.token(space.context)
    write, read = _slow_pair(space, source, destination)
    call = space.call(_async(write), command(Opcode.TOKEN_WAIT, token=token), _async(read))
    space.call_gets("ASYNC FILL, TOKEN_WAIT, ASYNC COPY", call, Status.OK, (write, read))
    write, read = _slow_pair(space, source, destination)
    wait = command(Opcode.TOKEN_WAIT, token=token, value=1)
    probe.submit(other, wait, deadline_cycles=MAX_DEADLINE_CYCLES)
    copied = probe.submit(other, read)
    signal = command(Opcode.TOKEN_SIGNAL, token=token, value=1)
    space.gets("ASYNC FILL, TOKEN_SIGNAL", space.call(_async(write), signal), Status.OK)
    space.finished("the COPY behind a wait for that signal", copied)
    space.model(write, read)
    space.check_memory("ASYNC FILL, TOKEN_SIGNAL, and a COPY in a queue that waited for it")


@case("CALL-007", features=Feature.COMPUTE)
def records_behind_a_slow_layer(probe: NpuProbe) -> None:
    """Read the output of a slow pool with a copy and with another layer, ordered each way."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    destination = space.buffer(16)
    write = changed(slow_layer(4), input_offset=3000, **{OUTPUT: 1})
    layer = small_layer(Opcode.FULLY_CONNECTED)  # Its input is at offset 1.
    readers = {"COPY": copy(SHARE, destination, 16, source_offset=1), "a layer": layer}
    for name, read in readers.items():
        for what, records in (
            (f"an ASYNC pool, {name}", (_async(write), read)),
            (f"a pool, {name} with ASYNC", (write, _async(read))),
        ):
            share = bytearray(space.random.randbytes(space.share_bytes))
            OPERATIONS[Opcode.FULLY_CONNECTED].write_constants(share, layer, space.random)
            space.load_share(bytes(share))
            space.call_gets(what, space.call(*records), Status.OK, (write, read))


def _check_together(space: Workspace, kind: str, slow: CommandSpec) -> None:
    """A short fill's bytes must land while an engine of this kind still runs the slow record."""
    probe, flag = space.probe, space.probe.buffer(space.context, bytes(4))
    name = space.submit(space.call(_async(slow), _async(fill(flag, 4))))
    probe.run_until(
        lambda: all(probe.read(flag)) or probe.completion(name), 20 * RESPONSE_CYCLES, 400
    )
    were_together = all(probe.read(flag)) and probe.busy_engines(kind)
    done = space.finished("two ASYNC records", name)
    if not were_together and (done.finished - done.started) % 2**32 < 2 * RESPONSE_CYCLES:
        probe.skip("the engines are too fast to show two jobs at once")
    expected = f"{space.label('two ASYNC records', name)}: the short one ends during the long one"
    probe.check(were_together, expected, "it ended after it")


@case("CALL-008")
def two_transfers_at_once(probe: NpuProbe) -> None:
    """Call a very slow ASYNC fill, then a short one."""
    if probe.capabilities.dma_channels < 2:
        probe.skip("the device offers one channel")
    space = Workspace(probe)
    buffer = probe.buffer(space.context, _VERY_SLOW_BYTES)
    _check_together(space, "dma", slow_fill(buffer, _VERY_SLOW_BYTES))


@case("CALL-008", features=Feature.COMPUTE)
def transfer_during_a_layer(probe: NpuProbe) -> None:
    """Call a very slow ASYNC pool, then a short ASYNC fill."""
    _check_together(Workspace(probe, SMALLEST_SHARE_BYTES), "core", slow_layer(12))
