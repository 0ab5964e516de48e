"""What identifies a failure, without the names, numbers and addresses that are chance."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from ringcheck_protocol.frozen import frozen

if TYPE_CHECKING:
    from ringcheck.machine.machine import Machine

HANG = "hang"
"""The rule of firmware that has stopped. Which bound it then misses first is chance."""
STEP = "step"
"""The rule of a failure that the host noticed, and no monitor."""


@frozen
class Signature:
    rule: str
    """A requirement, or else the kind of failure, such as `HANG`."""
    fields: tuple[str, ...] = ()
    """The fields, status or event at fault, or the kind of crash."""
    function: str = ""
    """Where a crash was."""
    pc: int | None = None
    """In place of the function, if the image has no symbol for it. A rebuild may move it."""

    def __str__(self) -> str:
        place = f"in {self.function}" if self.function else ""
        place = place if self.pc is None else f"at {self.pc:#010x}"
        return " ".join(filter(None, (self.rule, ", ".join(self.fields), place)))

    @property
    def parts(self) -> frozenset[Signature]:
        """One for each field, since two wrong fields may be two bugs."""
        return frozenset([replace(self, fields=(name,)) for name in self.fields] or [self])

    @property
    def portable(self) -> Signature:
        """As much as holds on another build."""
        return replace(self, pc=None)

    def may_share_a_cause(self, other: Signature) -> bool:
        """Two crashes, or two fields under one rule, are never taken for one bug."""
        is_crash = any(each.function or each.pc is not None for each in (self, other))
        return self.rule != other.rule and not is_crash

    def at(self, machine: Machine, pc: int) -> Signature:
        """Of a crash at this instruction. A jump to where there is no code is the jumper's."""
        image = machine.image
        jumps = [each.source for each in machine.debug.recent_branches() if each.target == pc]
        for address in (pc, *jumps[-1:]):
            if image and (found := image.locate(address)) and found.function:
                # A compiler's copy of a function has a suffix such as .constprop.0.
                return replace(self, function=found.function.partition(".")[0])
        return replace(self, pc=jumps[-1] if jumps and not machine.debug.peek(pc, 2) else pc)

    def in_loop(self, machine: Machine) -> Signature:
        """Of a controller that spins. It has a function only if the loop keeps within one."""
        branches = machine.debug.recent_branches()
        closers = Counter(each for each in branches if each.target <= each.source)
        for closer, count in closers.most_common(1):
            inside = sum(closer.target <= each.source <= closer.source for each in branches)
            if count > 1 and 2 * inside > len(branches):
                return self.at(machine, closer.source)
        return self


UNRECORDED = Signature("")
"""Of a failure in a bundle that holds none."""
