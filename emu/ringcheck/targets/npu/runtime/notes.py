"""What the runtime adds to the driver's notes."""

from ringcheck.convert.program import Program
from ringcheck.targets.npu.driver.notes import Note
from ringcheck_protocol.frozen import frozen


@frozen
class ProgramSubmitted(Note):
    """The CALL that was just submitted runs a stage of a model."""

    queue: int
    correlation_id: int
    model: str
    program: Program


@frozen
class OperatorRanOnCpu(Note):
    """It takes none of the chip's time."""

    operator_index: int
    operator_name: str


def operator_title(index: int, name: str) -> str:
    """A pipeline's own stages have no index in the model."""
    return name if index < 0 else f"{index} {name}"
