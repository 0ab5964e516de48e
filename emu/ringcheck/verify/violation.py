"""A broken requirement, as it is shown to the user."""

from dataclasses import dataclass

from ringcheck.scenario.signature import Signature
from ringcheck_protocol.requirements import requirements


@dataclass(frozen=True)
class Violation:
    requirement: str
    """The requirement's ID."""
    expected: str
    observed: str
    cycle: int
    instructions: int
    location: str
    """Where the firmware was. For display only: no check depends on it."""
    signature: Signature

    def __str__(self) -> str:
        known = requirements().get(self.requirement)
        return (
            f"FAILED {self.requirement}{f'  {known.text}' if known else ''}\n"
            f"  expected  {self.expected}\n"
            f"  observed  {self.observed}\n"
            f"  firmware  {self.location}, instruction {self.instructions:,}"
        )
