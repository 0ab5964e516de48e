"""Flips bits in tensor TCM and in slots, and fails whatever reads a corrupted byte."""

from ringcheck_models.block import BusError, Memory, Placement, ResetKind, Soc
from ringcheck_models.events import BitsFlipped, Renewed, Scrubbed
from ringcheck_models.footprint import FootprintRows
from ringcheck_models.register_names import names_by_offset
from ringcheck_models.remap_unit.model import RemapUnit
from ringcheck_models.service import AnyEngine, Service, ServiceSettings
from ringcheck_models.settings import find_block, find_memory
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.registers import EccUnitRegisters as Registers
from ringcheck_protocol.registers import ResetControllerRegisters as Reset

WORD_BYTES = 8


@frozen
class EccUnitSettings(ServiceSettings):
    memory: str = "tensor"
    remap: str = "remap"
    """Or empty, to cover no slots."""


class EccUnit(Service):
    register_names = names_by_offset(Registers)
    settings_type = EccUnitSettings
    faults = ("correctable", "uncorrectable", "spoil_operand", "disarm")
    address_faults = ("correctable", "uncorrectable")

    def __init__(self, soc: Soc, placement: Placement, settings: EccUnitSettings) -> None:
        super().__init__(soc, placement, settings)
        self._settings = settings
        self._values = dict.fromkeys(self.register_names, 0)
        self._weak_words: set[int] = set()
        self._corrupted: set[int] = set()
        self._armed_operand: int | None = None
        self._tally = dict.fromkeys(("correctable", "uncorrectable", "failed_jobs", "scrubs"), 0)

    def connect(self) -> None:
        super().connect()
        soc, settings = self.soc, self._settings
        self._memory = find_memory(soc, "memory", settings.memory)
        self._remap = (
            find_block(soc, "remap", settings.remap, RemapUnit) if settings.remap else None
        )
        shifts = (
            (self._channels, Reset.ENGINE_RESET_DMA_SHIFT),
            (self._cores, Reset.ENGINE_RESET_CORE_SHIFT),
        )
        self._bits = {
            engine.name: 1 << shift + engine.placement.index
            for engines, shift in shifts
            for engine in engines
        } | {unit.name: unit.reset_bit for unit in self._units}
        for engine in self._engines:
            engine.on_start += (self._check_operands,)
            engine.on_stop += (self._note_failure,)
            engine.on_landing += (self._repair,)

    def read(self, offset: int) -> int:
        if offset not in self._values:
            raise BusError
        return self._values[offset]

    def write(self, offset: int, value: int) -> None:
        if offset == Registers.SCRUB:
            self._weak_words.clear()
            self._tally["scrubs"] += 1
            self.soc.emit(Scrubbed(self.soc.now, self.name))
        elif offset == Registers.RENEW_ADDRESS:
            self._values[offset] = value
        elif offset == Registers.RENEW_BYTES:
            self._renew(self._values[Registers.RENEW_ADDRESS], value)
        elif offset not in self._values:
            raise BusError

    def reset(self, kind: ResetKind) -> None:
        if kind is ResetKind.COLD:
            self._values = dict.fromkeys(self._values, 0)
            self._weak_words, self._corrupted, self._armed_operand = set(), set(), None

    def inject(self, fault: str, amount: int) -> None:
        if fault == "disarm":
            self._armed_operand = None
        elif fault == "spoil_operand":
            self._armed_operand = amount
            for engine in self._engines:
                if engine.is_working:
                    self._corrupt_if_armed(engine)
        elif (memory := self._covering(amount)) is None:
            return
        elif fault == "correctable" and amount // WORD_BYTES not in self._weak_words:
            self._weak_words.add(amount // WORD_BYTES)
            self._report(amount, "correctable", Registers.CORRECTABLE)
        else:
            self._corrupt(memory, amount)

    def counters(self) -> dict[str, int]:
        return dict(self._tally)

    def _covering(self, address: int) -> Memory | None:
        if self._memory.holds(address, 1):
            return self._memory
        if self._remap is not None and self._remap.is_in_mapped_slot(address):
            return self._remap.memory
        return None

    def _corrupt(self, memory: Memory, address: int) -> None:
        for engine in self._engines:
            engine.catch_up()  # What they have earned so far comes from the byte as it was.
        # Not a flip, which a second error would undo.
        memory.write(address, bytes([memory.read(address, 1)[0] + 3 & 0xFF]))
        self._report(address, "uncorrectable", Registers.UNCORRECTABLE)
        if memory is self._memory:
            self._corrupted.add(address)
            for engine in self._engines:
                if engine.is_working:
                    self._fail_if_corrupted(engine)
        elif self._remap is not None:
            self._remap.corrupt(address)

    def _report(self, address: int, kind: str, register: int) -> None:
        self._tally[kind] += 1
        self._values[register] = self._values[register] + 1 & 0xFFFF_FFFF
        is_correctable = register == Registers.CORRECTABLE
        self.soc.emit(BitsFlipped(self.soc.now, self.name, address, is_correctable))
        self.raise_interrupt()

    def _renew(self, address: int, length_bytes: int) -> None:
        end = min(address + length_bytes, self._memory.base + self._memory.size_bytes)
        span = range(max(address, self._memory.base), end)
        self._corrupted = {byte for byte in self._corrupted if byte not in span}
        self._weak_words = {word for word in self._weak_words if word * WORD_BYTES not in span}
        self.soc.emit(Renewed(self.soc.now, self.name, address, length_bytes))

    # Jobs

    def _check_operands(self, engine: AnyEngine) -> None:
        if self._values[Registers.FAILED_ENGINES]:
            self._values[Registers.FAILED_ENGINES] &= ~self._bits[engine.name]
        if self._armed_operand is not None and engine.is_working:
            self._corrupt_if_armed(engine)
        if self._corrupted and engine.is_working:
            self._fail_if_corrupted(engine)

    def _operands(self, engine: AnyEngine) -> list[FootprintRows]:
        spans = ((each, each.span) for each in engine.footprint().reads)
        return [each for each, at in spans if self._memory.holds(at.start, at.stop - at.start)]

    def _corrupt_if_armed(self, engine: AnyEngine) -> None:
        operands = self._operands(engine)
        if self._armed_operand is None or not operands:
            return
        number = self._armed_operand % sum(each.total_bytes for each in operands)
        self._armed_operand = None
        for operand in operands:
            if number < operand.total_bytes:
                self._corrupt(self._memory, operand.address_of(number))
                return
            number -= operand.total_bytes

    def _fail_if_corrupted(self, engine: AnyEngine) -> None:
        operands = self._operands(engine)
        for address in sorted(self._corrupted):
            if any(operand.has(address) for operand in operands):
                engine.fail_on(address)
                return

    def _note_failure(self, engine: AnyEngine) -> None:
        if engine.failed_address is not None:
            self._tally["failed_jobs"] += 1
            self._values[Registers.FAILED_ENGINES] |= self._bits[engine.name]
            self._values[Registers.FAILED_ADDRESS] = engine.failed_address

    def _repair(self, engine: AnyEngine, start: int, end: int) -> None:
        if self._corrupted:
            for side in engine.footprint().writes:
                self._corrupted = {
                    at for at in self._corrupted if not side.has(at, range(start, end))
                }
