"""The kinds of engine that run commands' jobs, and what the specification calls their parts."""

from __future__ import annotations

from ringcheck_protocol import registers
from ringcheck_protocol.commands import COMMANDS
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.control import Capabilities, WaitReason
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.jobs import AudioJob, ComputeJob, DmaJob, JobTag, VisionJob
from ringcheck_protocol.registers import ChipInfoRegisters as Info
from ringcheck_protocol.registers import ResetControllerRegisters as Reset


@frozen(eq=False)
class EngineKind:
    name: str
    """Of its blocks. Each has its number after this, unless it is the only one."""
    title: str
    feature: Feature
    job: type[JobTag]
    field: str
    """Its count in the capabilities. The status page has `busy_` before it."""
    wait_reason: WaitReason
    reset_bits: int
    count_register: int
    base: int
    stride: int = 0

    def __deepcopy__(self, _: object) -> EngineKind:
        return self

    @property
    def bit_numbers(self) -> range:
        """In ENGINE_RESET."""
        end = self.reset_bits.bit_length()
        return range(end - self.reset_bits.bit_count(), end)

    @property
    def blocks(self) -> str:
        """A pattern for their names."""
        return f"{self.name}*" if self.stride else self.name

    def offered(self, capabilities: Capabilities) -> int:
        return int(getattr(capabilities, self.field))

    def block_name(self, number: int) -> str:
        """On the reference chip."""
        return f"{self.name}{number}" if self.stride else self.name


CHANNELS = EngineKind(
    *("dma", "DMA channel", Feature(0), DmaJob, "dma_channels", WaitReason.DMA_CHANNEL),
    *(Reset.ENGINE_RESET_DMA, Info.DMA_CHANNELS, registers.DMA_BASE, registers.DMA_STRIDE),
)
CORES = EngineKind(
    *("core", "core", Feature.COMPUTE, ComputeJob, "compute_cores", WaitReason.COMPUTE_CORE),
    *(Reset.ENGINE_RESET_CORE, Info.COMPUTE_CORES, registers.CORE_BASE, registers.CORE_STRIDE),
)
VISION = EngineKind(
    *("vision", "vision unit", Feature.VISION, VisionJob, "vision_units", WaitReason.VISION_UNIT),
    *(Reset.ENGINE_RESET_VISION, Info.VISION_UNITS, registers.VISION_BASE),
)
AUDIO = EngineKind(
    *("audio", "audio unit", Feature.AUDIO, AudioJob, "audio_units", WaitReason.AUDIO_UNIT),
    *(Reset.ENGINE_RESET_AUDIO, Info.AUDIO_UNITS, registers.AUDIO_BASE),
)
UNITS = (VISION, AUDIO)
KINDS = (CHANNELS, CORES, *UNITS)
KIND_BY_NAME = {kind.name: kind for kind in KINDS}
KIND_OF_JOB = {kind.job: kind for kind in KINDS}
KIND_OF_OPCODE = {
    opcode: next(kind for kind in reversed(KINDS) if kind.feature in command.feature)
    for opcode, command in COMMANDS.items()
}
"""It means nothing for a command that starts no job."""
ENGINE_BITS = {
    f"{kind.name}{number}": kind.bit_numbers[int(number or 0)]
    for kind in KINDS
    for number in ("", *range(len(kind.bit_numbers)))
}
"""Each engine's bit number in ENGINE_RESET, by its block's name."""


def engine_of_bit(bit: int) -> tuple[EngineKind, int]:
    """Its kind and number. Firmware may trace any bit, so an unknown one counts as a core's."""
    kind = next((each for each in KINDS if bit in each.bit_numbers), CORES)
    return kind, bit - kind.bit_numbers.start
