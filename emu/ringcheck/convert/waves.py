"""The jobs of one tiled step: loads, commands and stores, in waves."""

import itertools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

from ringcheck.convert.jobs import EngineJob, HandleSpan
from ringcheck.convert.step import Box, PlanStep, StepInput, Tile, elements
from ringcheck.convert.tiling import Staging, Tiling
from ringcheck.convert.timing import compute_cycles, transfer_cycles
from ringcheck.convert.transfers import Address, copy_bytes, copy_rows, in_share, rows_of
from ringcheck_protocol.commands import Fill
from ringcheck_protocol.frozen import frozen


@frozen
class StepPlacement:
    """Where a step's tensors are, each as a whole."""

    inputs: tuple[Address, ...]
    output: Address
    constants_offset: int | None
    """In the share, if they are there."""
    scratch_offset: int


@dataclass
class _Wave:
    loads: list[EngineJob] = field(default_factory=list)
    commands: list[EngineJob] = field(default_factory=list)
    stores: list[EngineJob] = field(default_factory=list)


class _Ring:
    """An operand's buffers, used in turn."""

    def __init__(self, staging: Staging, offset: int) -> None:
        self.is_used = staging.buffers > 0
        self._offsets = itertools.cycle(
            offset + number * staging.buffer_bytes for number in range(staging.buffers)
        )
        self._content: Hashable = None
        self.current = in_share(offset)

    def advance(self, content: Hashable) -> bool:
        """Move on to the next buffer, unless the current one holds this already."""
        if content == self._content:
            return False
        self._content, self.current = content, in_share(next(self._offsets))
        return True


class StepWaves:
    def __init__(
        self,
        number: int,
        step: PlanStep,
        tiling: Tiling,
        at: StepPlacement,
        store_constants: Callable[[bytes], Address],
    ) -> None:
        self._number, self._step, self._tiling, self._at = number, step, tiling, at
        self._store_constants = store_constants
        rings, offset = [], at.scratch_offset
        for staging in tiling.stagings:
            rings.append(_Ring(staging, offset))
            offset += staging.buffers * staging.buffer_bytes
        *self._input_rings, self._constants_ring, self._output_ring = rings

    def jobs(self, background: list[EngineJob]) -> Iterator[EngineJob]:
        """In an order that is right one by one. `background` runs during the first wave."""
        waves = list(self._waves())
        if not self._tiling.is_double_buffered:
            for wave in waves:
                yield from (*wave.loads, *wave.commands, *background, *wave.stores)
                background = []
            return
        yield from waves[0].loads
        stores = background
        for wave, following in zip(waves, [*waves[1:], _Wave()], strict=True):
            yield from (*wave.commands, *following.loads, *stores)
            stores = wave.stores
        yield from stores

    def _waves(self) -> Iterator[_Wave]:
        images, rows, columns, channels = (
            [range(start, min(start + length, size)) for start in range(0, size, length)]
            for size, length in zip(self._step.shape, self._tiling.tile, strict=True)
        )
        boxes = [
            (*rest, part) for part in channels for rest in itertools.product(images, rows, columns)
        ]
        for first in range(0, len(boxes), self._tiling.cores):
            wave = _Wave()
            for box in boxes[first : first + self._tiling.cores]:
                self._add_tile(wave, box)
            yield wave

    def _add_tile(self, wave: _Wave, box: Box) -> None:
        step = self._step
        boxes = tuple(step.input_box(operand, box) for operand in step.inputs)
        inputs = [
            self._input(wave, *each)
            for each in zip(step.inputs, self._at.inputs, self._input_rings, boxes, strict=True)
        ]
        constants, output = self._constants(wave, box[3]), self._output(wave, box)
        tile = Tile(box, boxes, tuple(span.start for span in inputs), output.start, constants.start)
        command = step.command(tile)
        cycles = (
            transfer_cycles(command.row_bytes)
            if isinstance(command, Fill)
            else compute_cycles(tile.shape, step.depth)
        )
        wave.commands.append(EngineJob(command, (*inputs, constants), output, cycles))

    def _input(
        self, wave: _Wave, operand: StepInput, tensor: Address, ring: _Ring, box: Box
    ) -> HandleSpan:
        if not elements(box):
            return in_share(0).span(0)
        rows = rows_of(tensor, operand.shape, operand.activation.element_bytes, box)
        if not ring.is_used:
            return rows.span
        if ring.advance(box):
            wave.loads.append(copy_rows(rows, rows.packed_at(ring.current)))
        return ring.current.span(rows.size_bytes)

    def _constants(self, wave: _Wave, channels: range) -> HandleSpan:
        constants, ring = self._step.constants, self._constants_ring
        size_bytes = constants.size_bytes(len(channels))
        if not ring.is_used:
            return in_share(self._at.constants_offset or 0).span(size_bytes)
        if ring.advance(channels if constants.tables else ()):
            source = self._store_constants(constants.pack(channels))
            wave.loads += copy_bytes(source, ring.current, size_bytes)
        return ring.current.span(size_bytes)

    def _output(self, wave: _Wave, box: Box) -> HandleSpan:
        step, ring = self._step, self._output_ring
        rows = rows_of(self._at.output, step.shape, step.output.element_bytes, box)
        if not ring.is_used:
            return rows.span
        ring.advance(box)
        wave.stores.append(copy_rows(rows.packed_at(ring.current), rows, scatters=self._number))
        return ring.current.span(rows.size_bytes)
