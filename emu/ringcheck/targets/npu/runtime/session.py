"""Running networks on a device: sessions, and the inferences that they have in hand."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, field
from typing import Any, Self

from numpy.typing import NDArray

from ringcheck.convert.network import CpuStage, Network, copy_of_input, initial_value
from ringcheck.convert.program import Program
from ringcheck.target.transport import DeviceError
from ringcheck.targets.npu.driver.device import Device
from ringcheck.targets.npu.driver.errors import StatusError, whole_number
from ringcheck.targets.npu.driver.submission import DEFAULT_TIMEOUT_CYCLES, Result, Submission
from ringcheck.targets.npu.runtime.cpu_fallback import CpuFallback
from ringcheck.targets.npu.runtime.notes import OperatorRanOnCpu, ProgramSubmitted
from ringcheck.targets.npu.runtime.npu_stages import NpuStages, Tensors, require_chip
from ringcheck_protocol.constants import PRIORITY_LEVELS, Status
from ringcheck_protocol.errors import InputError, RingcheckError
from ringcheck_protocol.frozen import frozen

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


@frozen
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


@dataclass(eq=False)
class _Progress:
    """How far an inference has come. Its session moves it on."""

    tensors: Tensors
    """With its own changes to the state, which count only once it has succeeded."""
    state: _State
    deadline_cycles: int | None
    due_cycle: int | None
    stage: int = 0
    call: Submission | None = None
    calls: dict[int, Result] = field(default_factory=dict)
    stage_retries: int = 0
    retries: int = 0
    is_cancelled: bool = False
    ending: Inference | RingcheckError | None = None

    def reason_to_stop(self, now: int) -> StatusError | None:
        if self.is_cancelled:
            return StatusError("the inference", Status.CANCELLED)
        if self.due_cycle is not None and now >= self.due_cycle:
            subject = f"the inference, at its deadline of {self.deadline_cycles:,} cycles,"
            return StatusError(subject, Status.ENGINE_TIMEOUT)
        return None


class Job:
    """An inference that has been submitted."""

    def __init__(self, session: Session, progress: _Progress) -> None:
        self._session, self._progress = session, progress

    @property
    def is_done(self) -> bool:
        return self._progress.ending is not None

    def wait(self, timeout_cycles: int = DEFAULT_TIMEOUT_CYCLES) -> Inference:
        """Raises StatusError if it failed, and DeviceError if it has not ended in time."""
        timeout_cycles = whole_number("timeout_cycles", timeout_cycles)
        if self._progress.ending is None:
            self._session.device.wait_until(lambda: self.is_done, timeout_cycles)
        if self._progress.ending is None:
            source = self._session.network.source
            raise DeviceError(f"{source} has no result after {timeout_cycles:,} cycles")
        if isinstance(self._progress.ending, RingcheckError):
            raise self._progress.ending
        return self._progress.ending

    def cancel(self) -> bool:
        """True if this stopped it. `wait` then raises StatusError with CANCELLED."""
        if self.is_done:
            return False
        self._progress.is_cancelled = True
        self._session.device.poll()
        ending = self._progress.ending
        return isinstance(ending, StatusError) and ending.status == Status.CANCELLED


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
        self._jobs: deque[_Progress] = deque()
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
        copies = {spec.index: copy_of_input(array) for spec, array in pairs}
        due_cycle = deadline_cycles and self.device.raw.transport.now + deadline_cycles
        job = _Progress(copies, self._state, deadline_cycles, due_cycle)
        if not self._jobs:
            self.device.clients.append(self)
        self._jobs.append(job)
        self.device.poll()
        return Job(self, job)

    def reset_state(self) -> None:
        """The next inference to be submitted finds the model as it was loaded."""
        self._state = _State(self.network)

    def replaced_by(self, network: Network) -> Session:
        """Close it, and open this network in its place."""
        self.close()
        return Session(self.device, network, self._priority)

    def close(self) -> None:
        """Unfinished inferences end as DISCARDED."""
        self._abandon()
        if self._npu is not None:
            self._npu.close()

    # For the driver

    @property
    def alarm_cycle(self) -> int | None:
        return min((job.due_cycle for job in self._jobs if job.due_cycle), default=None)

    def advance(self) -> bool:
        """For the driver, which calls it in every wait. Says whether there was work to do."""
        first, now = self._jobs[0], self.device.raw.transport.now
        if first.call is not None and first.call.result is not None:
            self._take_result(first, first.call, first.call.result)
            return True
        for job in self._jobs:
            if reason := job.reason_to_stop(now):
                if job.call is not None and self._npu is not None:
                    self._npu.stop(job.call)
                self._end(job, reason)
                return True
        if first.call is not None:
            return False
        self._start_stage(first)
        return True

    def _start_stage(self, job: _Progress) -> None:
        stage, raw = self.network.stages[job.stage], self.device.raw
        if isinstance(stage, CpuStage):
            assert self._cpu is not None
            state = job.state
            try:
                results = self._cpu.run(job.stage, state.tensors | job.tensors, state.is_initial)
            except InputError as error:
                self._end(job, error)
            else:
                for layer in stage.layers:
                    operator = layer.operator_index, layer.operator_name
                    raw.note(OperatorRanOnCpu(raw.transport.now, "host", *operator))
                self._pass_stage(job, results)
        else:
            assert self._npu is not None
            call = job.call = self._npu.start(stage, job.tensors)
            command = call.queue.index, call.correlation_id
            raw.note(
                ProgramSubmitted(raw.transport.now, "host", *command, self.network.source, stage)
            )

    def _take_result(self, job: _Progress, call: Submission, result: Result) -> None:
        program = self.network.stages[job.stage]
        assert isinstance(program, Program)
        assert self._npu is not None
        job.call = None
        if result.ok:
            job.calls[call.correlation_id] = result
            self._pass_stage(job, self._npu.read(program))
        elif result.status in _TRANSIENT and job.stage_retries < MAX_RETRIES:
            job.stage_retries += 1
            job.retries += 1
        else:
            layer = program.layer_of_record(result.records)
            place = f"operator {layer.operator_index} ({layer.operator_name})" if layer else None
            self._end(job, StatusError(place or "the network", result.status))

    def _pass_stage(self, job: _Progress, results: Tensors) -> None:
        network, tensors = self.network, job.tensors
        tensors.update(results)
        job.stage += 1
        job.stage_retries = 0
        if job.stage == len(network.stages):
            state = job.state
            state.tensors = {index: tensors[index].copy() for index in state.tensors}
            state.is_initial = False
            given = {*state.tensors, *(spec.index for spec in network.inputs)}
            inference = Inference(
                outputs=tuple(tensors[spec.index] for spec in network.outputs),
                layers={index: array for index, array in tensors.items() if index not in given},
                cpu_operators=network.cpu_operators,
                retries=job.retries,
                calls=job.calls,
            )
            self._end(job, inference)

    def _end(self, job: _Progress, ending: Inference | RingcheckError) -> None:
        job.ending = ending
        self._jobs.remove(job)
        if not self._jobs:
            self.device.clients.remove(self)

    def _abandon(self) -> None:
        self._is_closed = True
        for job in list(self._jobs):
            self._end(job, StatusError("the inference", Status.DISCARDED))
        if self._cpu is not None:
            self._cpu.close()
