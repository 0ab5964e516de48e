"""Places every step's operands in tensor TCM, by lifetime."""

from collections.abc import Sequence
from dataclasses import dataclass

from ringcheck.convert.operands import Activation
from ringcheck.convert.step import Placement, Step
from ringcheck_protocol.constants import TENSOR_SHARE_ALIGNMENT

_WORD_BYTES = 4


@dataclass(frozen=True)
class Slot:
    """An activation at an offset in the share."""

    activation: Activation
    offset: int

    @property
    def end(self) -> int:
        return self.offset + align(self.activation.size_bytes)


@dataclass(frozen=True)
class StepPlan:
    """Before the step runs, `spills` go to the arena, and then `loads` come from it."""

    spills: tuple[Slot, ...]
    loads: tuple[Slot, ...]
    placement: Placement


@dataclass(frozen=True)
class MemoryPlan:
    share_bytes: int
    steps: tuple[StepPlan, ...]


def align(size_bytes: int, alignment: int = _WORD_BYTES) -> int:
    return size_bytes + -size_bytes % alignment


def share_needed(step: Step) -> int:
    """The smallest share in which the step can run."""
    sizes = [len(step.constants), *(each.size_bytes for each in {*step.inputs, step.output})]
    return align(sum(map(align, sizes)), TENSOR_SHARE_ALIGNMENT)


def plan_memory(steps: Sequence[Step], limit_bytes: int) -> MemoryPlan:
    """Use a small share, but grow it up to the limit rather than spill. Each step must fit."""
    limit_bytes -= limit_bytes % TENSOR_SHARE_ALIGNMENT
    last_use = {
        each.index: position
        for position, step in enumerate(steps)
        for each in (*step.inputs, step.output)
    }
    share_bytes = min(_peak_bytes(steps, last_use), limit_bytes)
    while True:
        plans = _plan_steps(steps, last_use, share_bytes)
        if share_bytes == limit_bytes or not any(plan.spills for plan in plans):
            return MemoryPlan(share_bytes, plans)
        share_bytes = min(2 * share_bytes, limit_bytes)


def _peak_bytes(steps: Sequence[Step], last_use: dict[int, int]) -> int:
    """The share that holds all that is live at once, if no space is lost between tensors."""
    live: dict[int, int] = {}
    peak = 0
    for position, step in enumerate(steps):
        used = {each.index: align(each.size_bytes) for each in (*step.inputs, step.output)}
        live |= used
        peak = max(peak, sum(live.values()) + align(len(step.constants)))
        for index in used:
            if last_use[index] == position:
                del live[index]
    return align(peak, TENSOR_SHARE_ALIGNMENT)


def _plan_steps(
    steps: Sequence[Step], last_use: dict[int, int], share_bytes: int
) -> tuple[StepPlan, ...]:
    resident: dict[int, Slot] = {}
    plans = []
    for position, step in enumerate(steps):
        plan = _place(step, resident, share_bytes)
        if plan is None:
            # The step fits an empty share, so emptying it cures both crowding and fragments.
            spills = tuple(resident.values())
            resident.clear()
            plan = _place(step, resident, share_bytes, spills)
            assert plan is not None
        plans.append(plan)
        for slot in (*plan.loads, Slot(step.output, plan.placement.output)):
            resident[slot.activation.index] = slot
        for each in {*step.inputs, step.output}:
            if last_use[each.index] == position:
                del resident[each.index]
    return tuple(plans)


def _place(
    step: Step, resident: dict[int, Slot], share_bytes: int, spills: tuple[Slot, ...] = ()
) -> StepPlan | None:
    taken = sorted((slot.offset, slot.end) for slot in resident.values())
    starts = [0, *(end for _, end in taken)]
    ends = [*(start for start, _ in taken), share_bytes]
    gaps = [range(start, end) for start, end in zip(starts, ends, strict=True) if start < end]

    loads: dict[int, Slot] = {}
    for each in step.inputs:
        if each.index not in resident and each.index not in loads:
            if (offset := _take(gaps, each.size_bytes)) is None:
                return None
            loads[each.index] = Slot(each, offset)
    inputs = tuple((loads.get(each.index) or resident[each.index]).offset for each in step.inputs)
    # A chain's tensors take turns at the two ends, which leaves all the free space in one piece.
    output = _take(gaps, step.output.size_bytes, from_top=inputs[0] == 0)
    constants = _take(gaps, len(step.constants)) if step.constants else 0
    if output is None or constants is None:
        return None
    return StepPlan(spills, tuple(loads.values()), Placement(inputs, output, constants))


def _take(gaps: list[range], size_bytes: int, from_top: bool = False) -> int | None:
    """Cut the bytes from the lowest gap that holds them, or from the highest."""
    size_bytes = align(size_bytes)
    fitting = [position for position, gap in enumerate(gaps) if len(gap) >= size_bytes]
    if not fitting:
        return None
    position = fitting[-1 if from_top else 0]
    gap = gaps[position]
    gaps[position] = gap[:-size_bytes] if from_top else gap[size_bytes:]
    return gap.stop - size_bytes if from_top else gap.start
