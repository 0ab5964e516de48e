"""What an operator is lowered to, before memory is planned."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ringcheck.convert.operands import Activation, Operands
from ringcheck_protocol.commands import Command
from ringcheck_protocol.constants import MAX_MULTIPLIES


@dataclass(frozen=True)
class Placement:
    """Where a step's operands stand in the share of tensor TCM. Each is word-aligned."""

    inputs: tuple[int, ...]
    output: int
    constants: int


@dataclass(frozen=True)
class Step:
    inputs: tuple[Activation, ...]
    output: Activation
    commands: Callable[[Placement], Iterable[Command]]
    constants: bytes = b""
    """Loaded into tensor TCM, in one piece, before the commands run."""


def check_multiplies(operands: Operands, multiplies: int) -> None:
    if multiplies > MAX_MULTIPLIES:
        raise operands.refusal(
            f"needs {multiplies:,} multiplies in one command; the limit is {MAX_MULTIPLIES:,}"
        )
