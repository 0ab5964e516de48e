"""Works out a stack frame from the code alone, for firmware with no call frame information.

It follows every path from a function's entry, and notes at each instruction which registers and
stack slots still hold a value that some register had at the entry.
"""

from __future__ import annotations

import heapq
import re
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from ringcheck.debug.instructions import RA, SP, T0, Instruction
from ringcheck.debug.mnemonics import REGISTER_NAMES, SAVED
from ringcheck_protocol.frozen import frozen

MEPC, MSCRATCH = 32, 33
"""These two count as registers."""
CALLER_SAVED = frozenset(n for n, name in enumerate(REGISTER_NAMES) if name[0] in "rat") - {4}
MAX_INSTRUCTIONS = 20_000

Value = tuple[int, int]
"""What a register held at the entry, plus a constant. With register 0, it is just the constant."""

_NUMBERS = {name: n for n, name in enumerate((*REGISTER_NAMES, "mepc", "mscratch"))}
_MEMORY_OPERAND = re.compile(r"(.*)\((\w+)\)")
_NO_RESULT = ("sb", "sh", "csrs", "csrc", "csrsi", "csrci", "csrwi")
_MASK = 0xFFFF_FFFF


@frozen
class Holdings:
    registers: dict[int, Value]
    slots: dict[Value, Value]
    """By address."""


@dataclass
class Paths:
    """All that can be reached from one entry without entering a call."""

    before: dict[int, Holdings] = field(default_factory=dict)
    guessed: set[int] = field(default_factory=set)
    """Those reached only by taking the code after an indirect jump for the cases of a table."""
    returns_from_trap: bool = False


def at_entry() -> Holdings:
    return Holdings({number: (number, 0) for number in _NUMBERS.values()}, {})


def is_call(instruction: Instruction) -> bool:
    return instruction.mnemonic.removeprefix("c.") in ("jal", "jalr") and _link(instruction) == RA


def call_target(pc: int, fetch: Callable[[int], Instruction | None]) -> int | None:
    """Of a `jal`, or of a `jalr` that follows its `auipc`."""
    call, upper = fetch(pc), fetch(pc - 4)
    holdings = at_entry()
    if upper is not None and upper.mnemonic == "auipc":
        holdings = _after(upper, pc - 4, holdings)
    return _jump_target(call, holdings.registers) if call else None


def opens_frame(instruction: Instruction) -> bool:
    is_addition = instruction.mnemonic in ("addi", "c.addi", "c.addi16sp")
    operands = instruction.operands
    is_subtraction = is_addition and set(operands[:-1]) == {"sp"} and operands[-1].startswith("-")
    return is_subtraction or instruction.mnemonic == "cm.push"


def explore(
    entry: int, fetch: Callable[[int], Instruction | None], starts_function: Callable[[int], bool]
) -> Paths:
    paths = Paths()
    pending = deque([(entry, at_entry())])
    at_table: Holdings | None = None
    gaps: list[int] = []
    is_guessing = False
    while (pending or (at_table and gaps)) and len(paths.before) < MAX_INSTRUCTIONS:
        if at_table and not pending:
            pending.append((heapq.heappop(gaps), at_table))
            is_guessing = True
        pc, holdings = pending.popleft()
        if pc in paths.before:
            continue
        if is_guessing:
            paths.guessed.add(pc)
        paths.before[pc] = holdings
        instruction = fetch(pc)
        if instruction is None or instruction.mnemonic.endswith("unimp"):
            continue
        following = pc + instruction.length_bytes
        name, held = instruction.mnemonic.removeprefix("c."), holdings.registers
        name = "ret" if name.startswith("cm.popret") else name
        if name in ("j", "jr", "ret") and not starts_function(following):
            heapq.heappush(gaps, following)
        if name == "mret":
            paths.returns_from_trap |= not is_guessing and held.get(MEPC, (0, 0))[0] == MEPC
        elif is_call(instruction):
            # A call that never returns can be a function's last instruction.
            if not starts_function(following):
                kept = {n: value for n, value in held.items() if n not in CALLER_SAVED}
                pending.append((following, Holdings(kept, holdings.slots)))
        elif name in ("j", "jal", "jr", "jalr"):
            target = _jump_target(instruction, held)
            if target is None:
                at_table = at_table if _is_return(instruction) else at_table or holdings
                continue
            if _link(instruction) == T0:  # Into the routines of -msave-restore, which all share.
                holdings, target = _through_routine(target, following, holdings, fetch), following
            pending.append((target, holdings))
        elif name != "ret":
            if instruction.target is not None:
                pending.append((instruction.target, holdings))
            else:
                holdings = _after(instruction, pc, holdings)
            if not starts_function(following):
                pending.append((following, holdings))
    return paths


def _through_routine(
    pc: int, resume_pc: int, holdings: Holdings, fetch: Callable[[int], Instruction | None]
) -> Holdings:
    holdings = Holdings(holdings.registers | {T0: (0, resume_pc)}, holdings.slots)
    for _ in range(64):
        instruction = fetch(pc)
        if instruction is None or instruction.mnemonic.endswith(("jr", "jalr", "ret")):
            break
        if instruction.target is None:
            holdings = _after(instruction, pc, holdings)
        pc = instruction.target or pc + instruction.length_bytes
    return holdings


def _is_return(instruction: Instruction) -> bool:
    return instruction.operands == ("ra",)


def _link(instruction: Instruction) -> int:
    if instruction.mnemonic.removeprefix("c.") in ("j", "jr"):
        return 0
    return RA if len(instruction.operands) == 1 else _NUMBERS[instruction.operands[0]]


def _jump_target(instruction: Instruction, held: dict[int, Value]) -> int | None:
    if instruction.target is not None:
        return instruction.target
    operands = instruction.operands
    base, offset = operands[1:] if len(operands) == 3 else (operands[0], "0")
    value = _plus(held.get(_NUMBERS.get(base, -1)), (0, int(offset, 0)))
    return value[1] if value and not value[0] else None


def _plus(left: Value | None, right: Value | None) -> Value | None:
    if left is None or right is None or (left[0] and right[0]):
        return None
    return left[0] or right[0], (left[1] + right[1]) & _MASK


def _parts(name: str, first: str, second: str) -> list[tuple[str, ...]]:
    """The plain instructions that one of Zcmp stands for."""
    if name.startswith("cm.mv"):
        pairs = (first, "a0"), (second, "a1")
        return [("mv", *(pair if name == "cm.mvsa01" else pair[::-1])) for pair in pairs]
    last = re.findall(r"s\d+", first)[-1:]
    listed = ("ra", *SAVED[: SAVED.index(last[0]) + 1 if last else 0])
    verb, top = ("sw", 0) if name == "cm.push" else ("lw", int(second))
    moves = [(verb, each, f"{top - 4 * n}(sp)") for n, each in enumerate(reversed(listed), 1)]
    return [*moves, ("addi", "sp", "sp", second)]


def _after(instruction: Instruction, pc: int, holdings: Holdings) -> Holdings:
    name, operands = instruction.mnemonic.removeprefix("c."), instruction.operands
    if not operands or name in _NO_RESULT:
        return holdings
    if name.startswith("cm."):
        for part in _parts(name, *operands):
            holdings = _after(Instruction(part[0], part[1:], 0, None), pc, holdings)
        return holdings

    def value(text: str) -> Value | None:
        if memory := _MEMORY_OPERAND.fullmatch(text):
            return _plus(value(memory[1] or "0"), value(memory[2]))
        if text.lstrip("-")[:1].isdigit():
            return 0, int(text, 0) & _MASK
        return holdings.registers.get(_NUMBERS.get(text, -1))

    last = value(operands[-1])
    results: dict[str, Value | None] = {operands[0]: None}
    if name in ("sw", "swsp"):
        if last is None or last[0] not in (SP, MSCRATCH):
            return holdings
        slots = {**holdings.slots, last: value(operands[0])}
        return Holdings(holdings.registers, {at: held for at, held in slots.items() if held})
    if name in ("lw", "lwsp"):
        results[operands[0]] = last and holdings.slots.get(last)
    elif name in ("add", "addi", "addi16sp", "addi4spn"):
        results[operands[0]] = _plus(value(operands[-2]), last)
    elif name == "sub" and last and not last[0]:
        results[operands[0]] = _plus(value(operands[-2]), (0, -last[1]))
    elif name in ("lui", "auipc") and last:
        results[operands[0]] = 0, ((last[1] << 12) + pc * (name == "auipc")) & _MASK
    elif name in ("mv", "li", "csrw") or (name == "csrr" and operands[1] in _NUMBERS):
        results[operands[0]] = last
    elif name == "csrrw" and operands[1] in _NUMBERS:
        results = {operands[0]: value(operands[1]), operands[1]: last}
    merged = holdings.registers | {_NUMBERS[n]: v for n, v in results.items() if _NUMBERS.get(n)}
    return Holdings({number: held for number, held in merged.items() if held}, holdings.slots)
