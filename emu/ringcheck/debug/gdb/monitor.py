"""The `monitor` commands."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ringcheck.debug.gdb.memory import MemoryView, register_bytes
from ringcheck.debug.gdb.motion import AtEbreak, Motion
from ringcheck.machine.platform import PAGE_BYTES
from ringcheck.target.bench import Bench
from ringcheck.target.hooks import call_hook
from ringcheck.target.interface import Target
from ringcheck.text import table_lines
from ringcheck.tomlfile import quote, suggestion
from ringcheck_models.block import Block

SHOWN_EVENTS = 20
MAX_SHOWN_REGISTERS = 256

_COMMON_FIELDS = ("cycle", "source")
_AT_EBREAK = {
    AtEbreak.TRAP: "An ebreak stops the run. Going on takes its trap, as without a debugger.",
    AtEbreak.SKIP: "An ebreak stops the run. Going on skips it, which changes the run.",
    AtEbreak.OFF: "An ebreak takes its trap, and does not stop the run.",
}
_table = partial(table_lines, indent="")


class Unavailable(Exception):
    """Raised by a command. Its text says why there is nothing to show."""


class BadCommand(Exception):
    """Raised for a command or a word that does not exist. gdb shows its lines, then an error."""


class MonitorCommand(NamedTuple):
    """One of a target's. It must not change the run."""

    name: str
    summary: str
    show: Callable[[MemoryView, str], list[str]]
    """It gets the word that follows the name, and returns the lines to print."""
    usage: str = ""
    """What that word is, if it takes one."""


class MonitorCommands:
    def __init__(self, motion: Motion, bench: Bench, memory: MemoryView) -> None:
        self._motion, self._bench, self._machine, self._memory = (
            motion,
            bench,
            bench.machine,
            memory,
        )
        self._commands: dict[str, tuple[Callable[[str], list[str]], str, str]] = {
            "counts": (self._counts, "", "instructions and cycles so far"),
            "pages": (self._pages, "", "which pages of code are resident"),
            "devices": (self._devices, "[NAME]", "the memory map, or one block's registers"),
            "events": (self._events, "", "what has lately happened on the chip"),
            "log": (self._log, "", "the firmware's log"),
            "failure": (self._failure, "", "why the run failed"),
            "handlers": (self._handlers, "[skip|enter]", "steps at interrupts and page faults"),
            "ebreak": (self._ebreak, "[trap|skip|off]", "what happens at an ebreak"),
            "reset": (self._reset, "[halt]", "start the run again, and stay stopped"),
            "help": (self._help, "", "this list"),
        }
        for each in _own_commands(bench):
            self._commands[each.name] = partial(each.show, memory), each.usage, each.summary

    def answer(self, line: str) -> list[str]:
        name, *words = line.lower().split() or ["help"]
        if name not in self._commands:
            raise BadCommand(
                f"There is no command {quote(name)}.", suggestion(name, self._commands)
            )
        command, usage, _ = self._commands[name]
        if len(words) > bool(usage):
            raise self._misuse(name)
        try:
            return command("".join(words))
        except Unavailable as why:
            return list(why.args)

    def _misuse(self, name: str) -> BadCommand:
        return BadCommand(f"usage: monitor {name} {self._commands[name][1]}".rstrip())

    def _reset(self, word: str) -> list[str]:
        if word not in ("", "halt"):
            raise self._misuse("reset")
        self._motion.restart()
        return [f"The run starts again, and is stopped in {self._machine.location()}."]

    def _ebreak(self, word: str) -> list[str]:
        try:
            self._motion.at_ebreak = AtEbreak(word or self._motion.at_ebreak)
        except ValueError:
            raise self._misuse("ebreak") from None
        return [_AT_EBREAK[self._motion.at_ebreak]]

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
            raise self._misuse("handlers")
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
            raise BadCommand(f"There is no block {quote(name)}.", suggestion(name, platform.blocks))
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

    def _log(self, _: str) -> list[str]:
        snapshot = self._machine.snapshot(self._bench)  # The target's reads may change the chip.
        lines: list[str] = call_hook(self._bench.target, "firmware_log")
        self._machine.restore(snapshot)
        return lines or ["The log is empty."]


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


def _fields(event: object) -> str:
    names = [name for name in getattr(event, "__match_args__", ()) if name not in _COMMON_FIELDS]
    values = {name: getattr(event, name) for name in names}
    return " ".join(
        f"{name}={value:#x}" if type(value) is int and value > 255 else f"{name}={value!s:.40}"
        for name, value in values.items()
    )


def _own_commands(bench: Bench) -> list[MonitorCommand]:
    commands: list[MonitorCommand] = call_hook(bench.target, "debugger_commands")
    target = bench.target
    if type(target).queue_lines is not Target.queue_lines:
        summary = "the queues, and what is in flight"
        commands.insert(
            0, MonitorCommand("queues", summary, lambda *_: call_hook(target, "queue_lines"))
        )
    return commands
