"""`inspect` of a fault bundle: what failed, what each queue was doing, and the last events."""

import shlex
from collections.abc import Sequence
from enum import IntEnum

from ringcheck.cli.outcome import counted, labelled
from ringcheck.cli.output import print_lines, print_table
from ringcheck.debug.bundle.manifest import Manifest
from ringcheck.verify.device_state import DeviceState, Fields, QueueState, Rings, named
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import Status
from ringcheck_protocol.control import NO_QUEUE, FaultCause, RecoveryAction, WaitReason
from ringcheck_protocol.registers import ResetControllerRegisters

SHOWN_LINES = 8
SHOWN_EVENTS = 12
SHOWN_FINISHED = 3
SHOWN_UNFINISHED = 8

_AWAITED = {
    WaitReason.DMA_CHANNEL.name: "a free DMA channel",
    WaitReason.COMPUTE_CORE.name: "a free compute core",
    WaitReason.ENGINE_JOB.name: "its engine's job to end",
    WaitReason.TOKEN.name: "a token",
    WaitReason.COMPLETION_SLOT.name: "the host to free a completion slot",
    WaitReason.RESUME.name: "the device to be resumed",
    WaitReason.NOTHING.name: "nothing",
}


def show_bundle(path: str, manifest: Manifest) -> None:
    image = manifest.image
    print_lines(
        f"{path}: a fault bundle",
        *labelled("saved by", [manifest.command]),
        *labelled("image", [f"{image.name}, sha256 {image.sha256}"]),
        *labelled("platform", [manifest.platform.name]),
        *labelled("versions", [", ".join(map(" ".join, manifest.versions.items()))]),
        *labelled("replay", [_replay_command(path, manifest)]),
        "",
        *manifest.report,
    )
    _show_tail("What the host did last", manifest.account)
    if manifest.device is not None:
        _show_device(manifest.device)
    _show_tail("The firmware's last words", manifest.log)


def queue_summary(queue: QueueState) -> str:
    """What the status page says, and what the rings show."""
    status, rings = queue.status, queue.rings
    state, opcode, reason = (status.get(name) for name in ("state", "opcode", "wait_reason"))
    words = state.lower() if isinstance(state, str) else f"in the unknown state {state}"
    if opcode:
        words += f", on {_opcode(opcode)}"
    if reason != WaitReason.NOTHING.name:
        words += f", and waits for {_awaited(reason)}"
    if rings is None:
        return f"Queue {queue.index} is {words}. The driver did not make it."
    total = counted(rings.submitted, "commands")
    unfinished = [entry for entry, completion in _commands(rings) if completion is None]
    if unfinished:
        first = f"{_opcode(unfinished[0].get('opcode'))} {unfinished[0]['sequence']}"
        words += f". Of {total}, {len(unfinished):,} did not complete, from {first} on"
    elif rings.submitted:
        words += f". Of {total}, all completed"
    return f"Queue {queue.index} of context {rings.context_id} is {words}."


def _replay_command(path: str, manifest: Manifest) -> str:
    """The names in a bundle are a stranger's, so none goes into a command to paste."""
    absent = manifest.absent
    options = {
        "--device-module MODULE": absent.device_modules,
        "--target MODULE:NAME": absent.target,
        "--rtl BLOCKS": absent.rtl,
        "--host-folder DIR": absent.host_folder,
    }
    file = shlex.quote("./" * path.startswith("-") + path)
    return " ".join(["ringcheck replay", file, *(flag for flag, used in options.items() if used)])


def _show_tail(title: str, lines: Sequence[str]) -> None:
    if lines:
        print_lines("", f"{title}:", *(f"  {line}" for line in lines[-SHOWN_LINES:]))


def _show_device(device: DeviceState) -> None:
    status, fault = device.status, device.fault
    if status.get("epoch"):
        print_lines(
            "",
            f"The status page shows epoch {status['epoch']}, reset cause"
            f" {status.get('reset_cause')}, scheduler {status.get('scheduler_state')} and"
            f" heartbeat {status.get('heartbeat')}.",
        )
    else:
        print_lines("", "The status page shows no epoch: the firmware had not finished its boot.")
    if fault.get("count"):
        words = f"The latest fault is {fault.get('cause')}, in epoch {fault.get('epoch')}"
        if fault.get("queue") != NO_QUEUE:
            words += f", on queue {fault.get('queue')}"
        if opcode := device.fault_descriptor.get("opcode"):
            words += f", by {_opcode(opcode)} {fault.get('sequence')}"
        print_lines(f"{words}. The firmware answered with {fault.get('action')}.")
    for queue in device.queues:
        print_lines("", queue_summary(queue))
        if queue.rings is not None:
            _show_commands(queue.rings)
    if device.trace:
        lost = f" ({device.trace_lost:,} were lost to a full ring)" * bool(device.trace_lost)
        print_lines("", f"The last events of the trace{lost}:")
        print_table(("ns", "queue", "ID", "event"), map(_event_row, device.trace[-SHOWN_EVENTS:]))


def _commands(rings: Rings) -> list[tuple[Fields, Fields | None]]:
    """Those still in the ring, oldest first, each with its completion if it has had one."""
    live = {
        sequence: entry
        for entry in rings.descriptors
        if isinstance(sequence := entry.get("sequence"), int)
    }
    oldest = next((each for each in live if (each - 1) & 0xFFFF not in live), 0)
    order = sorted(live, key=lambda sequence: (sequence - oldest) & 0xFFFF)
    written = {
        str(entry.get("sequence")): entry
        for entry in rings.completions
        if (entry.get("epoch"), entry.get("queue_generation")) == (rings.epoch, rings.generation)
    }
    # The host's having taken a completion counts even if its slot has been used again.
    first_untaken = len(order) - (rings.submitted - rings.taken)
    return [
        (live[sequence], written.get(str(sequence), {} if position < first_untaken else None))
        for position, sequence in enumerate(order)
    ]


def _show_commands(rings: Rings) -> None:
    commands = _commands(rings)
    first = next((n for n, (_, done) in enumerate(commands) if done is None), len(commands))
    shown = commands[max(first - SHOWN_FINISHED, 0) : first + SHOWN_UNFINISHED]
    rows = [
        (
            entry["sequence"],
            str(entry.get("correlation_id")),
            _opcode(entry.get("opcode")),
            "none" if completion is None else str(completion.get("status", "taken")),
            " ".join(_operands(entry)),
        )
        for entry, completion in shown
    ]
    if rows:
        print_table(("#", "ID", "command", "result", ""), rows)


def _operands(descriptor: Fields) -> list[str]:
    def shown(value: int | str) -> str:
        return f"{value:#x}" if isinstance(value, int) and value > 0xFFFF else str(value)

    return [
        f"{name.removeprefix('command.')}="
        + ",".join(map(shown, filter(None, value) if isinstance(value, list) else [value]))
        for name, value in descriptor.items()
        if name.startswith("command.") and (any(value) if isinstance(value, list) else value)
    ]


def _event_row(event: Fields) -> tuple[int, str, str, str]:
    def number(name: str) -> int:
        return found if isinstance(found := event.get(name), int) else 0

    def name_of(names: type[IntEnum], key: str) -> int | str:
        return named(names, number(key))

    detail, kind = number("detail"), str(event.get("kind"))
    record = f", for record {number('value'):,}" * bool(number("value"))
    text = {
        "COMMAND_STARTED": f"took {_opcode(name_of(Opcode, 'value'))} {detail}",
        "COMMAND_ENDED": f"completed command {detail} with {name_of(Status, 'value')}",
        "JOB_STARTED": f"started a job on {_engine(detail)}{record}",
        "JOB_ENDED": f"saw the job on {_engine(detail)} end",
        "WAIT": f"waits for {_awaited(name_of(WaitReason, 'detail'))}",
        "FAULT": f"fault {name_of(FaultCause, 'detail')}: {name_of(RecoveryAction, 'value')}",
        "CLOCK_SYNC": f"the clock runs at {detail} MHz",
    }.get(kind, f"an event of kind {kind}")
    if kind == "CLOCK_SYNC" or number("queue") == NO_QUEUE:
        return number("nanoseconds"), "", "", text
    return number("nanoseconds"), str(number("queue")), str(number("correlation_id")), text


def _engine(bit: int) -> str:
    first_core = ResetControllerRegisters.ENGINE_RESET_CORE_SHIFT
    return f"DMA channel {bit}" if bit < first_core else f"core {bit - first_core}"


def _awaited(reason: object) -> str:
    return _AWAITED.get(str(reason), f"an unknown reason, {reason}")


def _opcode(opcode: object) -> str:
    return opcode if isinstance(opcode, str) else f"(opcode {opcode})"
