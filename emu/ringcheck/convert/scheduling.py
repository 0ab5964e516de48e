"""Walks the steps in order, and decides what stays in tensor TCM and what streams through it."""

import itertools
from collections.abc import Iterator, Sequence, Set

from ringcheck.convert.ddr_layout import DdrLayout, PastLimit
from ringcheck.convert.jobs import EngineJob
from ringcheck.convert.memory_plan import MemoryPlan, align
from ringcheck.convert.operands import Activation
from ringcheck.convert.profile import Profile
from ringcheck.convert.step import LoweredStep, MoveStep, PlanStep
from ringcheck.convert.tiling import JOB_PENALTY_CYCLES, Held, Tiling, best_tiling, tiling_cost
from ringcheck.convert.timing import RECORD_CYCLES, compute_cycles, transfer_cycles
from ringcheck.convert.transfers import Address, copy_bytes, copy_move, in_share
from ringcheck.convert.waves import StepPlacement, StepWaves
from ringcheck_protocol.constants import MAX_RECORDS, TENSOR_SHARE_ALIGNMENT
from ringcheck_protocol.frozen import frozen

# One copy brings the constants of several steps, up to this part of the TCM. More would save few
# jobs, and leave less for other contexts.
_PRELOAD_FRACTION = 6
# Less, if no compute can hide the copy.
_EXPOSED_PRELOAD_BYTES = 16 << 10


@frozen
class _Eviction:
    tensors: tuple[Activation, ...] = ()
    preloads: tuple[int, ...] = ()
    """The numbers of the steps whose constants go."""


@frozen
class _Choice:
    eviction: _Eviction
    admitted: tuple[Activation, ...]
    """The inputs and the output that get room as a whole."""
    tiling: Tiling
    cost: int


class Scheduler:
    """`kept` holds the tensors that must be in the arena at the end, inputs included."""

    def __init__(
        self, steps: Sequence[LoweredStep], kept: Set[int], ddr: DdrLayout, profile: Profile
    ) -> None:
        self._steps, self._kept, self._ddr, self._profile = steps, kept, ddr, profile
        self._share_bytes = profile.tensor_bytes - profile.tensor_bytes % TENSOR_SHARE_ALIGNMENT
        self.share = MemoryPlan(self._share_bytes)
        self._resident: dict[int, tuple[Activation, int]] = {}
        self._preloaded: dict[int, int] = {}
        self._retired: list[tuple[int, int]] = []
        """Offsets and sizes that the latest step has done with, but that are not yet free."""
        self._last_uses = {
            tensor.index: number for number, step in enumerate(steps) for tensor in _tensors(step)
        }
        self._live_bytes = list(self._count_live_bytes())
        self._cycles = [
            compute_cycles(step.shape, step.depth) if isinstance(step, PlanStep) else 0
            for step in steps
        ]

    def jobs(self, number: int) -> list[EngineJob]:
        """Of one step. Ask for each in order."""
        step, jobs = self._steps[number], []
        if isinstance(step, MoveStep):
            return self._move(number, step)
        if not self._can_join_previous(number):
            self._free_retired()
        if step.constant_bytes and number not in self._preloaded:
            jobs += self._preload(number, number, _EXPOSED_PRELOAD_BYTES)
        choice = self._choose(number)
        if choice.tiling.tiles > MAX_RECORDS:
            raise PastLimit(f"passes the limit of {MAX_RECORDS:,} records")
        jobs += self._make_room(step, choice)

        scratch_offset = self.share.take(choice.tiling.scratch_bytes)
        assert scratch_offset is not None
        at = StepPlacement(
            tuple(self._address(operand.activation) for operand in step.inputs),
            self._address(step.output),
            self._preloaded.get(number),
            scratch_offset,
        )
        waves = StepWaves(number, step, choice.tiling, at, self._ddr.store_constants)
        jobs += waves.jobs(background=self._prefetch(number))
        self._free_retired()
        self._retired.append((scratch_offset, choice.tiling.scratch_bytes))
        return jobs + list(self._finish(number))

    def _move(self, number: int, step: MoveStep) -> list[EngineJob]:
        """The output goes to tensor TCM if a later step reads it, and there is room."""
        self._free_retired()
        output = step.output
        is_read = self._last_uses[output.index] > number
        if is_read and (offset := self.share.take(output.size_bytes)) is not None:
            self._resident[output.index] = output, offset
        ends = self._address(step.source), self._address(output)
        return [*(copy_move(move, *ends, number) for move in step.moves), *self._finish(number)]

    def _planned(self, number: int) -> PlanStep:
        step = self._steps[number]
        assert isinstance(step, PlanStep)
        return step

    def _can_join_previous(self, number: int) -> bool:
        """A step can run beside one that it does not depend on, if it takes none of its bytes."""
        step = self._steps[number]
        used = {tensor.index for tensor in _tensors(step)}
        if not number or self._steps[number - 1].output.index in used:
            return False
        is_loaded = number in self._preloaded or not step.constant_bytes
        return is_loaded and self._in_place(number) is not None

    def _free_retired(self) -> None:
        while self._retired:
            self.share.release(*self._retired.pop())

    def _absent(self, number: int) -> tuple[Activation, ...]:
        tensors = _tensors(self._steps[number])
        return tuple(tensor for tensor in tensors if tensor.index not in self._resident)

    def _in_place(self, number: int) -> _Choice | None:
        """The choice that evicts nothing and streams nothing, if there is room for it."""
        choice = self._try(number, _Eviction(), self._absent(number))
        return choice if choice and not choice.tiling.scratch_bytes else None

    def _choose(self, number: int) -> _Choice:
        if choice := self._in_place(number):
            return choice
        admissions = dict.fromkeys((self._absent(number), (self._steps[number].output,), ()))
        choices = (
            self._try(number, eviction, admitted)
            for eviction in self._evictions(number)
            for admitted in admissions
        )
        # Routing saw to it that the smallest tile fits an empty share.
        return min(filter(None, choices), key=lambda choice: choice.cost)

    def _evictions(self, number: int) -> list[_Eviction]:
        """Nothing, all that the step does not use, and everything."""
        used = {tensor.index for tensor in _tensors(self._steps[number])}
        tensors = tuple(tensor for tensor, _ in self._resident.values())
        unused = _Eviction(
            tuple(tensor for tensor in tensors if tensor.index not in used),
            tuple(other for other in self._preloaded if other != number),
        )
        return list(dict.fromkeys((_Eviction(), unused, _Eviction(tensors, (*self._preloaded,)))))

    def _try(
        self, number: int, eviction: _Eviction, admitted: tuple[Activation, ...]
    ) -> _Choice | None:
        step, share, moved = self._planned(number), self.share.trial(), []
        inputs = {operand.activation.index for operand in step.inputs}
        held = inputs & self._resident.keys()
        for tensor in eviction.tensors:
            share.release(self._resident[tensor.index][1], tensor.size_bytes)
            held.discard(tensor.index)
            if not self._ddr.holds(tensor):
                moved.append(tensor.size_bytes)
            if self._last_uses[tensor.index] > number:
                moved.append(tensor.size_bytes)
        for other in eviction.preloads:
            share.release(self._preloaded[other], self._steps[other].constant_bytes)
            moved.append(self._steps[other].constant_bytes)
        for tensor in admitted:
            if share.take(tensor.size_bytes) is None:
                return None
            held.add(tensor.index)
            if tensor.index in inputs or tensor.index in self._kept:
                moved.append(tensor.size_bytes)
        if step.output.index not in held and self._last_uses[step.output.index] > number:
            moved.append(step.output.size_bytes)

        state = Held(
            tuple(operand.activation.index in held for operand in step.inputs),
            output=step.output.index in held,
            constants=number in self._preloaded and number not in eviction.preloads,
        )
        tiling = best_tiling(step, state, share.largest_gap_bytes, self._profile)
        if tiling is None:
            return None
        moving = sum(transfer_cycles(each) + RECORD_CYCLES + JOB_PENALTY_CYCLES for each in moved)
        return _Choice(
            eviction, admitted, tiling, tiling_cost(step, tiling, self._profile) + moving
        )

    def _make_room(self, step: PlanStep, choice: _Choice) -> Iterator[EngineJob]:
        for tensor in choice.eviction.tensors:
            yield from self._store(tensor)
            self.share.release(self._resident.pop(tensor.index)[1], tensor.size_bytes)
        for number in choice.eviction.preloads:
            self.share.release(self._preloaded.pop(number), self._steps[number].constant_bytes)
        for tensor in choice.admitted:
            offset = self.share.take(tensor.size_bytes)
            assert offset is not None
            self._resident[tensor.index] = tensor, offset
            if tensor.index != step.output.index:
                yield from copy_bytes(
                    self._ddr.address(tensor), in_share(offset), tensor.size_bytes
                )

    def _finish(self, number: int) -> Iterator[EngineJob]:
        step = self._steps[number]
        if step.output.index in self._kept:
            yield from self._store(step.output)
        if number in self._preloaded:
            self._retired.append((self._preloaded.pop(number), step.constant_bytes))
        for tensor in _tensors(step):
            if self._last_uses[tensor.index] == number:
                if tensor.index in self._resident:
                    self._retired.append((self._resident.pop(tensor.index)[1], tensor.size_bytes))
                if tensor.index not in self._kept:
                    self._ddr.release(tensor)

    def _prefetch(self, number: int) -> list[EngineJob]:
        """The next constants load during the longest step that runs before they are needed."""
        for later in range(number + 1, len(self._steps)):
            if self._steps[later].constant_bytes and later not in self._preloaded:
                return self._preload(number + 1, later, self._share_bytes)
            if self._cycles[later] >= self._cycles[number]:
                break
        return []

    def _preload(self, next_number: int, first: int, most_bytes: int) -> list[EngineJob]:
        """Constants from step `first` on, while they leave the steps until then ample room."""
        most_bytes = min(most_bytes, self._share_bytes // _PRELOAD_FRACTION)
        held_bytes = sum(self._steps[number].constant_bytes for number in self._preloaded)
        live_bytes = max(self._live_bytes[next_number : first + 1])
        gap_bytes, data = self.share.largest_gap_bytes, bytearray()
        starts: dict[int, int] = {}
        for number in itertools.takewhile(
            lambda number: number not in self._preloaded, range(first, len(self._steps))
        ):
            step = self._steps[number]
            live_bytes = max(live_bytes, self._live_bytes[number])
            # Half as much again, for the gaps between tensors.
            room_bytes = min(self._share_bytes - held_bytes - live_bytes * 3 // 2, gap_bytes)
            size_bytes = len(data) + align(step.constant_bytes)
            if size_bytes > room_bytes or (starts and size_bytes > most_bytes):
                break
            if isinstance(step, PlanStep) and step.constant_bytes:
                starts[number] = len(data)
                data += step.constants.pack(range(step.shape[3])).ljust(
                    size_bytes - len(data), b"\0"
                )
        if not starts:
            return []
        offset = self.share.take(len(data))
        assert offset is not None
        self._preloaded |= {number: offset + start for number, start in starts.items()}
        return list(copy_bytes(self._ddr.store_constants(bytes(data)), in_share(offset), len(data)))

    def _store(self, tensor: Activation) -> Iterator[EngineJob]:
        if not self._ddr.holds(tensor):
            source = self._address(tensor)
            yield from copy_bytes(source, self._ddr.address(tensor), tensor.size_bytes)

    def _address(self, tensor: Activation) -> Address:
        if tensor.index in self._resident:
            return in_share(self._resident[tensor.index][1])
        return self._ddr.address(tensor)

    def _count_live_bytes(self) -> Iterator[int]:
        """For each step, the bytes of the tensors that it or both its sides use."""
        seen: set[int] = set()
        live_bytes = 0
        for number, step in enumerate(self._steps):
            tensors = _tensors(step)
            live_bytes += sum(each.size_bytes for each in tensors if each.index not in seen)
            seen.update(each.index for each in tensors)
            yield live_bytes
            live_bytes -= sum(
                each.size_bytes for each in tensors if self._last_uses[each.index] == number
            )


def _tensors(step: LoweredStep) -> list[Activation]:
    """Once each."""
    if isinstance(step, MoveStep):
        return [step.source, step.output]
    tensors = (*(operand.activation for operand in step.inputs), step.output)
    return list({tensor.index: tensor for tensor in tensors}.values())
