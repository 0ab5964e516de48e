"""How long each layer of an inference took, from the engines' events."""

from collections import defaultdict

from ringcheck.convert.network import Network
from ringcheck.convert.program import Program
from ringcheck.machine.machine import Machine
from ringcheck.targets.npu.runtime.command_records import records_run, starts_a_job
from ringcheck.targets.npu.runtime.session import Inference
from ringcheck_models.events import JobEnded, JobStarted


class LayerTiming:
    """Make it before the inference."""

    def __init__(self, machine: Machine) -> None:
        # By correlation ID, then by start, so that a debugger's replay adds nothing.
        self._ends: dict[int, dict[tuple[int, str], int]] = defaultdict(dict)
        self._running: dict[str, tuple[int, int]] = {}
        self._is_on = True
        machine.subscribe(JobStarted, self._note_start)
        machine.subscribe(JobEnded, self._note_end)

    def start(self) -> None:
        """Forget the jobs so far."""
        self._ends.clear()
        self._is_on = True

    def stop(self) -> None:
        """Note no more jobs."""
        self._is_on = False

    def cycles(self, network: Network, inference: Inference) -> dict[int, int]:
        """By operator: from the end of all earlier layers' jobs to the end of its own.

        The firmware's time before the first job and after the last goes to a stage's first layer,
        so that the layers add up to the inference.
        """
        cycles: dict[int, int] = {}
        for program, (correlation_id, result) in zip(
            network.programs, inference.calls.items(), strict=True
        ):
            shares = _shares(program, self._ends[correlation_id])
            shares[0] += result.cycles - sum(shares)
            for layer, share in zip(program.layers, shares, strict=True):
                cycles[layer.operator_index] = share
        return cycles

    def _note_start(self, event: JobStarted) -> None:
        if self._is_on and event.job is not None and event.job.context_id:
            self._running[event.source] = event.job.correlation_id, event.cycle

    def _note_end(self, event: JobEnded) -> None:
        if event.source in self._running:
            correlation_id, start_cycle = self._running.pop(event.source)
            self._ends[correlation_id][start_cycle, event.source] = event.cycle


def _shares(program: Program, ends: dict[tuple[int, str], int]) -> list[int]:
    """Records start their jobs in order, one each."""
    jobs = iter(sorted(ends.items()))
    record_ends = [
        next(jobs, (None, 0))[1] if starts_a_job(record) else 0
        for record in records_run(program.commands)
    ]
    shares, now = [], min((start_cycle for start_cycle, _ in ends), default=0)
    for layer in program.layers:
        end = max((now, *record_ends[layer.first_record : layer.end_record]))
        shares.append(end - now)
        now = end
    return shares
