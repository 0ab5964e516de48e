"""The changes that can be made to one RV32 instruction. None alters its length."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum

from ringcheck.debug.instructions import BRANCH, FENCE, JAL, JALR, OP, OP_IMM, RA, SP, STORE
from ringcheck_protocol.frozen import frozen

_NOP, _RETURN = {4: 0x0000_0013, 2: 0x0001}, {4: 0x0000_8067, 2: 0x8082}
_FLOAT_STORE, _PAUSE, _T1 = 0x27, 0x0100_000F, 6
_SHORT_JUMP = 0xA001
# The bit of the distance that each bit of an encoding holds, from bit 12 downwards.
_SHORT_JUMP_BITS = (11, 4, 9, 8, 10, 6, 7, 3, 2, 1, 5)
_SHORT_BRANCH_BITS = (8, 4, 3, None, None, None, 7, 6, 2, 1, 5)


class Change(Enum):
    FLIP_BRANCH = "flip-branch"
    ALWAYS_BRANCH = "always-branch"
    NEVER_BRANCH = "never-branch"
    MOVE_BOUNDARY = "move-boundary"
    """Equal operands go the other way: `<` becomes `<=`, and `>=` becomes `>`."""
    DROP_STORE = "drop-store"
    DROP_CALL = "drop-call"
    DROP_FENCE = "drop-fence"
    RAISE_CONSTANT = "raise-constant"
    LOWER_CONSTANT = "lower-constant"


@frozen
class InstructionBits:
    bits: int

    @property
    def length_bytes(self) -> int:
        return 4 if self.bits & 3 == 3 else 2

    @property
    def data(self) -> bytes:
        return self.bits.to_bytes(self.length_bytes, "little")

    def field(self, low: int, width: int) -> int:
        return self.bits >> low & (1 << width) - 1

    def with_field(self, low: int, width: int, value: int) -> InstructionBits:
        mask = (1 << width) - 1 << low
        return InstructionBits(self.bits & ~mask | value << low & mask)

    def with_sources_swapped(self) -> InstructionBits:
        return self.with_field(15, 5, self.field(20, 5)).with_field(20, 5, self.field(15, 5))


def changes_of(
    old: InstructionBits, leaves_function: bool
) -> Iterator[tuple[Change, InstructionBits]]:
    """`leaves_function` says that a direct jump leads to the start of another function."""
    bits, nop = old.bits, InstructionBits(_NOP[old.length_bytes])
    if bits & 0x7F == BRANCH:
        yield Change.FLIP_BRANCH, InstructionBits(bits ^ 1 << 12)
        yield Change.ALWAYS_BRANCH, old.with_field(12, 13, 0)
        yield Change.NEVER_BRANCH, nop
        if old.field(14, 1):
            yield Change.MOVE_BOUNDARY, InstructionBits(bits ^ 1 << 12).with_sources_swapped()
    elif bits & 0xC003 == 0xC001:
        yield Change.FLIP_BRANCH, InstructionBits(bits ^ 1 << 13)
        yield Change.ALWAYS_BRANCH, _short_jump(old)
        yield Change.NEVER_BRANCH, nop
    elif _is_store(old):
        yield Change.DROP_STORE, nop
    elif _is_call(old):
        yield Change.DROP_CALL, nop
    elif _is_tail_call(old, leaves_function):
        yield Change.DROP_CALL, InstructionBits(_RETURN[old.length_bytes])
    elif bits & 0x607F == FENCE and bits != _PAUSE:
        yield Change.DROP_FENCE, nop
    else:
        for change, step in ((Change.RAISE_CONSTANT, 1), (Change.LOWER_CONSTANT, -1)):
            if (new := _shifted(old, step)) is not None:
                yield change, new


def respelled(old: InstructionBits) -> InstructionBits | None:
    """Other bits that do the same, if swapping the operands gives some."""
    is_equality = old.bits & 0x607F == BRANCH
    commutes = old.bits & 0xFE00_007F == OP and old.field(12, 3) in (0, 4, 6, 7)
    new = old.with_sources_swapped() if is_equality or commutes else old
    return None if new == old else new


def stack_slot(old: InstructionBits) -> tuple[bool, int, int] | None:
    """Of a load or store of a word at `sp`: whether it stores, its register, and the offset."""
    if old.bits & 0x000F_F05F == 0x0001_2003:
        if old.field(5, 1):
            return True, old.field(20, 5), old.field(25, 7) << 5 | old.field(7, 5)
        return False, old.field(7, 5), old.field(20, 12)
    if old.bits & 0xE003 == 0xC002:
        return True, old.field(2, 5), old.field(9, 4) << 2 | old.field(7, 2) << 6
    if old.bits & 0xE003 == 0x4002:
        offset = old.field(4, 3) << 2 | old.field(12, 1) << 5 | old.field(2, 2) << 6
        return False, old.field(7, 5), offset
    return None


def _is_store(old: InstructionBits) -> bool:
    if old.length_bytes == 4:
        return old.bits & 0x7F in (STORE, _FLOAT_STORE)
    # Words, then floats, doubles, and Zcb's bytes and halves. Zcmp has the bits of `c.fsdsp`.
    return old.bits & 0xC001 == 0xC000 or old.bits & 0xE003 == 0xA000 or old.bits & 0xF803 == 0x8800


def _is_call(old: InstructionBits) -> bool:
    if old.length_bytes == 4:
        return old.bits & 0x7F in (JAL, JALR) and old.field(7, 5) == RA
    return old.bits & 0xE003 == 0x2001 or (old.bits & 0xF07F == 0x9002 and old.field(7, 5) != 0)


def _is_tail_call(old: InstructionBits, leaves_function: bool) -> bool:
    if old.bits & 0xFFF == JAL or old.bits & 0xE003 == _SHORT_JUMP:
        return leaves_function
    return old.bits & 0xFFF == JALR and old.field(15, 5) == _T1  # As the `tail` macro expands.


def _short_jump(branch: InstructionBits) -> InstructionBits:
    held = {bit: branch.field(12 - n, 1) for n, bit in enumerate(_SHORT_BRANCH_BITS)}
    placed = (held.get(bit, held[8]) << 12 - n for n, bit in enumerate(_SHORT_JUMP_BITS))
    return InstructionBits(_SHORT_JUMP | sum(placed))


def _shifted(old: InstructionBits, step: int) -> InstructionBits | None:
    """None if it has no constant, the next does not fit, or it only lays out the stack frame."""
    destination = old.field(7, 5)
    if old.bits & 0x7F == OP_IMM:
        function, source, value = old.field(12, 3), old.field(15, 5), old.field(20, 12)
        is_move = function == value == 0 and source != 0
        if destination in (0, SP) or source == SP or is_move:
            return None
        if (
            function & 3 == 1
        ):  # Other top bits are bit manipulation, where these name the operation.
            is_shift, amount = value >> 5 in (0, 0x20), old.field(20, 5) + step
            return old.with_field(20, 5, amount) if is_shift and 0 <= amount < 32 else None
        value = (value ^ 0x800) - 0x800 + step
        return old.with_field(20, 12, value) if -2048 <= value < 2048 else None
    if old.length_bytes == 4:
        return None
    is_add, is_load = old.bits & 0xE003 == 0x0001, old.bits & 0xE003 == 0x4001
    is_left_shift, is_right_shift = old.bits & 0xE003 == 0x0002, old.bits & 0xE803 == 0x8001
    if (is_add or is_load or is_left_shift) and destination in (0, SP):
        return None
    value = old.field(2, 5) - (old.field(12, 1) << 5) + step
    if is_left_shift or is_right_shift:
        fits = 0 <= value < 32
    else:
        fits = (is_add or is_load or old.bits & 0xEC03 == 0x8801) and -32 <= value < 32
    if fits and value == 0 and (is_add or is_left_shift or is_right_shift):
        return InstructionBits(_NOP[2])  # With a zero, each of these is a hint.
    return old.with_field(2, 5, value).with_field(12, 1, value >> 5) if fits else None
