"""The `monitor` commands. None of them changes the run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import IntEnum

from ringcheck.debug.gdb.memory import MemoryView, register_bytes
from ringcheck.debug.gdb.motion import Motion
from ringcheck.machine.platform import PAGE_BYTES
from ringcheck.tomlfile import quote, suggestion
from ringcheck_models.block import Block, BusError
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

SHOWN_EVENTS = 20
MAX_SHOWN_REGISTERS = 256

_COMMON_FIELDS = ("cycle", "source")


class _Unavailable(Exception):
    """Its text says why a command has nothing to show."""


class MonitorCommands:
    def __init__(self, motion: Motion, memory: MemoryView) -> None:
        self._motion = motion
        self._machine = motion.timeline.machine
        self._memory = memory
        self._commands: dict[str, tuple[Callable[[str], list[str]], str, str]] = {
            "counts": (self._counts, "", "instructions and cycles so far"),
            "queues": (self._queues, "", "the status page and the doorbells"),
            "pages": (self._pages, "", "which pages of code are resident"),
            "devices": (self._devices, "[NAME]", "the memory map, or one block's registers"),
            "events": (self._events, "", "what has lately happened on the chip"),
            "log": (self._log, "", "the firmware's log"),
            "failure": (self._failure, "", "why the run failed"),
            "handlers": (self._handlers, "[skip|enter]", "steps at interrupts and page faults"),
            "help": (self._help, "", "this list"),
        }

    def answer(self, line: str) -> list[str]:
        name, *words = line.lower().split() or ["help"]
        if name not in self._commands:
            return [f"There is no command {quote(name)}.", suggestion(name, self._commands)]
        command, usage, _ = self._commands[name]
        if len(words) > bool(usage):
            return [f"usage: monitor {name} {usage}".rstrip()]
        try:
            return command("".join(words))
        except _Unavailable as why:
            return list(why.args)

    def _help(self, _: str) -> list[str]:
        commands = self._commands.items()
        return _table([(f"monitor {name} {usage}", text) for name, (_, usage, text) in commands])

    def _counts(self, _: str) -> list[str]:
        machine = self._machine
        counts = f"instruction {machine.instructions:,}, cycle {machine.now:,}"
        return [f"{counts}, {machine.activity.value} in {machine.location()}"]

    def _failure(self, _: str) -> list[str]:
        outcome = self._motion.outcome
        if outcome is None or outcome.failure is None:
            return ["The run has not failed so far."]
        return str(outcome.failure).split("\n")

    def _handlers(self, word: str) -> list[str]:
        if word not in ("", "skip", "enter"):
            return ["usage: monitor handlers [skip|enter]"]
        if word:
            self._motion.enters_handlers = word == "enter"
        verb = "enter" if self._motion.enters_handlers else "skip"
        return [f"Steps {verb} the handlers of interrupts and page faults."]

    def _events(self, _: str) -> list[str]:
        rows = [
            (f"{event.cycle:,}", event.source, event.kind, _fields(event))
            for event in [each for each in self._machine.event_log if each.kind][-SHOWN_EVENTS:]
        ]
        return _table([("cycle", "source", "event", ""), *rows])

    def _pages(self, _: str) -> list[str]:
        machine, rows = self._machine, []
        for part in self._memory.paged_code:
            for page in range(part.address & -PAGE_BYTES, part.end, PAGE_BYTES):
                state = "resident" if machine.debug.peek(page, 1) else "-"
                rows.append((f"{page:#010x}", state, machine.location(max(page, part.address))))
        if not rows:
            return ["The image has no paged code."]
        return _table([("page", "state", "starts with"), *rows])

    def _devices(self, name: str) -> list[str]:
        platform = self._machine.platform
        if not name:
            regions = [(each, "memory") for each in platform.memories.values()]
            rows = [(each.base, each.end, each.name, kind) for each, kind in regions]
            rows += [(w.base, w.end, w.name, "window") for w in platform.windows.values()]
            for spec in platform.blocks.values():
                line = spec.placement.interrupt
                kind = spec.block_type.__name__ + ("" if line is None else f", interrupt {line}")
                rows.append((spec.base, spec.end, spec.name, kind))
            return _table([(f"{a:#010x}-{b - 1:#010x}", *rest) for a, b, *rest in sorted(rows)])
        if name not in platform.blocks:
            return [f"There is no block {quote(name)}.", suggestion(name, platform.blocks)]
        block = self._machine.blocks[name]
        offsets = _register_offsets(block)[:MAX_SHOWN_REGISTERS]
        rows_shown = [
            (
                f"{block.placement.base + offset:#010x}",
                block.register_name(offset) or "",
                f"0x{value:0{2 * register_bytes(block, offset)}x}",
            )
            for offset, value in zip(
                offsets, self._memory.read_registers(block, offsets), strict=True
            )
            if value is not None
        ]
        return _table(rows_shown) or [f"No register of {name} can be read."]

    def _queues(self, _: str) -> list[str]:
        status = self._control_block().status
        state = _named(SchedulerState, status.scheduler_state)
        lines = [f"epoch {status.epoch}, heartbeat {status.heartbeat:,}, scheduler {state}"]
        if (fault := status.fault).count:
            cause, action = _named(FaultCause, fault.cause), _named(RecoveryAction, fault.action)
            lines.append(f"fault {fault.count}: {cause}, then {action}")
        first_doorbells = (MailboxRegisters.SUBMITTED, MailboxRegisters.CONSUMED)
        doorbells = self._read_mailbox(
            *(first + 4 * index for index in range(MAX_QUEUES) for first in first_doorbells)
        )
        rows = [
            (
                *(str(index), _named(QueueState, queue.state), str(queue.context_id)),
                *(str((each or 0) & 0xFFFF) for each in doorbells[2 * index :][:2]),
                f"{queue.retired:,}",
                _named(Opcode, queue.opcode) if queue.opcode else "-",
                _named(WaitReason, queue.wait_reason),
            )
            for index, queue in enumerate(status.queues)
            if queue.state != QueueState.UNUSED
        ]
        heading = (
            "queue",
            "state",
            "context",
            "submitted",
            "consumed",
            "retired",
            "command",
            "wait",
        )
        return [*lines, *(_table([heading, *rows]) if rows else ["No queue is in use."])]

    def _log(self, _: str) -> list[str]:
        """Unlike the host, this shows a line that is half written."""
        log = self._control_block().log
        oldest = log.written_bytes % len(log.text)
        text = (log.text[oldest:] + log.text[:oldest]).strip(b"\0\n")
        return text.decode(errors="replace").split("\n") if text else ["The log is empty."]

    def _control_block(self) -> ControlBlock:
        machine = self._machine
        if machine.platform.target != "ring":
            raise _Unavailable(f"Platform {quote(machine.platform.name)} has no ring protocol.")
        (address,) = self._read_mailbox(MailboxRegisters.CONTROL_ADDRESS)
        try:
            if address:
                return ControlBlock.unpack(machine.read(address, ControlBlock.size_bytes))
        except BusError:
            pass
        raise _Unavailable("The host has not set up the control block.")

    def _read_mailbox(self, *offsets: int) -> list[int | None]:
        blocks = self._machine.blocks.values()
        mailbox = next(each for each in blocks if each.placement.base == MAILBOX_BASE)
        return self._memory.read_registers(mailbox, offsets)


def _register_offsets(block: Block) -> list[int]:
    """Where each name first appears. A large block is searched only at the start of each page."""
    pages = range(0, block.size_bytes, PAGE_BYTES)
    searched = {*range(256), *(page + offset for page in pages for offset in range(16))}
    first_offsets: dict[str | None, int] = {}
    for offset in sorted(searched | set(block.register_names)):
        if offset < block.size_bytes and offset % register_bytes(block, offset) == 0:
            first_offsets.setdefault(block.register_name(offset), offset)
    first_offsets.pop(None, None)
    return list(first_offsets.values()) or list(range(0, min(block.size_bytes, 256), 4))


def _named(names: type[IntEnum], value: int) -> str:
    return next((each.name for each in names if each == value), str(value))


def _fields(event: object) -> str:
    names = [name for name in getattr(event, "__match_args__", ()) if name not in _COMMON_FIELDS]
    values = {name: getattr(event, name) for name in names}
    return " ".join(
        f"{name}={value:#x}" if type(value) is int and value > 255 else f"{name}={value!s:.40}"
        for name, value in values.items()
    )


def _table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
