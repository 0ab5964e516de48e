"""CMD: the checks that every descriptor gets. Their order is in `status_order`."""

from dataclasses import replace

from ringcheck.conformance.case import case
from ringcheck.targets.npu.driver.device import ALL_FEATURES
from ringcheck.targets.npu.engine_kinds import UNITS
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import Boot
from ringcheck.targets.npu.steps.objects import Write
from ringcheck.targets.npu.steps.queues import RestartQueue
from ringcheck.targets.npu.stimuli.layers import offered_operations, small_layer
from ringcheck.targets.npu.stimuli.operation import OUTPUT
from ringcheck.targets.npu.stimuli.probe import NOP, NpuProbe, command
from ringcheck.targets.npu.stimuli.units import small_unit_command
from ringcheck.targets.npu.stimuli.workspace import (
    SHARE,
    SMALLEST_SHARE_BYTES,
    Workspace,
    changed,
    copy,
    fill,
    flagged,
    loop,
    with_header,
)
from ringcheck_protocol.commands import COMMANDS, CommandFlag, CommandHeader, Counter, Opcode
from ringcheck_protocol.constants import (
    MAX_BINDINGS,
    MAX_DEADLINE_CYCLES,
    Feature,
    Permission,
    Status,
)
from ringcheck_protocol.mailbox import REQUESTS, RequestCode
from ringcheck_protocol.rings import COMMAND_BYTES


def _valid_commands(space: Workspace) -> dict[str, CommandSpec]:
    """One of each opcode that the device offers and that a descriptor may hold."""
    probe = space.probe
    source, destination = space.buffer(128), space.buffer(64)
    specs = [NOP, command(Opcode.BARRIER), copy(source, destination, 16), fill(destination, 32)]
    if probe.offers(Feature.TOKENS):
        token = probe.token(space.context)
        specs += [command(code, token=token) for code in (Opcode.TOKEN_WAIT, Opcode.TOKEN_SIGNAL)]
    if probe.offers(Feature.COUNTERS):
        specs.append(command(Opcode.READ_COUNTER, counter=Counter.TIME))
    if probe.offers(Feature.CANCEL):
        specs.append(command(Opcode.CANCEL, queue=space.queue, sequence=0x8000))
    if probe.offers(Feature.COMMAND_BUFFERS):
        specs.append(space.call(fill(destination, 64)))
    specs += map(small_layer, offered_operations(probe))
    units = (kind for kind in UNITS if probe.offers(kind.feature))
    specs += (small_unit_command(kind, source, destination) for kind in units)
    return {Opcode(spec.opcode).name: spec for spec in specs}


def _check_refusals_are_harmless(space: Workspace, refused: dict[str, CommandSpec]) -> None:
    """They go in one burst, with a marker after each. Which status each gets is not judged."""
    marks = space.buffer(len(refused))
    markers = [fill(marks, 1, destination_offset=number) for number in range(len(refused))]
    sent = [
        (what, space.submit(spec), space.submit(marker))
        for (what, spec), marker in zip(refused.items(), markers, strict=True)
    ]
    for what, name, marker_name in sent:
        if space.status_of(name) == Status.OK:
            with space.probe.preparing():
                space.probe.fail(f"{space.label(what, name)}: a refusal", "OK")
        space.finished(f"the FILL after {what}", marker_name)
    space.model(*markers)
    space.check_memory(f"refusing {', '.join(refused)}")


@case("CMD-002")
def refused_transfers(probe: NpuProbe) -> None:
    """Submit transfers that are refused at each stage of validation, each before a valid one."""
    space = Workspace(probe, 1024)
    buffer, read_only = space.buffer(256), space.buffer(256, Permission.READ)
    second_row_outside = {"rows": 2, "destination_row_stride": 1024}
    refused = {
        "a wrong length": with_header(fill(buffer, 16), length_bytes=36),
        "a flag": flagged(CommandFlag.ASYNC, fill(buffer, 16)),
        "rows that meet": fill(buffer, 16, rows=2, destination_row_stride=8),
        "a bad source": copy(0, buffer, 16),
        "a read-only destination": fill(read_only, 16),
        "a row outside a buffer": fill(buffer, 16, **second_row_outside),
        "a row outside the share": fill(SHARE, 16, **second_row_outside),
        "an overlap": copy(buffer, buffer, 16, destination_offset=8),
    }
    _check_refusals_are_harmless(space, refused)


@case("CMD-002", features=Feature.COMPUTE)
def refused_compute(probe: NpuProbe) -> None:
    """Submit each compute command with its output over its input, each before a valid fill."""
    refused = {
        f"{opcode.name} in place": changed(small_layer(opcode), **{OUTPUT: 2})
        for opcode in offered_operations(probe)
    }
    _check_refusals_are_harmless(Workspace(probe, SMALLEST_SHARE_BYTES), refused)


@case("CMD-002", features=Feature.TOKENS)
def refused_signals(probe: NpuProbe) -> None:
    """Submit signals that are refused, then read the token."""
    space = Workspace(probe)
    token = probe.token(space.context, 5)
    signal = command(Opcode.TOKEN_SIGNAL, token=token, value=6)
    refused = {
        "a signal with a wrong length": with_header(signal, length_bytes=16),
        "a signal with a trailing byte": replace(signal, trailing=b"\1"),
    }
    _check_refusals_are_harmless(space, refused)
    reply = probe.request(RequestCode.READ_TOKEN, Status.OK, handle=token)
    probe.equal("the token after refused signals", reply.value, 5)


_UNKNOWN_OPCODES = [opcode for opcode in range(256) if opcode not in COMMANDS]


@case("CMD-003")
def unknown_opcodes(probe: NpuProbe) -> None:
    """Submit every unknown opcode, a LOOP, and each opcode that the device does not offer."""
    space = Workspace(probe)
    commands = {f"opcode {opcode:#04x}": command(opcode) for opcode in _UNKNOWN_OPCODES}
    commands["LOOP in a descriptor"] = command(Opcode.LOOP, body_bytes=4)
    space.refuses(Status.BAD_OPCODE, commands)
    for opcode in [op for op, kind in COMMANDS.items() if not probe.offers(kind.feature)]:
        if space.status_of(name := space.submit(command(opcode))) != Status.FEATURE_DISABLED:
            what = f"{Opcode(opcode).name}, which is not offered and may also get FEATURE_DISABLED"
            space.finished(what, name, Status.BAD_OPCODE)


@case("CMD-003", features=Feature.COMMAND_BUFFERS)
def misplaced_records(probe: NpuProbe) -> None:
    """Call records with unknown opcodes, and with those that only a descriptor may hold."""
    space = Workspace(probe)
    neighbours = [n for n in _UNKNOWN_OPCODES if n + 1 in COMMANDS or n - 1 in COMMANDS]
    records = {f"opcode {opcode:#04x}": command(opcode) for opcode in (*neighbours, 0x81, 0xFF)}
    records["READ_COUNTER"] = command(Opcode.READ_COUNTER)
    records["CANCEL"] = command(Opcode.CANCEL, queue=space.queue, sequence=0x8000)
    for what, record in records.items():
        space.gets(f"{what} as a record", space.call(record), Status.BAD_OPCODE)


def _check_withheld(probe: NpuProbe, withheld: Feature) -> None:
    probe.play(Boot(features=ALL_FEATURES & ~withheld))
    disabled = Feature(probe.capabilities.features & withheld)
    if not disabled:
        probe.skip("the device offers no feature that could be withheld")
    space = Workspace(probe)
    for opcode, kind in COMMANDS.items():
        name = Opcode(opcode).name
        spec = command(opcode)
        if opcode == Opcode.LOOP or not probe.offers(kind.feature):
            continue
        if not (missing := kind.feature & disabled):
            space.gets_past(Status.FEATURE_DISABLED, f"{name}, which is granted", spec)
        else:
            space.gets(f"{name} without {missing.name}", spec, Status.FEATURE_DISABLED)
            is_record = kind.feature not in Feature.COUNTERS | Feature.CANCEL
            if is_record and Feature.COMMAND_BUFFERS in probe.session.device.features:
                what = f"a {name} record without {missing.name}"
                space.gets(what, space.call(*loop(1, spec)), Status.FEATURE_DISABLED)
    for code, request in REQUESTS.items():
        if request.feature & disabled:
            owner = {"context": space.context} if "context" in request.fields else {}
            probe.request(code, Status.FEATURE_DISABLED, **owner)  # type: ignore[arg-type]
    if Feature.PRIORITIES in disabled:
        rings = probe.session.buffers[space.buffer(1024)].physical_address
        probe.request(
            RequestCode.CREATE_QUEUE,
            Status.FEATURE_DISABLED,
            "CREATE_QUEUE at priority 1, without PRIORITIES",
            context=space.context,
            descriptor_address=rings,
            completion_address=rings + 512,
            descriptor_entries=2,
            completion_entries=2,
            generation=1,
            index=1,
            priority=1,
        )


@case("CMD-004")
def no_feature_granted(probe: NpuProbe) -> None:
    """Ask for no feature, then send every command and request that needs one."""
    _check_withheld(probe, ALL_FEATURES)


# Any two features differ in one of these three sets, so a device cannot confuse them unseen.
# INT16 and ELEMENTWISE are in none of them: each is withheld alone, INT16 by COMP-018.


@case("CMD-004")
def first_set_withheld(probe: NpuProbe) -> None:
    """Ask for all but TOKENS, COMPUTE and COUNTERS, then send every command."""
    _check_withheld(probe, Feature.TOKENS | Feature.COMPUTE | Feature.COUNTERS)


@case("CMD-004")
def second_set_withheld(probe: NpuProbe) -> None:
    """Ask for all but COMMAND_BUFFERS, COMPUTE and PRIORITIES, then send every command."""
    _check_withheld(probe, Feature.COMMAND_BUFFERS | Feature.COMPUTE | Feature.PRIORITIES)


@case("CMD-004")
def third_set_withheld(probe: NpuProbe) -> None:
    """Ask for all but CANCEL, COUNTERS and PRIORITIES, then send every command."""
    _check_withheld(probe, Feature.CANCEL | Feature.COUNTERS | Feature.PRIORITIES)


@case("CMD-004", features=Feature.ELEMENTWISE)
def elementwise_withheld(probe: NpuProbe) -> None:
    """Ask for all but ELEMENTWISE, then send every command."""
    _check_withheld(probe, Feature.ELEMENTWISE)


@case("CMD-005")
def wrong_lengths(probe: NpuProbe) -> None:
    """Give each opcode a length of zero, lengths beside its own, and its own plus 256."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    valid = _valid_commands(space)
    wrong = {
        f"{name} with length {length}": with_header(spec, length_bytes=length)
        for name, spec in valid.items()
        for length in (0, *(spec.size_bytes + error for error in (-4, -1, 1, 4, 256)))
    }
    space.refuses(Status.BAD_LENGTH, wrong)
    space.accepts(valid)


@case("CMD-006")
def flags_in_descriptors(probe: NpuProbe) -> None:
    """Set ASYNC on each opcode in a descriptor, and each flag bit on a FILL."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    valid = _valid_commands(space)
    wrong = {f"{name} with ASYNC": flagged(CommandFlag.ASYNC, spec) for name, spec in valid.items()}
    wrong |= {f"FILL with flag bit {bit}": flagged(1 << bit, valid["FILL"]) for bit in range(8)}
    space.refuses(Status.RESERVED_BITS, wrong)


@case("CMD-006")
def reserved_and_trailing_bytes(probe: NpuProbe) -> None:
    """Set each reserved byte, each unused binding, and the bytes after each opcode's payload."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    wrong = {}
    for name, spec in _valid_commands(space).items():
        after = range(COMMAND_BYTES - spec.size_bytes)
        for gap in (
            after if spec.size_bytes == CommandHeader.size_bytes else (*after[:1], *after[-1:])
        ):
            trailing = bytes(gap) + bytes([1 << gap % 8])
            wrong[f"{name} with byte {gap} after its payload set"] = replace(
                spec, trailing=trailing
            )
        for field in COMMANDS[spec.opcode].fields.values():
            for value in (1, field.values.stop // 2) if field.is_reserved else ():
                wrong[f"{name} with {field.name} {value:#x}"] = changed(spec, **{field.name: value})
        for used in range(MAX_BINDINGS) if spec.opcode == Opcode.CALL else ():
            for place in {used, MAX_BINDINGS - 1}:
                bindings = tuple(
                    space.code if n < used or n == place else 0 for n in range(place + 1)
                )
                unused = changed(spec, binding_count=used, bindings=bindings)
                wrong[f"CALL of {used} bindings, with binding {place} set"] = unused
    space.refuses(Status.RESERVED_BITS, wrong)


@case("CMD-007")
def other_generations(probe: NpuProbe) -> None:
    """Submit descriptors of the generations around a queue's, before and after it wraps."""
    space = Workspace(probe)
    space.queue = probe.queue(space.context, generation=0xFFFF)
    spec = fill(space.buffer(16), 16)
    for own, others in ((0xFFFF, (0xFFFE, 0, 1, 0x00FF, 0x7FFF)), (1, (0xFFFF, 0, 2, 0x0101))):
        for generation in others:
            what = f"FILL of generation {generation:,} in a queue of {own:,}"
            space.gets(what, spec, Status.STALE_GENERATION, queue_generation=generation)
        space.check_memory("descriptors of other generations")
        space.gets(f"NOP of generation {own:,}", NOP, Status.OK, queue_generation=own)
        probe.play(RestartQueue(space.queue))


@case("CMD-008")
def longest_deadline(probe: NpuProbe) -> None:
    """Give each opcode the longest deadline, one cycle more, and deadlines with the top bit set."""
    space = Workspace(probe, SMALLEST_SHARE_BYTES)
    valid = _valid_commands(space)
    too_long = [(name, MAX_DEADLINE_CYCLES + 1) for name in valid]
    for name, cycles in (*too_long, ("FILL", 2**31), ("NOP", 2**32 - 1)):
        what = f"{name} with a deadline of {cycles:,}"
        space.gets(what, valid[name], Status.BAD_ARGUMENT, deadline_cycles=cycles)
    space.check_memory("commands with too long a deadline")
    for name, spec in valid.items():
        what = f"{name} with a deadline of MAX_DEADLINE_CYCLES"
        space.gets(what, spec, Status.OK, deadline_cycles=MAX_DEADLINE_CYCLES)
    space.gets("NOP with a deadline of 1", NOP, Status.OK, deadline_cycles=1)


@case("CMD-009")
def commands_that_do_nothing(probe: NpuProbe) -> None:
    """Fill a buffer and overwrite it from the host, then submit a NOP and a BARRIER."""
    space = Workspace(probe, 1024)
    buffer = space.buffer(64)
    before = probe.read(buffer)
    with space.probe.preparing():
        space.gets("FILL", fill(buffer, 64), Status.OK)
    # A device that ran its last job again would undo this.
    probe.play(Write(buffer, before))
    faults = probe.raw.fault().count
    for opcode in (Opcode.NOP, Opcode.BARRIER):
        completion = space.gets(opcode.name, command(opcode), Status.OK)
        probe.equal(f"{opcode.name}'s value", completion.value, 0)
        probe.equal(f"{opcode.name}'s records", completion.records, 0)
        space.check_memory(opcode.name)
    probe.equal("the fault count", probe.raw.fault().count, faults)
