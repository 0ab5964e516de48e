"""Verilog that misbehaves while it runs."""

from ringcheck.machine.image import Image
from ringcheck_protocol.errors import RingcheckError


class RtlFailure(RingcheckError):
    """The simulation cannot go on. It is no verdict on the firmware, so it ends the command."""

    def __init__(self, what: str, observed: str, field: str) -> None:
        """`field` is the port or the event at fault, for a signature."""
        super().__init__(what, observed, field)
        self.field = field
        self.what = what
        self.observed = observed
        self.image: Image | None = None
        self.instructions: int | None = None
        self.location: str | None = None
        """Where the firmware was."""

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.what, self.observed)))
