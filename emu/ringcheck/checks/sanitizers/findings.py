"""Puts what the core found into words."""

from __future__ import annotations

from ringcheck.checks.reporter import Crash
from ringcheck.checks.requirements import Requirement
from ringcheck.checks.sanitizers.symbols import ImageSymbols
from ringcheck.cpu.sanitizer import Flaw, Suspicion
from ringcheck.machine.machine import Machine
from ringcheck.text import counted

SANITIZER_RULES = (
    Requirement("UNINITIALISED", "Nothing depends on memory that was never written."),
    Requirement("OVERRUN", "Each access stays inside its object."),
    Requirement("FREED", "A block that has been freed is left alone."),
    Requirement("RETURN-ADDRESS", "No store changes a saved return address."),
    Requirement("UNDEFINED-BEHAVIOUR", "No operation is one that C leaves undefined."),
)
_UNINITIALISED, _OVERRUN, _FREED, _RETURN, _UNDEFINED = (each.id for each in SANITIZER_RULES)


def describe(found: Suspicion, machine: Machine, symbols: ImageSymbols, reader: str) -> Crash:
    """`reader` is the master whose read it was, if any."""
    rule, expected, observed = _words(found, machine, symbols, reader)
    return Crash(rule, expected, observed, found.pc, field=found.flaw.name)


def _words(
    found: Suspicion, machine: Machine, symbols: ImageSymbols, reader: str
) -> tuple[str, str, str]:
    def named(address: int) -> str:
        variable = symbols.variable_at(address)
        return f"{address:#010x}" + (f", in {variable.name}" if variable else "")

    def unwritten(use: str) -> tuple[str, str, str]:
        made = f"it is from the frame or block made in {machine.location(found.made_pc)}"
        return _UNINITIALISED, "a value that was written", f"{use}; {made}"

    size, offset = counted(found.end - found.start, "bytes"), found.address - found.start
    access = f"a {'store' if found.is_write else 'load'} of {counted(found.size, 'bytes')}"
    variable = symbols.variable_at(found.start)
    name = variable.name if variable else f"the global at {found.start:#010x}"
    block = f"the block of {size} at {found.start:#010x}"
    if found.flaw in (Flaw.HEAP_OVERRUN, Flaw.USE_AFTER_FREE, Flaw.DOUBLE_FREE):
        block += f", allocated in {machine.location(found.made_pc)}"
        block += f" and freed in {machine.location(found.freed_pc)}" if found.freed_pc else ""
    match found.flaw:
        case Flaw.UNDEFINED_BRANCH:
            return unwritten("an unwritten value decides a branch")
        case Flaw.UNDEFINED_ADDRESS:
            return unwritten("an unwritten value decides an address")
        case Flaw.UNDEFINED_REGISTER:
            return unwritten(f"an unwritten value goes to the register at {found.address:#010x}")
        case Flaw.UNDEFINED_READ:
            place = f"{named(found.address)} (byte {offset:,} of the {size} that it read)"
            return unwritten(f"{reader} reads an unwritten value at {place}")
        case Flaw.GLOBAL_OVERRUN:
            observed = f"{access} at offset {offset:,}, which is {named(found.address)}"
            return _OVERRUN, f"an access inside {name}, of {size}", observed
        case Flaw.STACK_OVERRUN:
            observed = f"{access} at {found.address:#010x}, which reaches the guard beside one"
            return _OVERRUN, "an access inside a local variable", observed
        case Flaw.HEAP_OVERRUN:
            return _OVERRUN, f"an access inside {block}", f"{access} at offset {offset:,}"
        case Flaw.STACK_COLLISION:
            side = "inside" if found.address < found.start else "above"
            observed = (
                f"a frame of {counted(found.size, 'bytes')} takes sp to {named(found.address)}"
            )
            return _OVERRUN, f"the stack {side} {name}", observed
        case Flaw.USE_AFTER_FREE:
            return _FREED, f"no use of {block}", f"{access} at offset {offset:,}"
        case Flaw.DOUBLE_FREE:
            return _FREED, f"no use of {block}", "it is freed again"
        case Flaw.RETURN_OVERWRITTEN:
            expected = f"{machine.location(found.freed_pc)} to return to {found.start:#010x}"
            return _RETURN, expected, f"this store made it return to {found.address:#010x}"
        case Flaw.UNDEFINED_BEHAVIOUR:
            handler = next(n for n, at in symbols.functions.items() if found.address in at)
            kind = handler.removeprefix("__ubsan_handle_").removesuffix("_abort")
            return _UNDEFINED, "an operation that C defines", kind.replace("_", " ")
