"""Tells the native sanitizers about the image, and reports what they find."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from ringcheck.checks.reporter import Reporter
from ringcheck.checks.sanitizers.findings import describe
from ringcheck.checks.sanitizers.symbols import ALLOCATORS, symbols_of
from ringcheck.cpu.sanitizer import MAX_GLOBALS, Flaw, Suspicion
from ringcheck.machine.events import SanitizerAlarm
from ringcheck.machine.image import Image
from ringcheck_models.block import DmaStarted
from ringcheck_models.events import JobStarted

_MOST_BYTES, _MOST_ROWS = 1 << 28, 1 << 16
_STACK_GAUGES = ("prvTaskCheckFreeStackSpace", "z_stack_space_get")
"""They look for the pattern that a stack was filled with, which live frames may still hold.
The core excuses that itself, but not through a pointer from an initialiser, as in a task table."""
_STRING_ROUTINE = re.compile(r"st[rp]n?(cpy|cat|cmp|len|r?chr)|memr?chr")
"""A fast one loads and compares all of a string's last word."""
_NEAR_CODE_BYTES = 1 << 20


def _follows_call(before: bytes) -> bool:
    """The four bytes end with `jal ra`, `jalr ra`, `c.jal` or `c.jalr`."""
    word = int.from_bytes(before, "little")
    half = word >> 16
    return word & 0xFFF in (0x0EF, 0x0E7) or half & 0xE003 == 0x2001 or half & 0xF07F == 0x9002


class SanitizerMonitor:
    shared_attributes = ("_reads_undefined", "_image")

    def __init__(self, reporter: Reporter, image: Image) -> None:
        machine = self._machine = reporter.machine
        assert machine.sanitizer is not None
        self._reporter, self._image = reporter, image
        self._reads_undefined = machine.sanitizer.reads_undefined
        symbols = self._symbols = symbols_of(image)
        allocators = {
            address: function
            for name, function in (
                ALLOCATORS | dict(machine.platform.sanitizers.allocators)
            ).items()
            for address in symbols.functions.get(name, ())
        }
        machine.sanitizer.describe_image(
            [each[:2] for each in symbols.variables],
            symbols.guards,
            symbols.merged,
            allocators | symbols.runtime,
            symbols.marks,
        )
        reporter.listen(SanitizerAlarm, self._on_alarm)
        reporter.listen(DmaStarted, self._on_dma)
        reporter.listen(JobStarted, self._on_job)
        for text in self._unchecked(machine.sanitizer.untagged):
            reporter.note_off(text)

    def read(self, address: int, length_bytes: int) -> bytes:
        """For the host."""
        data = self._machine.read(address, length_bytes)
        if self._reads_undefined(int(address), len(data)):
            self._reporter.run(self._judge, "the host")
        return data

    def _on_alarm(self, _: SanitizerAlarm) -> None:
        self._judge("")

    def _on_dma(self, event: DmaStarted) -> None:
        self._check_reads(event.source, event.reads)

    def _on_job(self, event: JobStarted) -> None:
        # A job may have billions of rows, so they are tried only if an unwritten byte is near.
        if event.job and any(map(self._holds_unwritten, event.job.spans()[0])):
            self._check_reads(event.source, itertools.islice(event.job.bus_reads(), _MOST_ROWS))

    def _check_reads(self, reader: str, spans: Iterable[range]) -> None:
        for span in spans:
            if self._holds_unwritten(span):
                self._judge(reader)

    def _holds_unwritten(self, span: range) -> bool:
        return self._reads_undefined(int(span.start), min(len(span), _MOST_BYTES))

    def _judge(self, reader: str) -> None:
        assert self._machine.sanitizer is not None
        found = self._machine.sanitizer.suspicion()
        patterns = (*_STACK_GAUGES, *self._machine.platform.sanitizers.suppress)
        if self._is_sound(found):
            return
        if not any(fnmatchcase(name, each) for name in self._names(found) for each in patterns):
            raise describe(found, self._machine, self._symbols, reader)

    def _is_sound(self, found: Suspicion) -> bool:
        if found.flaw is Flaw.RETURN_OVERWRITTEN:
            return self._is_resumable(found.address, found.start)
        if found.may_be_folded and not self._image.debug_info.is_unoptimised(found.pc):
            return True
        if found.flaw in (Flaw.GLOBAL_OVERRUN, Flaw.STACK_COLLISION) and self._is_foreign(found):
            return True
        # A compiler names its copies of a function like `free.part.0`.
        names = [name.partition(".")[0] for name in self._functions_at(found.pc)]
        declared = self._machine.platform.sanitizers.allocators
        if found.flaw is Flaw.HEAP_OVERRUN and any(n in ALLOCATORS or n in declared for n in names):
            return True
        is_in_last_word = not found.is_write and 0 <= found.address - found.end < -found.end % 4
        return (is_in_last_word or found.flaw is Flaw.UNDEFINED_BRANCH) and any(
            map(_STRING_ROUTINE.fullmatch, names[:1])
        )

    def _is_foreign(self, found: Suspicion) -> bool:
        """Whether it is another file's global, which a loader may fill or use as its stack."""
        return bool(self._image.loads) and not any(
            part.debug_info.code_at(found.pc, 2) and symbols_of(part).variable_at(address)
            for part in self._image.parts
            for address in (found.start, found.end - 1)
        )

    def _is_resumable(self, target: int, expected: int) -> bool:
        """Whether it is where a task starts or a call returns, as in a context that is reused."""
        if not self._symbols.functions:
            return target % 2 == 0 and abs(target - expected) < _NEAR_CODE_BYTES
        return any(target in each for each in self._symbols.functions.values()) or any(
            _follows_call(part.debug_info.code_at(target - 4, 4)) for part in self._image.parts
        )

    def _functions_at(self, pc: int) -> Iterator[str]:
        """The innermost first."""
        return (each.function for each in self._image.debug_info.inline_chain(pc) if each.function)

    def _names(self, found: Suspicion) -> Iterator[str]:
        """The functions and the global that the report would name."""
        for pc in filter(None, (found.pc, found.made_pc, found.freed_pc)):
            yield from self._functions_at(pc)
        address = found.address if found.flaw is Flaw.UNDEFINED_READ else found.start
        if found.end and (variable := self._symbols.variable_at(address)):
            yield variable.name

    def _unchecked(self, untagged: list[range]) -> Iterator[str]:
        settings, symbols = self._machine.platform.sanitizers, self._symbols
        if not symbols.functions:
            yield "OVERRUN and FREED: the image has no symbols"
        if len(symbols.variables) > MAX_GLOBALS:
            yield f"OVERRUN: of the globals after the first {MAX_GLOBALS:,}, which is the limit"
        for name in settings.allocators:
            if name not in symbols.functions:
                yield f"the blocks of {name}: the image has no such function"
        if settings.suppress:
            yield f"what the sanitizers find in {', '.join(settings.suppress)}: it is suppressed"
        for span in untagged:
            yield f"UNINITIALISED: from {span.start:#010x} to {span.stop:#010x}, past the limit"
