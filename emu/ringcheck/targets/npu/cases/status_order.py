"""CMD-001: a command that breaks two rules gets the earlier status, for each adjacent pair."""

from dataclasses import replace

from ringcheck.conformance.case import case
from ringcheck.targets.npu.driver.device import ALL_FEATURES
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import Boot
from ringcheck.targets.npu.steps.fields import Value
from ringcheck.targets.npu.stimuli.layers import TOO_MANY, offered_operations, small_layer
from ringcheck.targets.npu.stimuli.operation import ALIGNED_OPERANDS, OUTPUT
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe, command
from ringcheck.targets.npu.stimuli.workspace import (
    CODE_BYTES,
    SMALLEST_SHARE_BYTES,
    Workspace,
    changed,
    copy,
    fill,
    flagged,
    loop,
    with_header,
)
from ringcheck_protocol.commands import COMMANDS, CommandFlag, Counter, Opcode, Precision
from ringcheck_protocol.constants import (
    MAX_DEADLINE_CYCLES,
    MAX_DEPTH,
    MAX_RING_ENTRIES,
    RESPONSE_CYCLES,
    Feature,
    Permission,
    Status,
)
from ringcheck_protocol.control import QueueState

_OTHER_EPOCH = 7
_STALE_HANDLE = _OTHER_EPOCH << 16 | 1
_TOO_LONG = MAX_DEADLINE_CYCLES + 1


def _wins(
    space: Workspace, first: Status, second: Status, spec: CommandSpec, **descriptor: Value
) -> None:
    name = Opcode(spec.opcode).name if spec.opcode else "opcode 0"
    space.gets(f"{name} that is both {first.name} and {second.name}", spec, first, **descriptor)


def _quarantine(space: Workspace) -> None:
    probe, queue = space.probe, space.queue
    probe.doorbell(queue, sequence_offset=MAX_RING_ENTRIES + 1)
    has_happened = probe.run_until(
        lambda: probe.queue_status(queue).state == QueueState.QUARANTINED, 2 * RESPONSE_CYCLES
    )
    with space.probe.preparing():
        probe.check(has_happened, "a quarantine for a bad doorbell", "none")
    probe.doorbell(queue)


@case("CMD-001", features=Feature.CANCEL)
def cancelled_in_a_quarantined_queue(probe: NpuProbe) -> None:
    """Cancel a command that awaits a completion slot, quarantine its queue, and free the slot."""
    space = Workspace(probe)
    canceller, space.queue = space.queue, probe.queue(space.context, completion_entries=2)
    probe.doorbell(space.queue, "consumed", hold=True)
    space.accepts({"the first NOP": NOP, "the second NOP": NOP})
    target = space.submit(NOP)
    probe.run(RESPONSE_CYCLES)
    with space.probe.preparing():
        cancel = command(Opcode.CANCEL, queue=space.queue, sequence=target)
        probe.equal("CANCEL's value", probe.expect(canceller, cancel, Status.OK).value, 1)
    _quarantine(space)
    probe.doorbell(space.queue, "consumed")
    space.finished("NOP that is both CANCELLED and QUARANTINED", target, Status.CANCELLED)


@case("CMD-001")
def stale_in_a_quarantined_queue(probe: NpuProbe) -> None:
    """Quarantine a queue, then submit descriptors that are also stale or unknown."""
    space = Workspace(probe)
    _quarantine(space)
    _wins(space, Status.QUARANTINED, Status.STALE_EPOCH, NOP, epoch=_OTHER_EPOCH)
    _wins(space, Status.QUARANTINED, Status.STALE_GENERATION, NOP, queue_generation=2)
    _wins(space, Status.QUARANTINED, Status.BAD_OPCODE, command(0))


@case("CMD-001")
def two_faults_in_a_header(probe: NpuProbe) -> None:
    """With no feature granted, submit descriptors whose headers break two adjacent rules."""
    probe.play(Boot(features=Feature(0)))
    space = Workspace(probe)
    both = {"epoch": _OTHER_EPOCH, "queue_generation": 2}
    _wins(space, Status.STALE_EPOCH, Status.STALE_GENERATION, NOP, **both)
    _wins(space, Status.STALE_GENERATION, Status.BAD_OPCODE, command(0), queue_generation=2)
    _wins(space, Status.BAD_OPCODE, Status.FEATURE_DISABLED, command(Opcode.LOOP, body_bytes=4))
    _wins(space, Status.BAD_OPCODE, Status.BAD_LENGTH, with_header(command(0), length_bytes=0))
    for opcode in (Opcode.TOKEN_WAIT, Opcode.CALL, Opcode.SOFTMAX):
        spec = with_header(command(opcode), length_bytes=4)
        if probe.offers(COMMANDS[opcode].feature):
            _wins(space, Status.FEATURE_DISABLED, Status.BAD_LENGTH, spec)
        elif space.status_of(name := space.submit(spec)) != Status.BAD_OPCODE:
            what = f"{opcode.name}, which is not offered and may also get BAD_OPCODE"
            space.finished(what, name, Status.FEATURE_DISABLED)
    for spec in (flagged(CommandFlag.ASYNC, NOP), replace(NOP, trailing=b"\1")):
        _wins(space, Status.BAD_LENGTH, Status.RESERVED_BITS, with_header(spec, length_bytes=3))
        _wins(space, Status.RESERVED_BITS, Status.BAD_ARGUMENT, spec, deadline_cycles=_TOO_LONG)


@case("CMD-001")
def two_faults_in_a_transfer(probe: NpuProbe) -> None:
    """Submit transfers that break two adjacent rules, on either side, and then a valid one."""
    space = Workspace(probe)
    buffer = space.buffer(64)
    unreadable, unwritable = space.buffer(64, Permission.WRITE), space.buffer(64, Permission.READ)
    meeting = {"rows": 2, "destination_row_stride": 1}
    for first, second, spec in (
        (Status.RESERVED_BITS, Status.BAD_ARGUMENT, replace(fill(buffer, 0), trailing=b"\1")),
        (Status.BAD_ARGUMENT, Status.BAD_HANDLE, fill(0, 0)),
        (Status.BAD_ARGUMENT, Status.BAD_HANDLE, copy(0, buffer, 8, **meeting)),
        (Status.BAD_ARGUMENT, Status.STALE_EPOCH, copy(_STALE_HANDLE, buffer, 0)),
        (Status.STALE_EPOCH, Status.BAD_HANDLE, copy(_STALE_HANDLE, 0, 8)),
        (Status.BAD_HANDLE, Status.STALE_EPOCH, copy(0, _STALE_HANDLE, 8)),
        (Status.BAD_HANDLE, Status.NO_PERMISSION, copy(unreadable, 0, 8)),
        (Status.BAD_HANDLE, Status.NO_PERMISSION, copy(0, unwritable, 8)),
        (Status.STALE_EPOCH, Status.NO_PERMISSION, copy(unreadable, _STALE_HANDLE, 8)),
        (Status.NO_PERMISSION, Status.OUT_OF_RANGE, fill(unwritable, 65)),
        (Status.NO_PERMISSION, Status.OUT_OF_RANGE, copy(buffer, unwritable, 8, source_offset=60)),
        (Status.NO_PERMISSION, Status.OUT_OF_RANGE, copy(unreadable, buffer, 65)),
        (Status.OUT_OF_RANGE, Status.OVERLAP, copy(buffer, buffer, 40, source_offset=30)),
        (Status.OUT_OF_RANGE, Status.OVERLAP, copy(buffer, buffer, 40, destination_offset=30)),
    ):
        _wins(space, first, second, spec)
    _wins(space, Status.BAD_ARGUMENT, Status.BAD_HANDLE, fill(0, 8), deadline_cycles=_TOO_LONG)
    space.check_memory("refused transfers")
    space.accepts({"COPY that breaks no rule": copy(unwritable, unreadable, 64)})


@case("CMD-001", features=Feature.COMPUTE)
def two_faults_in_a_layer(probe: NpuProbe) -> None:
    """Submit each compute command with two adjacent rules broken."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    for opcode, operation in offered_operations(probe).items():
        base, outside = small_layer(opcode), {OUTPUT: space.share_bytes - 1}
        unknown = changed(base, precision=max(Precision) + 1)
        _wins(space, Status.RESERVED_BITS, Status.BAD_ARGUMENT, changed(unknown, reserved0=1))
        _wins(space, Status.BAD_ARGUMENT, Status.OUT_OF_RANGE, changed(unknown, **outside))
        for name in set(operation.sources) & set(ALIGNED_OPERANDS):
            _wins(space, Status.BAD_ARGUMENT, Status.MISALIGNED, changed(unknown, **{name: 2050}))
            spec = changed(base, **{name: 2050}, **outside)
            _wins(space, Status.MISALIGNED, Status.OUT_OF_RANGE, spec)
        for name in operation.sources:
            # The output meets the first source. This one, whichever it is, is outside.
            spec = changed(base, **{OUTPUT: 2, name: space.share_bytes - 4})
            if name == operation.sources[0]:
                spec = changed(spec, **outside)
            _wins(space, Status.OUT_OF_RANGE, Status.OVERLAP, spec)


@case("CMD-001", features=Feature.COMPUTE)
def two_faults_without_int16(probe: NpuProbe) -> None:
    """With INT16 not granted, submit int16 layers that also break an earlier or a later rule."""
    probe.play(Boot(features=ALL_FEATURES & ~Feature.INT16))
    space, disabled = Workspace(probe, SMALLEST_SHARE_BYTES), Status.FEATURE_DISABLED
    for opcode, operation in offered_operations(probe).items():
        if Precision.INT16 not in operation.precisions:
            continue
        base = operation.command(Precision.INT16)
        _wins(space, Status.BAD_ARGUMENT, disabled, base, deadline_cycles=_TOO_LONG)
        own_rule, too_many = next(iter(operation.broken.values())), operation.broken[TOO_MANY]
        for fields in (own_rule, too_many):
            _wins(space, Status.BAD_ARGUMENT, disabled, changed(base, **fields))
        for later, offset in ((Status.MISALIGNED, 2049), (Status.OUT_OF_RANGE, 2**31)):
            spec = changed(base, **{OUTPUT: offset})
            if probe.offers(Feature.INT16):
                _wins(space, disabled, later, spec)
            elif space.status_of(name := space.submit(spec)) != Status.BAD_ARGUMENT:
                what = f"INT16 {opcode.name}, which is not offered and may also get BAD_ARGUMENT"
                space.finished(what, name, disabled)


@case("CMD-001", features=Feature.INT16)
def two_faults_in_an_int16_layer(probe: NpuProbe) -> None:
    """Submit int16 layers with one operand at an odd offset, and a bad field or one outside."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    for operation in offered_operations(probe).values():
        if Precision.INT16 in operation.precisions:
            odd = changed(operation.command(Precision.INT16), **{OUTPUT: 2561})
            too_many = changed(odd, **operation.broken[TOO_MANY])
            _wins(space, Status.BAD_ARGUMENT, Status.MISALIGNED, too_many)
            _wins(space, Status.MISALIGNED, Status.OUT_OF_RANGE, changed(odd, input_offset=2**31))


@case("CMD-001", features=Feature.COMMAND_BUFFERS)
def two_faults_in_a_call(probe: NpuProbe) -> None:
    """Submit calls and loops that break two adjacent rules, some at the deepest nesting."""
    space = Workspace(probe)
    call, data = space.call(NOP, NOP, offset=512), space.buffer(64)
    call = changed(call, body_bytes=4)
    for first, second, spec in (
        (
            Status.RESERVED_BITS,
            Status.BAD_ARGUMENT,
            changed(call, body_bytes=0, bindings=(1,), binding_count=0),
        ),
        (Status.BAD_ARGUMENT, Status.BAD_HANDLE, changed(call, body_bytes=0, buffer=0)),
        (Status.BAD_HANDLE, Status.STALE_EPOCH, changed(call, buffer=0, bindings=(_STALE_HANDLE,))),
        (Status.STALE_EPOCH, Status.BAD_HANDLE, changed(call, bindings=(_STALE_HANDLE, 0))),
        (Status.BAD_HANDLE, Status.NO_PERMISSION, changed(call, buffer=data, bindings=(0,))),
        (Status.NO_PERMISSION, Status.MISALIGNED, changed(call, buffer=data, offset=2)),
        (Status.MISALIGNED, Status.OUT_OF_RANGE, changed(call, offset=CODE_BYTES + 2)),
    ):
        _wins(space, first, second, spec)
    for first, second, records in (
        (Status.BAD_ARGUMENT, Status.MISALIGNED, loop(0, NOP, body_bytes=2)),
        (Status.MISALIGNED, Status.OUT_OF_RANGE, loop(1, NOP, body_bytes=6)),
        (Status.OUT_OF_RANGE, Status.LIMIT_EXCEEDED, loop(1, NOP, body_bytes=8)),
        (Status.OUT_OF_RANGE, Status.LIMIT_EXCEEDED, (changed(call, offset=CODE_BYTES),)),
    ):
        what = f"a {Opcode(records[0].opcode).name} record, both {first.name} and {second.name}"
        for _ in range(MAX_DEPTH - 1):
            records = loop(1, *records)
        space.gets(what, space.call(*records), first)


@case("CMD-001", features=Feature.COUNTERS)
def unknown_counters(probe: NpuProbe) -> None:
    """Read the last counter, the one after it, and counters that are known in their low bits."""
    space = Workspace(probe)
    unknown = (max(Counter) + 1, 1 << 8, 1 << 16, 2**32 - 1)
    commands = {f"counter {n:#x}": command(Opcode.READ_COUNTER, counter=n) for n in unknown}
    space.refuses(Status.BAD_ARGUMENT, commands)
    space.accepts({"the last counter": command(Opcode.READ_COUNTER, counter=max(Counter))})


@case("CMD-001", features=Feature.CANCEL)
def cancel_of_another_generation(probe: NpuProbe) -> None:
    """Cancel in another generation of a queue, with a good handle and with a bad one."""
    space = Workspace(probe)
    cancel = command(Opcode.CANCEL, queue=space.queue, queue_generation=2, sequence=0x8000)
    _wins(space, Status.BAD_HANDLE, Status.STALE_GENERATION, changed(cancel, queue=space.context))
    space.gets("CANCEL in generation 2 of a queue of 1", cancel, Status.STALE_GENERATION)
