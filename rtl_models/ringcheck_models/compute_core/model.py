"""One core: checks a job, computes its whole result at the start, and lands it over time."""

from dataclasses import dataclass

from ringcheck_models.block import Memory, Placement, Soc
from ringcheck_models.compute_core.operations import OPERATIONS
from ringcheck_models.compute_core.plan import Operands, Plan, activation_type, output_channels
from ringcheck_models.engine import Engine, EngineSettings, JobError, Work
from ringcheck_models.settings import check_range, find_memory
from ringcheck_protocol.constants import CORE_LANES, MAX_MULTIPLIES
from ringcheck_protocol.jobs import ChannelScale, ComputeJob


@dataclass(frozen=True)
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

    def connect(self) -> None:
        super().connect()
        self._memory = find_memory(self.soc, "memory", self._settings.memory)

    def prepare(self, job: ComputeJob) -> Work:
        plan = _plan(job)
        channels, element = output_channels(job), activation_type(job)
        self._check_reach(
            "output", job.output_address, plan.positions * channels * element.itemsize
        )
        scales_bytes = channels * ChannelScale.size_bytes if plan.uses_scales else 0
        operands = Operands(
            inputs=self._read(
                "input", job.input_address, plan.input_elements * element.itemsize, 1
            ),
            weights=self._read(
                "weights", job.weights_address, plan.weights_bytes, plan.weights_alignment
            ),
            scales=self._read("scales", job.scales_address, scales_bytes, 4),
        )
        result = plan.kernel(job, operands).astype(element).tobytes()
        groups = -(-channels // self._settings.lanes)
        group_cycles = -(-plan.multiplies_per_output // self._settings.multiplies_per_lane)
        return _Result(
            self._memory, job.output_address, result, plan.positions * groups * group_cycles
        )

    def _check_reach(self, operand: str, address: int, length_bytes: int) -> None:
        if not self._memory.holds(address, length_bytes):
            raise JobError(
                f"the {operand} operand ({length_bytes:,} bytes at {address:#010x}) "
                f"is not inside {self._memory.name}"
            )

    def _read(self, operand: str, address: int, length_bytes: int, alignment: int) -> bytes:
        if not length_bytes:
            return b""
        if address % alignment:
            raise JobError(f"{operand}_address {address:#010x} is not a multiple of {alignment}")
        self._check_reach(operand, address, length_bytes)
        return self._memory.read(address, length_bytes)


def _plan(job: ComputeJob) -> Plan:
    if job.operation not in OPERATIONS:
        raise JobError(f"operation {job.operation} is unknown")
    if job.reserved0 or job.reserved1 or job.reserved2:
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


@dataclass(frozen=True, slots=True)
class _Result:
    memory: Memory
    address: int
    data: bytes
    cycles: int

    def bytes_after(self, cycles: int) -> int:
        return len(self.data) * cycles // self.cycles

    def land(self, start: int, end: int) -> None:
        self.memory.write(self.address + start, self.data[start:end])
