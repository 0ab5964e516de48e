"""Chooses how to cut a step into tiles, for the room that there is and the engines."""

import bisect
import functools
import math
from collections.abc import Iterator

from ringcheck.convert.memory_plan import align
from ringcheck.convert.profile import Profile
from ringcheck.convert.step import MAX_AXIS, PlanStep, Shape, StepInput
from ringcheck.convert.timing import (
    BARRIER_CYCLES,
    RECORD_CYCLES,
    WAKE_CYCLES,
    ceiling,
    compute_cycles,
    transfer_cycles,
)
from ringcheck_protocol.constants import (
    CORE_LANES,
    MAX_MULTIPLIES,
    MAX_TRANSFER_BYTES,
    TENSOR_SHARE_ALIGNMENT,
)
from ringcheck_protocol.frozen import frozen

# A job must save this many cycles beyond its own cost: it is also work for whoever emulates it.
JOB_PENALTY_CYCLES = 500


@frozen
class Held:
    """Which of a step's operands are whole in tensor TCM."""

    inputs: tuple[bool, ...]
    output: bool = False
    constants: bool = False


@frozen
class Staging:
    """Buffers that an operand's tiles take turns in. None, if they use it where it is."""

    buffers: int = 0
    buffer_bytes: int = 0
    copies: int = 0
    copy_cycles: int = 0


@frozen
class Tiling:
    """Tiles run in waves of `cores`. The channel range changes slowest, so weights load once."""

    tile: Shape
    tiles: int
    cores: int
    is_double_buffered: bool
    """Whether the copies for the waves before and after run during a wave."""
    stagings: tuple[Staging, ...]
    """Of the inputs, the constants and the output."""

    @property
    def scratch_bytes(self) -> int:
        return sum(each.buffers * each.buffer_bytes for each in self.stagings)


def smallest_share_bytes(step: PlanStep) -> int | None:
    """None if even the smallest tile is more than a command can hold."""
    held = Held((False,) * len(step.inputs))
    tiling = _Cutter(step, held).tiling((1, 1, 1, step.channel_unit), 1, False)
    return None if tiling is None else align(tiling.scratch_bytes, TENSOR_SHARE_ALIGNMENT)


def best_tiling(step: PlanStep, held: Held, room_bytes: int, profile: Profile) -> Tiling | None:
    """The cheapest whose buffers fit the room, if any does."""
    cutter = _Cutter(step, held)
    found = cutter.candidates(room_bytes, profile.compute_cores)
    return min(found, key=lambda tiling: tiling_cost(step, tiling, profile), default=None)


def tiling_cost(step: PlanStep, tiling: Tiling, profile: Profile) -> int:
    """Roughly its cycles, plus the penalty for its jobs."""
    waves = ceiling(tiling.tiles, tiling.cores)
    copies = sum(each.copies for each in tiling.stagings)
    copying = sum(each.copies * each.copy_cycles for each in tiling.stagings)
    copying = copying // profile.dma_channels + copies * RECORD_CYCLES
    computing = waves * compute_cycles(tiling.tile, step.depth)
    if tiling.is_double_buffered:
        # The first wave's loads and the last one's stores hide behind nothing.
        exposed, barriers = copying // waves, waves + bool(copies)
        busy = max(computing, copying - exposed) + exposed
    else:
        busy, barriers = computing + copying, waves * (3 if copies else 1)
    starts = tiling.tiles * RECORD_CYCLES + barriers * (BARRIER_CYCLES + WAKE_CYCLES)
    return busy + starts + (tiling.tiles + copies) * JOB_PENALTY_CYCLES


class _Cutter:
    def __init__(self, step: PlanStep, held: Held) -> None:
        self._step = step
        self._held = held
        self._output = StepInput(step.output, step.shape)

    def candidates(self, room_bytes: int, max_cores: int) -> Iterator[Tiling]:
        images, height, width, _ = self._step.shape
        fitted_whole = 0
        for channels in self._channel_counts():
            for cores in range(1, max_cores + 1):
                for is_double in (False, True):
                    tiling = self._largest(channels, cores, is_double, room_bytes)
                    if tiling is None:
                        break
                    yield tiling
                    if (cores, is_double) == (1, True):
                        fitted_whole += tiling.tile[1:3] == (height, width)
            # Narrower tiles can now only feed more cores.
            if fitted_whole > (max_cores if images * height * width < max_cores else 0):
                return

    def tiling(self, tile: Shape, cores: int, is_double: bool) -> Tiling | None:
        """None if a command cannot hold such a tile."""
        step, held = self._step, self._held
        if math.prod(tile) * step.depth > MAX_MULTIPLIES:
            return None
        counts = tuple(map(ceiling, step.shape, tile))
        tiles = math.prod(counts)
        cores = min(cores, tiles)
        in_flight = cores * (2 if is_double else 1)
        inputs = [
            self._staging(operand, is_held, tile, counts, in_flight)
            for operand, is_held in zip(step.inputs, held.inputs, strict=True)
        ]
        output = self._staging(self._output, held.output, tile, counts, in_flight)
        constants = Staging()
        loads = counts[3] if step.constants.tables else 1
        size_bytes = step.constants.size_bytes(tile[3])
        if size_bytes and not (held.constants and loads == 1):
            constants = _ring(loads, tiles, in_flight, size_bytes, transfer_cycles(size_bytes))
        stagings = tuple(each for each in (*inputs, constants, output) if each is not None)
        if len(stagings) < len(inputs) + 2:
            return None
        return Tiling(tile, tiles, cores, is_double, stagings)

    def _channel_counts(self) -> Iterator[int]:
        """From all of them down, in whole groups of lanes for as long as that is possible."""
        channels, unit = self._step.shape[3], self._step.channel_unit
        most, group = min(channels, self._step.largest_tile[3]), math.lcm(unit, CORE_LANES)
        count, parts = channels + 1, ceiling(channels, most)
        while count > unit:
            even = ceiling(channels, parts)
            fewer = min(align(even, group if even > group // 2 else unit), most - most % unit)
            if unit <= fewer < count:
                yield fewer
            count, parts = min(count, fewer), parts + ceiling(parts, 3)

    def _largest(
        self, channels: int, cores: int, is_double: bool, room_bytes: int
    ) -> Tiling | None:
        """Bands of whole rows if one row fits, and otherwise parts of a row."""
        images, height, width, all_channels = self._step.shape
        _, max_height, max_width, _ = self._step.largest_tile

        @functools.cache
        def fitting(rows: int, columns: int) -> Tiling | None:
            tiling = self.tiling((1, rows, columns, channels), cores, is_double)
            return tiling if tiling and tiling.scratch_bytes <= room_bytes else None

        # Whatever images and channel ranges leave idle, rows and then columns are cut to feed.
        parts = ceiling(cores, images * ceiling(all_channels, channels))
        if width <= max_width and height >= parts and fitting(1, width):
            most = min(ceiling(height, parts), max_height)
            if not fitting(most, width):
                most = bisect.bisect(range(1, most), False, key=lambda n: not fitting(n, width))
            return fitting(_even(height, most, parts), width) or fitting(max(most, 1), width)
        parts = ceiling(parts, height)
        most = min(ceiling(width, parts), max_width)
        if not fitting(1, most):
            if not fitting(1, 1):
                return None
            most = bisect.bisect(range(1, most), False, key=lambda n: not fitting(1, n))
        return fitting(1, _even(width, most, parts)) or fitting(1, max(most, 1))

    def _staging(
        self, operand: StepInput, is_held: bool, tile: Shape, counts: Shape, in_flight: int
    ) -> Staging | None:
        sizes, is_cut = [], []
        for reach, size, outputs, count in zip(
            operand.reaches, operand.shape, tile, counts, strict=True
        ):
            sizes.append(size if count == 1 else reach.most_inputs(outputs, size))
            is_cut.append(count > 1 and reach.stride > 0)
        size_bytes = math.prod(sizes) * operand.activation.element_bytes
        if max(sizes) > MAX_AXIS or size_bytes > MAX_TRANSFER_BYTES:
            return None
        rows = math.prod(sizes[: 3 if is_cut[3] else 2 if is_cut[2] else 0])
        if is_held and rows == 1:
            return Staging()
        tiles = math.prod(counts)
        copies = tiles if any(is_cut[:3]) else counts[3] if is_cut[3] else 1
        cycles = transfer_cycles(size_bytes // rows, rows)
        return _ring(copies, tiles, in_flight, size_bytes, cycles)


def _ring(copies: int, tiles: int, in_flight: int, size_bytes: int, cycles: int) -> Staging:
    """Each copy serves a run of tiles. A buffer is needed for each run that is in flight."""
    buffers = min(copies, ceiling(in_flight - 1, tiles // copies) + 1)
    return Staging(buffers, align(size_bytes), copies, cycles)


def _even(size: int, most: int, multiple: int) -> int:
    """The length, up to `most`, that cuts `size` into equal parts, a multiple of them in all."""
    return ceiling(size, align(ceiling(size, max(most, 1)), multiple))
