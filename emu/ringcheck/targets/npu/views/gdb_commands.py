"""`monitor queues` and `monitor log`."""

from ringcheck.debug.gdb.memory import MemoryView
from ringcheck.debug.gdb.monitor import MonitorCommand, Unavailable
from ringcheck.text import named, table_lines
from ringcheck_models.block import BusError
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import MAX_QUEUES
from ringcheck_protocol.control import (
    ControlBlock,
    FaultCause,
    QueueState,
    RecoveryAction,
    SchedulerState,
    WaitReason,
)
from ringcheck_protocol.registers import MAILBOX_BASE, MailboxRegisters


def _queues(memory: MemoryView, _: str) -> list[str]:
    status = _control_block(memory).status
    state = named(SchedulerState, status.scheduler_state)
    lines = [f"epoch {status.epoch}, heartbeat {status.heartbeat:,}, scheduler {state}"]
    if (fault := status.fault).count:
        cause, action = named(FaultCause, fault.cause), named(RecoveryAction, fault.action)
        lines.append(f"fault {fault.count}: {cause}, then {action}")
    first_doorbells = (MailboxRegisters.SUBMITTED, MailboxRegisters.CONSUMED)
    doorbells = _read_mailbox(
        memory, *(first + 4 * index for index in range(MAX_QUEUES) for first in first_doorbells)
    )
    rows = [
        (
            *(str(index), named(QueueState, queue.state), str(queue.context_id)),
            *(str((each or 0) & 0xFFFF) for each in doorbells[2 * index :][:2]),
            f"{queue.retired:,}",
            named(Opcode, queue.opcode) if queue.opcode else "-",
            named(WaitReason, queue.wait_reason),
        )
        for index, queue in enumerate(status.queues)
        if queue.state != QueueState.UNUSED
    ]
    heading = "queue state context submitted consumed retired command wait".split()  # noqa: SIM905
    return [*lines, *(table_lines([heading, *rows], "") if rows else ["No queue is in use."])]


def _log(memory: MemoryView, _: str) -> list[str]:
    """Unlike the host, this shows a line that is half written."""
    log = _control_block(memory).log
    oldest = log.written_bytes % len(log.text)
    text = (log.text[oldest:] + log.text[:oldest]).strip(b"\0\n")
    return text.decode(errors="replace").split("\n") if text else ["The log is empty."]


def _control_block(memory: MemoryView) -> ControlBlock:
    (address,) = _read_mailbox(memory, MailboxRegisters.CONTROL_ADDRESS)
    try:
        if address:
            return ControlBlock.unpack(memory.machine.read(address, ControlBlock.size_bytes))
    except BusError:
        pass
    raise Unavailable("The host has not set up the control block.")


def _read_mailbox(memory: MemoryView, *offsets: int) -> list[int | None]:
    blocks = memory.machine.blocks.values()
    mailbox = next(each for each in blocks if each.placement.base == MAILBOX_BASE)
    return memory.read_registers(mailbox, offsets)


COMMANDS = (
    MonitorCommand("queues", "the status page and the doorbells", _queues),
    MonitorCommand("log", "the firmware's log", _log),
)
