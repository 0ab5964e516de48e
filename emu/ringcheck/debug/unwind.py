"""The chain of calls and traps that led to a crash."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

from ringcheck.debug.instructions import RA, SP, Instruction, decode
from ringcheck.debug.prologue import (
    CALLER_SAVED,
    MEPC,
    MSCRATCH,
    Holdings,
    Paths,
    at_entry,
    call_target,
    explore,
    is_call,
    opens_frame,
)
from ringcheck.machine.crash_state import CrashState
from ringcheck.machine.debug_info import DebugInfo
from ringcheck.machine.debug_records import FrameRule
from ringcheck_protocol.frozen import frozen

MAX_FRAMES = 256
PROLOGUE_SEARCH_BYTES = 8192
"""How far back a function's start is looked for, without symbols."""

_MAX_GUESSED_STARTS = 6
_VECTORS = 16
_MASK = 0xFFFF_FFFF

Known = dict[int, int]
"""The registers whose values can be told, by number."""


@frozen
class Frame:
    pc: int
    """The offending instruction, a call, or the instruction at which a trap was taken."""
    was_interrupted: bool = False


class Unwinder:
    def __init__(self, crash_state: CrashState) -> None:
        self._crash_state = crash_state
        self.info = crash_state.image.debug_info if crash_state.image else DebugInfo(b"")
        self.fetch = functools.cache(self._fetch)
        self._paths = functools.cache(self._explore)

    def frames(self) -> list[Frame]:
        """Innermost first. It ends where the caller can no longer be told."""
        crash_state = self._crash_state
        known = {**dict(enumerate(crash_state.registers)), MSCRATCH: crash_state.csrs["mscratch"]}
        if (mepc := self._handlers_mepc()) is not None:
            known[MEPC] = mepc
        frames, pc = [Frame(crash_state.pc)], crash_state.next_pc
        seen = set()
        while len(frames) < MAX_FRAMES and (pc, known.get(SP)) not in seen:
            seen.add((pc, known.get(SP)))
            if (holdings := self._trap_handler_holdings(pc)) is not None:
                known = self._undo(holdings, known)
                if (interrupted := known.pop(MEPC, None)) is None:
                    break
                frames.append(Frame(pc := interrupted, was_interrupted=True))
                continue
            for caller in self._possible_callers(pc, known):
                call = self._call_before(caller.get(RA))
                if call is not None:
                    break
            else:
                break
            known = {n: value for n, value in caller.items() if n not in CALLER_SAVED}
            frames.append(Frame(pc := call))
        return frames

    def _handlers_mepc(self) -> int | None:
        crash_state = self._crash_state
        if not crash_state.has_trapped:
            return crash_state.csrs["mepc"]
        # The last trap overwrote it, but the one before may still be among the recent branches.
        entries = [b.source for b in crash_state.branches if b.target in self._trap_entries]
        while entries and entries[-1] in (crash_state.pc, *self._trap_entries):
            entries.pop()
        return entries[-1] if entries else None

    @functools.cached_property
    def _trap_entries(self) -> range:
        mtvec = self._crash_state.csrs["mtvec"]
        base = mtvec & ~3
        # At the boot address, it is far more likely never to have been set.
        count = 0 if base == self._crash_state.boot_address else _VECTORS if mtvec & 1 else 1
        return range(base, base + 4 * count, 4)

    def _trap_handler_holdings(self, pc: int) -> Holdings | None:
        if not self._crash_state.is_in_trap:
            return None
        for entry in self._trap_entries:
            paths = self._paths(entry)
            if pc in paths.before and pc not in paths.guessed:
                return paths.before[pc]
        symbol = self.info.symbol_at(pc)
        if symbol is not None and self._paths(symbol.start).returns_from_trap:
            return self._paths(symbol.start).before.get(pc)
        return None

    def _possible_callers(self, pc: int, known: Known) -> Iterator[Known]:
        """The caller's registers, by each way of finding them, the surest first."""
        rule = self.info.frame_rule(pc)
        if rule is not None and rule.base_register in known:
            yield self._apply(rule, known)
            if RA in rule.lost:
                return
        for start in self._possible_starts(pc, known.get(RA)):
            if holdings := self._paths(start).before.get(pc):
                yield self._undo(holdings, known)
                return
        yield self._undo(at_entry(), known)  # A leaf, or a call to where there is no code.

    def _possible_starts(self, pc: int, return_address: int | None) -> Iterator[int]:
        symbol = self.info.symbol_at(pc)
        if symbol is not None:
            yield symbol.start
            if symbol.is_sized:
                return
        callee = self._callee(return_address)
        if callee is not None and pc not in self._paths(callee).guessed:
            yield callee
        addresses = range(pc, max(pc - PROLOGUE_SEARCH_BYTES, -1), -2)
        openings = (at for at in addresses if (each := self.fetch(at)) and opens_frame(each))
        starts = list(itertools.islice(openings, _MAX_GUESSED_STARTS))
        for start, earlier in itertools.zip_longest(starts, starts[1:]):
            # A large frame is opened in several steps, with no call between them.
            paths = Paths() if earlier is None else self._paths(earlier)
            held = paths.before.get(start, at_entry()).registers
            if held.get(SP) == (SP, 0) or held.get(RA) != (RA, 0) or start in paths.guessed:
                yield start

    def _callee(self, return_address: int | None) -> int | None:
        """Where the call before this address went, unless it was through a pointer."""
        call = self._call_before(return_address)
        return None if call is None else call_target(call, self.fetch)

    def _apply(self, rule: FrameRule, known: Known) -> Known:
        frame_address = (known[rule.base_register] + rule.base_offset) & _MASK
        caller = {n: v for n, v in known.items() if n not in rule.lost and n not in rule.saved}
        for number, offset in rule.saved.items():
            if (word := self._word(frame_address + offset)) is not None:
                caller[number] = word
        return caller | {SP: frame_address}

    def _undo(self, holdings: Holdings, known: Known) -> Known:
        """The registers as they were at the function's entry."""
        entry = {
            origin: (known[number] - offset) & _MASK
            for number, (origin, offset) in holdings.registers.items()
            if origin and number in known
        }
        # Twice, since one stack's pointer may have been saved on another.
        for (base, place), (origin, offset) in [*holdings.slots.items()] * 2:
            word = self._word(entry[base] + place) if base in entry else None
            if origin and word is not None:
                entry[origin] = (word - offset) & _MASK
        return entry | {0: 0}

    def _call_before(self, return_address: int | None) -> int | None:
        for length_bytes in (4, 2) if return_address else ():
            assert return_address is not None
            call = self.fetch(return_address - length_bytes)
            if call is not None and call.length_bytes == length_bytes and is_call(call):
                return return_address - length_bytes
        return None

    def _word(self, address: int) -> int | None:
        data = self._crash_state.read(address & _MASK, 4)
        return int.from_bytes(data, "little") if len(data) == 4 else None

    def _explore(self, entry: int) -> Paths:
        return explore(entry, self.fetch, self._starts_function)

    def _starts_function(self, address: int) -> bool:
        symbol = self.info.symbol_at(address)
        is_named = symbol is not None and symbol.is_sized and symbol.start == address
        return is_named or address in self._trap_entries[:1]

    def _fetch(self, address: int) -> Instruction | None:
        return decode(self.code_at(address), address, self._crash_state.cpu)

    def code_at(self, address: int) -> bytes:
        crash_state = self._crash_state
        code = max(crash_state.read(address, 4), self.info.code_at(address, 4), key=len)
        if not code and crash_state.image is not None:
            for segment in crash_state.image.segments_at(crash_state.boot_address):
                if segment.address <= address < segment.end:
                    code = segment.data[address - segment.address : address - segment.address + 4]
        return code
