"""The one narrow way by which the host reaches a device: memory, registers, interrupt and time."""

from typing import Protocol


class Transport(Protocol):
    """The emulator stands behind this, and so can a board or a simulator.

    One that can make the chip misbehave also has `inject(block, fault, amount)`, which raises
    NotImplementedError for a fault that it lacks. One that has `emit(event)` gets the driver's
    notes.
    """

    @property
    def now(self) -> int:
        """The chip's cycles since any fixed moment. It never wraps."""

    def read(self, address: int, length_bytes: int) -> bytes: ...

    def write(self, address: int, data: bytes) -> None: ...

    def read_register(self, address: int) -> int: ...

    def write_register(self, address: int, value: int) -> None: ...

    def wait_for_interrupt(self, max_cycles: int) -> bool:
        """Let time pass until the host interrupt is raised, or for this long. Say whether it is."""

    def close(self) -> None: ...
