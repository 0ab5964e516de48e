"""Tells the native sanitizers about the image, and reports what they find."""

from __future__ import annotations

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from ringcheck.checks.reporter import Reporter
from ringcheck.checks.sanitizers.findings import describe
from ringcheck.checks.sanitizers.symbols import ALLOCATORS, symbols_of
from ringcheck.cpu.sanitizer import Flaw, Suspicion
from ringcheck.machine.events import SanitizerAlarm
from ringcheck.machine.image import Image
from ringcheck_models.block import DmaStarted

_STACK_GAUGES = ("prvTaskCheckFreeStackSpace", "z_stack_space_get")
"""They look for the pattern that a stack was filled with, which live frames may still hold."""
_STRING_ROUTINE = re.compile(r"st[rp]n?(cpy|cat|cmp|len|r?chr)|memr?chr")
"""A fast one loads and compares all of a string's last word."""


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
                *ALLOCATORS.items(),
                *machine.platform.sanitizers.allocators.items(),
            )
            for address in symbols.functions.get(name, ())
        }
        machine.sanitizer.describe_image(
            [each[:2] for each in symbols.variables],
            symbols.guards,
            allocators | symbols.runtime,
            symbols.marks,
        )
        reporter.listen(SanitizerAlarm, self._on_alarm)
        reporter.listen(DmaStarted, self._on_dma)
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
        for span in event.reads:
            if self._reads_undefined(int(span.start), len(span)):
                self._judge(event.source)

    def _judge(self, reader: str) -> None:
        assert self._machine.sanitizer is not None
        found = self._machine.sanitizer.suspicion()
        patterns = (*_STACK_GAUGES, *self._machine.platform.sanitizers.suppress)
        is_in_last_word = not found.is_write and 0 <= found.address - found.end < -found.end % 4
        if is_in_last_word or found.flaw is Flaw.UNDEFINED_BRANCH:
            place = self._image.locate(found.pc)
            if place and _STRING_ROUTINE.fullmatch(place.function or ""):
                return
        if not any(fnmatchcase(name, each) for name in self._names(found) for each in patterns):
            raise describe(found, self._machine, self._symbols, reader)

    def _names(self, found: Suspicion) -> Iterator[str]:
        """The functions and the global that the report would name."""
        debug_info = self._image.debug_info
        for pc in filter(None, (found.pc, found.made_pc, found.freed_pc)):
            yield from (each.function for each in debug_info.inline_chain(pc) if each.function)
        address = found.address if found.flaw is Flaw.UNDEFINED_READ else found.start
        if found.end and (variable := self._symbols.variable_at(address)):
            yield variable.name

    def _unchecked(self, untagged: list[range]) -> Iterator[str]:
        settings, symbols = self._machine.platform.sanitizers, self._symbols
        if not symbols.functions:
            yield "OVERRUN and FREED: the image has no symbols"
        for name in settings.allocators:
            if name not in symbols.functions:
                yield f"the blocks of {name}: the image has no such function"
        if settings.suppress:
            yield f"what the sanitizers find in {', '.join(settings.suppress)}: it is suppressed"
        for span in untagged:
            yield f"UNINITIALISED: from {span.start:#010x} to {span.stop:#010x}, past the limit"
