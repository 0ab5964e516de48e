"""Running networks on a device: sessions, and the inferences that they have in hand."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any, Self

from numpy.typing import NDArray

from ringcheck.host.cpu_fallback import CpuFallback
from ringcheck.host.device import Device
from ringcheck.host.errors import DeviceError, StatusError, whole_number
from ringcheck.host.network import CpuStage, Network, initial_value
from ringcheck.host.notes import OperatorRanOnCpu, ProgramSubmitted
from ringcheck.host.npu_stages import NpuStages, Tensors, require_chip
from ringcheck.host.program import Program
from ringcheck.host.submission import DEFAULT_TIMEOUT_CYCLES, Result, Submission
from ringcheck_protocol.constants import PRIORITY_LEVELS, Status
from ringcheck_protocol.errors import InputError, RingcheckError

MAX_RETRIES = 3
"""Of each NPU stage of an inference."""

# A program depends on its inputs alone, so it can run again after any of these.
_TRANSIENT = frozenset(
    {
        Status.DEVICE_RESET,
        Status.ENGINE_ERROR,
        Status.ENGINE_TIMEOUT,
        Status.QUARANTINED,
        Status.STALE_EPOCH,
    }
)


@dataclass(frozen=True)
class Inference:
    outputs: tuple[NDArray[Any], ...]
    layers: Tensors
    """Each operator's output that reached the host, by its tensor index in the source model."""
    cpu_operators: int
    retries: int
    """How often a stage ran again, after a reset or an engine's failure."""
    calls: dict[int, Result] = field(repr=False)
    """The one that succeeded for each NPU stage, in order, by correlation ID."""

    @property
    def records(self) -> int:
        return sum(result.records for result in self.calls.values())

    @property
    def cycles(self) -> int:
        return sum(result.cycles for result in self.calls.values())


class _State:
    """A network's variables, as the last inference to succeed left them."""

    def __init__(self, network: Network) -> None:
        self.tensors = {index: initial_value(spec) for index, spec in network.state.items()}
        self.is_initial = True


class Job:
    """An inference that has been submitted."""

    def __init__(
        self, session: Session, inputs: Tensors, state: _State, deadline_cycles: int | None
    ) -> None:
        self._session = session
        self._tensors = inputs
        """With its own changes to the state, which count only once it has succeeded."""
        self._state = state
        self._deadline_cycles = deadline_cycles
        now = session.device.raw.transport.now
        self._due_cycle = None if deadline_cycles is None else now + deadline_cycles
        self._stage = 0
        self._call: Submission | None = None
        self._calls: dict[int, Result] = {}
        self._stage_retries = self._retries = 0
        self._is_cancelled = False
        self._ending: Inference | RingcheckError | None = None

    @property
    def is_done(self) -> bool:
        return self._ending is not None

    def wait(self, timeout_cycles: int = DEFAULT_TIMEOUT_CYCLES) -> Inference:
        """Raises StatusError if it failed, and DeviceError if it has not ended in time."""
        timeout_cycles = whole_number("timeout_cycles", timeout_cycles)
        if self._ending is None:
            self._session.device.wait_until(lambda: self.is_done, timeout_cycles)
        if self._ending is None:
            source = self._session.network.source
            raise DeviceError(f"{source} has no result after {timeout_cycles:,} cycles")
        if isinstance(self._ending, RingcheckError):
            raise self._ending
        return self._ending

    def cancel(self) -> bool:
        """True if this stopped it. `wait` then raises StatusError with CANCELLED."""
        if self.is_done:
            return False
        self._is_cancelled = True
        self._session.device.poll()
        return isinstance(self._ending, StatusError) and self._ending.status == Status.CANCELLED

    def _reason_to_stop(self, now: int) -> StatusError | None:
        if self._is_cancelled:
            return StatusError("the inference", Status.CANCELLED)
        if self._due_cycle is not None and now >= self._due_cycle:
            subject = f"the inference, at its deadline of {self._deadline_cycles:,} cycles,"
            return StatusError(subject, Status.ENGINE_TIMEOUT)
        return None


class Session:
    """A network loaded in a context of its own. Its inferences run one at a time, in order."""

    def __init__(self, device: Device, network: Network | Program, priority: int = 0) -> None:
        if isinstance(network, Program):
            network = Network.of_program(network)
        if (priority := whole_number("priority", priority)) not in range(PRIORITY_LEVELS):
            raise InputError(f"priority: must be from 0 to {PRIORITY_LEVELS - 1}, not {priority}")
        require_chip(device, network)
        self.device = device
        self.network = network
        self._priority = priority
        self._bound: dict[int, NDArray[Any]] = {}
        self._jobs: deque[Job] = deque()
        self._state = _State(network)
        self._is_closed = False
        self._cpu = CpuFallback(network) if network.cpu_stages else None
        try:
            self._npu = NpuStages(device, network, priority) if network.programs else None
        except BaseException:
            self._abandon()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self.close()
        else:  # As with a context, nothing is asked of a device that may have failed.
            self._abandon()

    def describe(self) -> dict[str, Any]:
        """Its tensors, and where each operator runs and why, as plain data."""
        return {**self.network.describe(), "priority": self._priority}

    def bind(self, name_or_position: str | int, array: NDArray[Any]) -> None:
        """Use this array for that input, as it then is, in each inference that is given none."""
        network = self.network
        names = [spec.name for spec in network.inputs]
        position = names.index(name_or_position) if name_or_position in names else name_or_position
        if not isinstance(position, int) or position not in range(len(names)):
            raise InputError(
                f"{network.source}: has no input {name_or_position!r}",
                *(f"input {at} is {name!r}" for at, name in enumerate(names)),
            )
        network.check_input(position, array, network.source)
        self._bound[position] = array

    def run(self, *inputs: NDArray[Any], deadline_cycles: int | None = None) -> Inference:
        return self.submit(*inputs, deadline_cycles=deadline_cycles).wait()

    def submit(self, *inputs: NDArray[Any], deadline_cycles: int | None = None) -> Job:
        """Start an inference on a copy of the inputs. The deadline counts from now."""
        network = self.network
        if self._is_closed:
            raise InputError(f"{network.source}: the session is closed")
        if deadline_cycles is not None:
            deadline_cycles = whole_number("deadline_cycles", deadline_cycles)
            if deadline_cycles <= 0:
                raise InputError(f"deadline_cycles: must be above 0, not {deadline_cycles}")
        arrays = inputs or [self._bound[position] for position in sorted(self._bound)]
        network.check_inputs(arrays)
        pairs = zip(network.inputs, arrays, strict=True)
        copies = {spec.index: array.copy() for spec, array in pairs}
        job = Job(self, copies, self._state, deadline_cycles)
        if not self._jobs:
            self.device.clients.append(self)
        self._jobs.append(job)
        self.device.poll()
        return job

    def reset_state(self) -> None:
        """The next inference to be submitted finds the model as it was loaded."""
        self._state = _State(self.network)

    def close(self) -> None:
        """Unfinished inferences end as DISCARDED."""
        self._abandon()
        if self._npu is not None:
            self._npu.close()

    @property
    def alarm_cycle(self) -> int | None:
        return min((job._due_cycle for job in self._jobs if job._due_cycle), default=None)

    def advance(self) -> bool:
        """For the driver, which calls it in every wait. Says whether there was work to do."""
        first, now = self._jobs[0], self.device.raw.transport.now
        if first._call is not None and first._call.result is not None:
            self._take_result(first, first._call, first._call.result)
            return True
        for job in self._jobs:
            if reason := job._reason_to_stop(now):
                if job._call is not None and self._npu is not None:
                    self._npu.stop(job._call)
                self._end(job, reason)
                return True
        if first._call is not None:
            return False
        self._start_stage(first)
        return True

    def _start_stage(self, job: Job) -> None:
        stage, raw = self.network.stages[job._stage], self.device.raw
        if isinstance(stage, CpuStage):
            assert self._cpu is not None
            state = job._state
            try:
                results = self._cpu.run(job._stage, state.tensors | job._tensors, state.is_initial)
            except InputError as error:
                self._end(job, error)
            else:
                for layer in stage.layers:
                    operator = layer.operator_index, layer.operator_name
                    raw.note(OperatorRanOnCpu(raw.transport.now, "host", *operator))
                self._pass_stage(job, results)
        else:
            assert self._npu is not None
            call = job._call = self._npu.start(stage, job._tensors)
            command = call.queue.index, call.correlation_id
            raw.note(
                ProgramSubmitted(raw.transport.now, "host", *command, self.network.source, stage)
            )

    def _take_result(self, job: Job, call: Submission, result: Result) -> None:
        program = self.network.stages[job._stage]
        assert isinstance(program, Program)
        assert self._npu is not None
        job._call = None
        if result.ok:
            job._calls[call.correlation_id] = result
            self._pass_stage(job, self._npu.read(program))
        elif result.status in _TRANSIENT and job._stage_retries < MAX_RETRIES:
            job._stage_retries += 1
            job._retries += 1
        else:
            layer = program.layer_of_record(result.records)
            place = f"operator {layer.operator_index} ({layer.operator_name})" if layer else None
            self._end(job, StatusError(place or "the network", result.status))

    def _pass_stage(self, job: Job, results: Tensors) -> None:
        network, tensors = self.network, job._tensors
        tensors.update(results)
        job._stage += 1
        job._stage_retries = 0
        if job._stage == len(network.stages):
            state = job._state
            state.tensors = {index: tensors[index].copy() for index in state.tensors}
            state.is_initial = False
            given = {*state.tensors, *(spec.index for spec in network.inputs)}
            inference = Inference(
                outputs=tuple(tensors[spec.index] for spec in network.outputs),
                layers={index: array for index, array in tensors.items() if index not in given},
                cpu_operators=network.cpu_operators,
                retries=job._retries,
                calls=job._calls,
            )
            self._end(job, inference)

    def _end(self, job: Job, ending: Inference | RingcheckError) -> None:
        job._ending = ending
        self._jobs.remove(job)
        if not self._jobs:
            self.device.clients.remove(self)

    def _abandon(self) -> None:
        self._is_closed = True
        for job in list(self._jobs):
            self._end(job, StatusError("the inference", Status.DISCARDED))
        if self._cpu is not None:
            self._cpu.close()
