"""One core: checks a job, computes its whole result at the start, and lands it over time."""

import functools
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ringcheck_models.block import Memory, Placement, Soc
from ringcheck_models.compute_core.operations import OPERATIONS
from ringcheck_models.compute_core.plan import (
    Operands,
    Plan,
    Saturations,
    activation_type,
    output_channels,
)
from ringcheck_models.engine import Engine, EngineSettings, JobError
from ringcheck_models.footprint import Footprint, FootprintRows
from ringcheck_models.job_run import JobWork
from ringcheck_models.settings import check_range, find_memory
from ringcheck_protocol.constants import CORE_LANES, MAX_MULTIPLIES
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.jobs import ChannelScale, ComputeJob, JobTag

_SHAPE_NAMES = [
    name
    for name in ComputeJob.fields
    if name not in JobTag.fields and not name.endswith("_address")
]
_SHAPE_FIELDS = attrgetter(*_SHAPE_NAMES)
_WORD = np.dtype("<u4")
_UNUSED = np.empty(0, np.uint8)


@frozen
class ComputeCoreSettings(EngineSettings):
    memory: str = "tensor"
    lanes: int = CORE_LANES
    """For timing only: a job record always counts in groups of `CORE_LANES`."""
    multiplies_per_lane: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("lanes", self.lanes, 1)
        check_range("multiplies_per_lane", self.multiplies_per_lane, 1)


class ComputeCore(Engine[ComputeJob]):
    settings_type = ComputeCoreSettings
    job_type = ComputeJob

    def __init__(self, soc: Soc, placement: Placement, settings: ComputeCoreSettings) -> None:
        super().__init__(soc, placement, settings)
        self._settings = settings
        self._tally.update(lane_cycles=0, used_lane_cycles=0, saturations=0)

    def connect(self) -> None:
        super().connect()
        self._memory = find_memory(self.soc, "memory", self._settings.memory)

    def prepare(self, job: ComputeJob) -> JobWork:
        plan, channels, element = _checked(_SHAPE_FIELDS(job))
        self._operand("output", job.output_address, plan.positions * channels, element)
        inputs = self._operand("input", job.input_address, plan.input_elements, element)
        weights = self._operand(
            "weights", job.weights_address, plan.weight_elements, plan.weight_type
        )
        scale_words = plan.scale_count * ChannelScale.size_bytes // _WORD.itemsize
        scales = self._operand("scales", job.scales_address, scale_words, _WORD).tobytes()
        operands = Operands(inputs, weights, scales, Saturations())
        result = plan.kernel(job, operands)
        groups = -(-channels // self._settings.lanes)
        group_cycles = -(-plan.multiplies_per_output // self._settings.multiplies_per_lane)
        cycles = plan.positions * groups * group_cycles
        return _Result(
            self._memory,
            job,
            result.astype(element, copy=False).tobytes(),
            cycles,
            (inputs.nbytes, weights.nbytes, len(scales)),
            cycles * self._settings.lanes,
            plan.positions * channels * group_cycles,
            operands.saturations.count,
        )

    def _operand(self, name: str, address: int, count: int, element: np.dtype[Any]) -> NDArray[Any]:
        if not count:
            return _UNUSED
        length_bytes = count * element.itemsize
        if address % element.itemsize:
            raise JobError(
                f"{name}_address {address:#010x} is not a multiple of {element.itemsize}"
            )
        if not self._memory.holds(address, length_bytes):
            raise JobError(
                f"the {name} operand ({length_bytes:,} bytes at {address:#010x}) "
                f"is not inside {self._memory.name}"
            )
        return self._memory.view(address, length_bytes).view(element)


@functools.lru_cache(maxsize=1024)
def _checked(shape: tuple[int, ...]) -> tuple[Plan, int, np.dtype[Any]]:
    """A network's jobs come again with each inference, and differ little from tile to tile."""
    job = ComputeJob(**dict(zip(_SHAPE_NAMES, shape, strict=True)))
    element = activation_type(job)
    return _plan(job), output_channels(job), element


def _plan(job: ComputeJob) -> Plan:
    if job.operation not in OPERATIONS:
        raise JobError(f"operation {job.operation} is unknown")
    if job.reserved0:
        raise JobError("a reserved field is not zero")
    if not job.channel_groups:
        raise JobError("channel_groups is 0")
    if not 1 <= job.last_group_lanes <= CORE_LANES:
        raise JobError(f"last_group_lanes is {job.last_group_lanes}, not from 1 to {CORE_LANES}")
    plan = OPERATIONS[job.operation](job)
    multiplies = plan.positions * output_channels(job) * plan.multiplies_per_output
    if multiplies > MAX_MULTIPLIES:
        raise JobError(f"it has {multiplies:,} multiplies; the limit is {MAX_MULTIPLIES:,}")
    return plan


class _Result(NamedTuple):
    memory: Memory
    job: ComputeJob
    data: bytes
    cycles: int
    operand_bytes: tuple[int, int, int]
    lane_cycles: int
    used_lane_cycles: int
    saturations: int

    def bytes_after(self, cycles: int) -> int:
        return len(self.data) * cycles // self.cycles

    def land(self, start: int, end: int) -> None:
        self.memory.write(self.job.output_address + start, self.data[start:end])

    def footprint(self, cycles: int) -> Footprint:
        job = self.job
        addresses = (job.input_address, job.weights_address, job.scales_address)
        reads = [
            FootprintRows(*each)
            for each in zip(addresses, self.operand_bytes, strict=True)
            if each[1]
        ]
        output = FootprintRows(job.output_address, len(self.data))
        return Footprint(cycles, tuple(reads), (output,))

    def add_to(self, tally: dict[str, int], written_bytes: int) -> None:
        read_bytes, name = sum(self.operand_bytes), self.memory.name
        tally[name + "_read_bytes"] += read_bytes * written_bytes // len(self.data)
        tally[name + "_written_bytes"] += written_bytes
        if written_bytes == len(self.data):
            tally["lane_cycles"] += self.lane_cycles
            tally["used_lane_cycles"] += self.used_lane_cycles
            tally["saturations"] += self.saturations
