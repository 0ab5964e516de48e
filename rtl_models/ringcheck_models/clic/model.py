"""A core-local interrupt controller for machine mode. The core has its CSRs."""

from ringcheck_models.block import BusError, InterruptSink, Placement, ResetKind, Soc
from ringcheck_protocol.frozen import frozen

CONFIG, INFO, THRESHOLD, FIRST_LINE = 0x0, 0x4, 0xB, 0x1000
PENDING, ENABLE, ATTRIBUTES, CONTROL = range(4)
VECTORED, EDGE, NEGATIVE, MACHINE_MODE = 1, 2, 4, 0xC0

_NAMES = ("CLICINTIP", "CLICINTIE", "CLICINTATTR", "CLICINTCTL")


@frozen
class ClicSettings:
    control_bits: int = 8
    """How many of the top bits of `clicintctl` exist."""
    level_bits: int = 0
    """`nlbits` at reset: how many of them are the level."""
    level_bits_shift: int = 1
    """Where `nlbits` lies in `cliccfg`: 1 in drafts before 2023, and 0 since."""

    def __post_init__(self) -> None:
        if max(self.control_bits, self.level_bits) > 8 or self.level_bits_shift > 1:
            raise ValueError("control_bits and level_bits are 0 to 8, and level_bits_shift 0 or 1")


class Clic(InterruptSink):
    line_count = 1024
    size_bytes = FIRST_LINE + 4 * line_count
    settings_type = ClicSettings
    is_clic = True

    def __init__(self, soc: Soc, placement: Placement, settings: ClicSettings) -> None:
        super().__init__(soc, placement, settings)
        self._settings = settings
        self._absent_bits = 0xFF >> settings.control_bits
        self._high: set[int] = set()
        self.reset(ResetKind.COLD)

    def reset(self, kind: ResetKind) -> None:
        self._level_bits, self._threshold = self._settings.level_bits, 0
        self._edges: set[int] = set()
        self._enabled: set[int] = set()
        self._attributes: dict[int, int] = {}
        self._controls: dict[int, int] = {}
        self._drive()

    def register_name(self, offset: int) -> str | None:
        if offset >= FIRST_LINE:
            return f"{_NAMES[offset % 4]}[{(offset - FIRST_LINE) // 4}]"
        return {CONFIG: "CLICCFG", INFO: "CLICINFO", THRESHOLD & ~3: "MTH"}.get(offset & ~3)

    def is_steady(self, offset: int) -> bool:
        return True

    def latch(self, line: int) -> None:
        """A pulse has both edges, and is too short for a line that is sensitive to its level."""
        if self._attributes.get(line, 0) & EDGE:
            self._edges.add(line)
            self._drive()

    def set_level(self, line: int, level: bool) -> None:
        was_active = self._is_active(line)
        (self._high.add if level else self._high.discard)(line)
        if self._is_active(line) and not was_active:
            self.latch(line)
        self._drive()

    def claim(self, line: int) -> None:
        self._edges.discard(line)
        self._drive()

    def read(self, offset: int) -> int:
        return self.read_narrow(offset, 4)

    def write(self, offset: int, value: int) -> None:
        self.write_narrow(offset, 4, value)

    def read_narrow(self, offset: int, size_bytes: int) -> int:
        return int.from_bytes(map(self._read_byte, range(offset, offset + size_bytes)), "little")

    def write_narrow(self, offset: int, size_bytes: int, value: int) -> None:
        # Downwards, so that one word can make a line edge-triggered and also pending.
        for index in reversed(range(size_bytes)):
            self._write_byte(offset + index, value >> 8 * index & 0xFF)
        self._drive()

    def _read_byte(self, offset: int) -> int:
        line, part = self._place(offset)
        if line >= 0:
            attributes = self._attributes.get(line, 0) | MACHINE_MODE
            return (self._is_pending(line), line in self._enabled, attributes, self._control(line))[
                part
            ]
        if offset & ~3 == INFO:
            return (self._settings.control_bits << 21 | self.line_count) >> 8 * part & 0xFF
        shift = self._settings.level_bits_shift  # The bit below says that lines can be vectored.
        return {CONFIG: self._level_bits << shift | shift, THRESHOLD: self._threshold}.get(
            offset, 0
        )

    def _write_byte(self, offset: int, value: int) -> None:
        line, part = self._place(offset)
        if offset == CONFIG:
            self._level_bits = min(value >> self._settings.level_bits_shift & 15, 8)
        elif offset == THRESHOLD:
            self._threshold = value
        elif line < 0:
            return
        elif part == ATTRIBUTES:
            self._attributes[line] = value & (VECTORED | EDGE | NEGATIVE)
        elif part == CONTROL:
            self._controls[line] = value
        elif part == ENABLE or self._attributes.get(line, 0) & EDGE:
            lines = self._enabled if part == ENABLE else self._edges
            (lines.add if value & 1 else lines.discard)(line)

    def _place(self, offset: int) -> tuple[int, int]:
        line, part = divmod(offset - FIRST_LINE, 4)
        if line >= self.line_count:
            raise BusError
        return line, part

    def _control(self, line: int) -> int:
        return self._controls.get(line, 0) | self._absent_bits

    def _is_active(self, line: int) -> bool:
        return (line in self._high) != bool(self._attributes.get(line, 0) & NEGATIVE)

    def _is_pending(self, line: int) -> bool:
        return (
            line in self._edges if self._attributes.get(line, 0) & EDGE else self._is_active(line)
        )

    def _drive(self) -> None:
        """The highest level and priority wins, and then the highest line."""
        ready = ((self._control(line), line) for line in self._enabled if self._is_pending(line))
        control, line = max(ready, default=(None, 0))
        level = 0 if control is None else control | 0xFF >> self._level_bits
        is_vectored = bool(self._attributes.get(line, 0) & VECTORED)
        self.soc.request_interrupt(line, level * (level > self._threshold), is_vectored)
