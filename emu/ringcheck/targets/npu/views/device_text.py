"""A bundle's device state in words: what each queue was doing, and the last events."""

from collections.abc import Iterator
from enum import IntEnum
from typing import Any

import msgspec

from ringcheck.targets.npu.engine_kinds import UNITS, engine_of_bit
from ringcheck.targets.npu.views.device_state import DeviceState, Fields, QueueDump, Rings, named
from ringcheck.text import counted, table_lines
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import Status
from ringcheck_protocol.control import NO_QUEUE, FaultCause, RecoveryAction, WaitReason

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
    **{unit.wait_reason.name: f"the {unit.title}" for unit in UNITS},
}


def explain(state: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
    device = msgspec.convert(state, DeviceState)
    return list(_device_lines(device)), {"queues": list(map(queue_summary, device.queues))}


def queue_summary(queue: QueueDump) -> str:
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


def _device_lines(device: DeviceState) -> Iterator[str]:
    status, fault = device.status, device.fault
    if status.get("epoch"):
        yield from (
            "",
            f"The status page shows epoch {status['epoch']}, reset cause"
            f" {status.get('reset_cause')}, scheduler {status.get('scheduler_state')} and"
            f" heartbeat {status.get('heartbeat')}.",
        )
    else:
        yield from ("", "The status page shows no epoch: the firmware had not finished its boot.")
    if fault.get("count"):
        words = f"The latest fault is {fault.get('cause')}, in epoch {fault.get('epoch')}"
        if fault.get("queue") != NO_QUEUE:
            words += f", on queue {fault.get('queue')}"
        if opcode := device.fault_descriptor.get("opcode"):
            words += f", by {_opcode(opcode)} {fault.get('sequence')}"
        yield f"{words}. The firmware answered with {fault.get('action')}."
    for queue in device.queues:
        yield from ("", queue_summary(queue))
        if queue.rings is not None:
            yield from _command_lines(queue.rings)
    if device.trace:
        lost = f" ({device.trace_lost:,} were lost to a full ring)" * bool(device.trace_lost)
        yield from ("", f"The last events of the trace{lost}:")
        rows = map(_event_row, device.trace[-SHOWN_EVENTS:])
        yield from table_lines([("ns", "queue", "ID", "event"), *rows])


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


def _command_lines(rings: Rings) -> list[str]:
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
    return table_lines([("#", "ID", "command", "result", ""), *rows]) if rows else []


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
    kind, number = engine_of_bit(bit)
    return f"{kind.title} {number}" if kind.stride else f"the {kind.title}"


def _awaited(reason: object) -> str:
    return _AWAITED.get(str(reason), f"an unknown reason, {reason}")


def _opcode(opcode: object) -> str:
    return opcode if isinstance(opcode, str) else f"(opcode {opcode})"
