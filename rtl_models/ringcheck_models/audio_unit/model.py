"""Mixes 16-bit PCM down to one channel, and changes its rate with a polyphase filter."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.engine import JobError
from ringcheck_models.media_unit import MediaUnit, UnitPlan
from ringcheck_protocol.commands import Resample
from ringcheck_protocol.constants import MAX_MULTIPLIES
from ringcheck_protocol.jobs import AudioJob
from ringcheck_protocol.registers import ResetControllerRegisters


class AudioUnit(MediaUnit):
    job_type = AudioJob
    reset_bit = ResetControllerRegisters.ENGINE_RESET_AUDIO

    def plan(self, command: Resample) -> UnitPlan:
        if not (command.up and command.down):
            raise JobError("up or down is 0")
        multiplies = command.output_frames * -(-command.taps // command.up)
        if multiplies > MAX_MULTIPLIES:
            raise JobError(f"it has {multiplies:,} multiplies; the limit is {MAX_MULTIPLIES:,}")
        operands = {
            "source": (command.source_frames * command.channels, "<i2"),
            "filter": (command.taps, "<i4"),
            "destination": (command.output_frames, "<i2"),
        }
        return UnitPlan(operands, multiplies)

    def compute(self, command: Resample, *sources: NDArray[Any]) -> NDArray[Any]:
        samples, taps = sources
        mixed = samples.reshape(-1, command.channels).sum(axis=1, dtype=np.int64)
        # One zero at the end of each stands for everything outside it.
        mono = np.append((mixed + command.channels // 2) // command.channels, 0)
        taps = np.append(taps, 0)
        positions = np.arange(command.output_frames) * command.down + (command.taps - 1) // 2
        frames, phases = np.divmod(positions, command.up)
        sums = np.zeros(command.output_frames, np.int64)
        for first_tap in range(0, command.taps, command.up):
            weights = taps[np.minimum(phases + first_tap, command.taps)]
            sums += weights * mono[np.clip(frames, -1, command.source_frames)]
            frames -= 1
        return np.asarray(np.clip(sums + (1 << 23) >> 24, -32768, 32767))
