"""A channel that copies from memory to memory, one transfer at a time."""

from ringcheck_models.block import Placement, ResetKind, Soc
from ringcheck_models.stub.model import StubRegister
from ringcheck_models.stub.register_block import MappedSettings, RegisterBlock
from ringcheck_protocol.frozen import frozen


@frozen
class DmaChannelSettings(MappedSettings):
    source: str = ""
    destination: str = ""
    length: str = ""
    start: str = ""
    stop: str = ""
    """A write ends any transfer, and makes `status` zero."""
    status: str = ""
    busy: int = 1
    done: int = 2
    failed: int = 3
    setup_cycles: int = 50
    bytes_per_cycle: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.bytes_per_cycle < 1:
            raise ValueError("bytes_per_cycle: must be at least 1")


class DmaChannel(RegisterBlock):
    """It interrupts while a transfer has ended. A fault affects the next one to start."""

    settings_type = DmaChannelSettings
    faults = ("hang", "error", "late", "spurious_interrupt", "disarm")

    def __init__(self, soc: Soc, placement: Placement, settings: DmaChannelSettings) -> None:
        super().__init__(soc, placement, settings)
        self._keys = settings
        self._transfer: tuple[int, int, int] | None = None
        self._ticket: int | None = None
        self._armed = ("", 0)

    def written(self, register: StubRegister, value: int) -> None:
        role = self._keys.roles.get(register.name)
        keys = self._keys
        if role == "stop":
            self._end(0)
        elif role == "start" and value and self._transfer is None:
            source, destination, length = (
                self[keys.source],
                self[keys.destination],
                self[keys.length],
            )
            self._end(keys.busy)
            self._transfer = source, destination, length
            self.begin_dma(
                [range(source, source + length)], [range(destination, destination + length)]
            )
            (fault, amount), self._armed = self._armed, ("", 0)
            cycles = keys.setup_cycles + length // keys.bytes_per_cycle + amount * (fault == "late")
            if fault != "hang":
                self._ticket = self.soc.after(
                    cycles, self._fail if fault == "error" else self._land
                )

    def inject(self, fault: str, amount: int) -> None:
        if fault == "spurious_interrupt":
            self.raise_interrupt()
        else:
            self._armed = fault, amount

    def reset(self, kind: ResetKind) -> None:
        self._end(0)
        super().reset(kind)

    def _land(self) -> None:
        assert self._transfer is not None
        source, destination, length = self._transfer
        origin, target = (
            next((each for each in self.soc.memories.values() if each.holds(address, length)), None)
            for address in (source, destination)
        )
        if origin is None or target is None:
            self._fail()
            return
        target.write(destination, origin.read(source, length))
        self._end(self._keys.done, interrupts=True)

    def _fail(self) -> None:
        self._end(self._keys.failed, interrupts=True)

    def _end(self, status: int, interrupts: bool = False) -> None:
        self.soc.cancel(self._ticket)
        if self._transfer is not None:
            self.end_dma()
        self._transfer, self[self._keys.status] = None, status
        self.set_interrupt(interrupts)
