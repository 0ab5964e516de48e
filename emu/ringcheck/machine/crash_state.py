"""A copy of the controller's state at a failure, which the machine's going on cannot change."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import field, replace
from typing import TYPE_CHECKING

from ringcheck.cpu.bindings import RECENT_ACCESSES
from ringcheck.cpu.features import CpuFeatures
from ringcheck.machine.debug_port import Branch, RegisterAccess
from ringcheck.machine.events import CAUSE_MASK, StackOverflow, Trap, TrapCause
from ringcheck.machine.image import Image
from ringcheck.machine.platform import PAGE_BYTES
from ringcheck.machine.status import Activity
from ringcheck.machine.unmodelled import ACCESS_FAULTS, UnmodelledAccess, unmodelled_access
from ringcheck_protocol.frozen import frozen

if TYPE_CHECKING:
    from ringcheck.machine.machine import Machine

STACK_BYTES = 256 << 10
CSRS = {
    "mstatus": 0x300,
    "mie": 0x304,
    "mip": 0x344,
    "mtvec": 0x305,
    "mscratch": 0x340,
    "mepc": 0x341,
    "mcause": 0x342,
    "mtval": 0x343,
}


@frozen(eq=False)
class CrashState:
    cycle: int
    pc: int
    """The offending instruction."""
    next_pc: int
    """Where the registers belong: `pc`, or the next instruction if that one has taken effect."""
    has_trapped: bool
    """Whether the instruction trapped, so that `mepc` is about it and no longer a handler's."""
    is_in_trap: bool
    is_late: bool
    """Whether the controller may have run on by the time that the access at fault was reported."""
    registers: tuple[int, ...]
    csrs: Mapping[str, int]
    branches: tuple[Branch, ...]
    accesses: tuple[tuple[RegisterAccess, str | None], ...]
    """Each with its register's name."""
    pages: Mapping[int, bytes] = field(repr=False)
    """By address: the stack, and the code around the controller."""
    image: Image | None
    boot_address: int
    cpu: CpuFeatures
    float_registers: tuple[int, ...]
    illegal: Trap | None
    """The latest illegal instruction."""
    unmodelled: UnmodelledAccess | None = None
    """The last access fault, if nothing is modelled at its address."""

    def read(self, address: int, length_bytes: int) -> bytes:
        """Up to the first byte that was not copied."""
        offset = address % PAGE_BYTES
        data = self.pages.get(address - offset, b"")[offset : offset + length_bytes]
        if 0 < len(data) < length_bytes:
            data += self.read(address + len(data), length_bytes - len(data))
        return data


def keep_crash_state(machine: Machine, access_pc: int | None = None) -> CrashState:
    """The machine's first failure, which is now if it has had none."""
    crash_state = machine.crash_state or _capture(machine, access_pc)
    # The core records a register access only as it ends, which is after a failure within it.
    for access in machine.debug.recent_accesses()[-1:]:
        entry = (access, _register_name(machine, access.address))
        if (access.cycle, access.pc) == (
            crash_state.cycle,
            crash_state.pc,
        ) and entry not in crash_state.accesses:
            crash_state = replace(
                crash_state, accesses=(*crash_state.accesses, entry)[-RECENT_ACCESSES:]
            )
    machine.crash_state = crash_state
    return crash_state


def _capture(machine: Machine, access_pc: int | None = None) -> CrashState:
    """`access_pc` is the instruction of a watched access that is at fault."""
    debug = machine.debug
    branches = debug.recent_branches()
    trapped_pc = _trapped_pc(machine, branches)
    pc = next_pc = machine.pc if trapped_pc is None else trapped_pc
    latest = machine.event_log[-1] if machine.event_log else None
    if access_pc is not None and next_pc - access_pc in (2, 4):
        pc = access_pc
    elif isinstance(latest, StackOverflow) and latest.cycle == machine.now:
        pc = latest.pc
    elif machine.activity is Activity.ASLEEP:
        pc -= 4
    csrs = {name: debug.read_csr(number) or 0 for name, number in CSRS.items()}
    _, ra, sp, *_ = registers = machine.registers
    # A trap handler may have left the interrupted code's stack pointer in mscratch.
    spans = [(sp, STACK_BYTES), (csrs["mscratch"], STACK_BYTES), (pc, 4), (ra, 4)]
    # A handler that prints may push a trap out of the log, and then the CSRs still have it.
    held = Trap(machine.now, "cpu", csrs["mcause"] & CAUSE_MASK, csrs["mepc"], csrs["mtval"], 0)
    illegal, fault = (
        next((each for each in (*_traps(machine), held) if each.cause in causes), None)
        for causes in ([TrapCause.ILLEGAL_INSTRUCTION], ACCESS_FAULTS)
    )
    return CrashState(
        machine.now,
        pc,
        next_pc,
        trapped_pc is not None,
        machine.is_in_trap,
        access_pc is not None and not debug.reports_at_once,
        registers,
        csrs,
        tuple(branches),
        tuple((each, _register_name(machine, each.address)) for each in debug.recent_accesses()),
        {
            page: debug.peek(page, PAGE_BYTES)
            for start, length in spans
            for page in range(start & -PAGE_BYTES, start + length, PAGE_BYTES)
        },
        machine.image,
        machine.platform.boot_address,
        machine.platform.cpu,
        machine.float_registers,
        illegal,
        unmodelled_access(machine.platform, fault) if fault else None,
    )


def _traps(machine: Machine) -> Iterator[Trap]:
    """The latest first."""
    return (event for event in reversed(machine.event_log) if isinstance(event, Trap))


def _trapped_pc(machine: Machine, branches: list[Branch]) -> int | None:
    """The instruction that trapped, if no handler has executed anything since."""
    pc, trapped_pc = machine.pc, None
    for trap, branch in zip(_traps(machine), reversed(branches), strict=False):
        if trap.handler != pc or branch != Branch(trap.pc, pc):
            break
        pc = trapped_pc = trap.pc
    return trapped_pc


def _register_name(machine: Machine, address: int) -> str | None:
    for block in machine.blocks.values():
        offset = address - block.placement.base
        if 0 <= offset < block.size_bytes:
            name = block.register_name(offset)
            return f"{block.name}.{name}" if name else f"{block.name}+{offset:#x}"
    return None
