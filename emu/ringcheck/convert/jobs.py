"""Turns a list of jobs, which is right if run in order, into records that run them in parallel.

Barriers come only from the bytes that the jobs touch, so a plan need not think about races.
"""

import itertools
from collections.abc import Iterator, Sequence

from ringcheck.convert.timing import BARRIER_CYCLES, PAGE_IN_CYCLES, RECORD_CYCLES, WAKE_CYCLES
from ringcheck_protocol.commands import Barrier, CommandFlag, Copy, Decode, Fill, NpuCommand
from ringcheck_protocol.frozen import frozen

# More than the engines can use; it bounds the search for conflicts.
_MAX_PARALLEL_JOBS = 64


@frozen
class HandleSpan:
    handle: int
    start: int
    end: int

    def meets(self, other: "HandleSpan") -> bool:
        return self.handle == other.handle and self.start < other.end and other.start < self.end


@frozen
class EngineJob:
    command: NpuCommand
    reads: tuple[HandleSpan, ...]
    write: HandleSpan
    cycles: int
    scatters: int | None = None
    """Set to the step's number if this stores one of its tiles. Those interleave but never meet."""

    @property
    def is_transfer(self) -> bool:
        return isinstance(self.command, Copy | Fill | Decode)

    @property
    def bytes_moved(self) -> int:
        if isinstance(command := self.command, Copy | Fill):
            return command.row_bytes * command.rows * command.planes
        return command.encoded_bytes if isinstance(command, Decode) else 0

    def conflicts_with(self, other: "EngineJob") -> bool:
        are_siblings = self.scatters is not None and self.scatters == other.scatters
        return (
            (self.write.meets(other.write) and not are_siblings)
            or any(self.write.meets(span) for span in other.reads)
            or any(other.write.meets(span) for span in self.reads)
        )


@frozen
class Placed:
    """A job's place in the command buffer."""

    job: EngineJob
    is_async: bool
    follows_barrier: bool

    def records(self) -> list[bytes]:
        record = self.job.command.encode(CommandFlag.ASYNC if self.is_async else 0)
        return [Barrier().encode(), record] if self.follows_barrier else [record]


def place_jobs(jobs: Sequence[EngineJob]) -> Iterator[Placed]:
    """A record without ASYNC is a barrier on both its sides, so a job that runs alone needs none.

    Of two such jobs in a row the first is ASYNC, so that the second is read while it runs.
    """
    groups = list(_parallel_groups(jobs))
    was_async = False
    for group, following in itertools.zip_longest(groups, groups[1:], fillvalue=()):
        is_async = len(group) > 1 or (not was_async and len(following) == 1)
        for position, job in enumerate(group):
            yield Placed(job, is_async, follows_barrier=was_async and is_async and not position)
        was_async = is_async


def _parallel_groups(jobs: Sequence[EngineJob]) -> Iterator[list[EngineJob]]:
    group: list[EngineJob] = []
    for job in jobs:
        if len(group) == _MAX_PARALLEL_JOBS or any(map(job.conflicts_with, group)):
            yield group
            group = []
        group.append(job)
    if group:
        yield group


def estimate_ends(placed: Sequence[Placed], cores: int, channels: int) -> Iterator[int]:
    """For each job, the cycle by which it and all before it have ended."""
    free_at = {False: [0] * cores, True: [0] * channels}
    now = drained = 0
    paged_kernel = None
    for each in placed:
        if each.follows_barrier:
            now = max(now + BARRIER_CYCLES, drained)
        if (
            not isinstance(command := each.job.command, Copy | Decode)
            and command.opcode != paged_kernel
        ):
            now, paged_kernel = now + PAGE_IN_CYCLES, command.opcode
        engines = free_at[each.job.is_transfer]
        engine = engines.index(min(engines))
        now = max(now + RECORD_CYCLES, engines[engine] if each.is_async else drained)
        engines[engine] = now + each.job.cycles + WAKE_CYCLES
        drained = max(drained, engines[engine])
        if not each.is_async:
            now = drained
        yield drained
