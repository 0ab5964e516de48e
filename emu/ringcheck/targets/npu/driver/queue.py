"""A queue: commands in, results out, in order."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ringcheck.target.transport import DeviceError
from ringcheck.targets.npu.driver.buffer import Buffer
from ringcheck.targets.npu.driver.errors import StatusError, known_status
from ringcheck.targets.npu.driver.raw_queue import RawQueue
from ringcheck.targets.npu.driver.submission import DEFAULT_TIMEOUT_CYCLES, Result, Submission
from ringcheck.targets.npu.driver.token import Token
from ringcheck_protocol.commands import Call, Copy, Fill, NpuCommand, TokenSignal, TokenWait
from ringcheck_protocol.constants import MAX_BINDINGS, Status
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.mailbox import CreateQueue, DestroyQueue, ResetQueue
from ringcheck_protocol.rings import Descriptor

if TYPE_CHECKING:
    from ringcheck.targets.npu.driver.context import Context

_QUARANTINING = frozenset(
    {Status.ENGINE_ERROR, Status.ENGINE_TIMEOUT, Status.DEPENDENCY_TIMEOUT, Status.QUARANTINED}
)


class Queue:
    def __init__(self, context: Context, plan: CreateQueue) -> None:
        plan.pack()  # Refuses a field that does not fit, before anything is allocated.
        self.context = context
        self.index: int = plan.index
        self.raw = RawQueue(context.device.raw, plan)
        self.handle = 0
        """It changes at each reset of the device, and is zero once the queue is closed."""
        self.is_quarantined = False
        """Whether a result has shown that it refuses all work until `reset`."""
        self._unfinished: deque[Submission] = deque()
        self._to_replay: list[Submission] = []
        self._breaks = 0
        """How many resets have cut its chain of commands."""
        try:
            context.device.despite_resets(self.create)
        except StatusError:
            self.raw.release()
            raise
        context.queues.append(self)

    def submit(
        self,
        command: NpuCommand | Descriptor,
        *,
        deadline_cycles: int = 0,
        correlation_id: int | None = None,
        replay: bool | None = None,
    ) -> Submission:
        """Submit a command, waiting only if the ring is full. A Descriptor goes as it is.

        If a reset that its context did not cause loses the command, it is run again if `replay`
        is true, and ends as DEVICE_RESET if not. The default is true for NOP, BARRIER, and a COPY
        or FILL that names only buffers.
        """
        self._require_open()
        device = self.context.device
        if correlation_id is None:
            correlation_id = device.next_correlation_id()
        submission = Submission(self, command, deadline_cycles, correlation_id, replay)
        epoch, breaks = device.epoch, self._breaks
        if not self.wait_for_room(DEFAULT_TIMEOUT_CYCLES):
            submission.finish(Result(Status.DISCARDED))
            raise DeviceError(f"queue {self.index} was full for {DEFAULT_TIMEOUT_CYCLES:,} cycles")
        if self._breaks != breaks or (device.epoch != epoch and not submission.can_replay):
            # While it waited for room, a reset took away what it may depend on.
            submission.finish(Result(Status.DEVICE_RESET))
        else:
            self._send([submission])
        return submission

    def copy(self, source: Buffer, destination: Buffer, *, deadline_cycles: int = 0) -> Submission:
        """Copy all of one buffer to the start of another."""
        command = Copy(
            source=self._own(source),
            destination=self._own(destination),
            row_bytes=source.size_bytes,
        )
        return self.submit(command, deadline_cycles=deadline_cycles)

    def fill(self, destination: Buffer, pattern: int, *, deadline_cycles: int = 0) -> Submission:
        """Fill all of a buffer with a 32-bit pattern."""
        command = Fill(
            destination=self._own(destination), row_bytes=destination.size_bytes, pattern=pattern
        )
        return self.submit(command, deadline_cycles=deadline_cycles)

    def call(
        self,
        commands: Buffer,
        bindings: Sequence[Buffer] = (),
        *,
        deadline_cycles: int = 0,
        replay: bool = False,
    ) -> Submission:
        """Run all of a command buffer, whose records name the bindings by position."""
        handles = tuple(self._own(buffer) for buffer in bindings)
        command = Call(
            buffer=self._own(commands),
            body_bytes=commands.size_bytes,
            binding_count=len(handles),
            bindings=handles + (0,) * (MAX_BINDINGS - len(handles)),
        )
        return self.submit(command, deadline_cycles=deadline_cycles, replay=replay)

    def signal(self, token: Token, value: int) -> Submission:
        return self.submit(TokenSignal(token=token.handle, value=value))

    def wait_for(self, token: Token, value: int, *, deadline_cycles: int = 0) -> Submission:
        """Hold up the queue's later commands until the token reaches the value."""
        command = TokenWait(token=token.handle, value=value)
        return self.submit(command, deadline_cycles=deadline_cycles)

    def drain(self, timeout_cycles: int = DEFAULT_TIMEOUT_CYCLES) -> None:
        """Wait until every command has its result."""
        if self._unfinished:
            self._unfinished[-1].wait(timeout_cycles)

    def reset(self) -> None:
        """Lift a quarantine. Unfinished commands end as DISCARDED."""
        self._require_open()
        reply = self.context.device.call(lambda: ResetQueue(handle=self.handle))
        self._discard()
        self._restart(reply.value)

    def close(self) -> None:
        """Destroy the queue. Unfinished commands end as DISCARDED."""
        if self.handle:
            self.context.device.call(lambda: DestroyQueue(handle=self.handle))
            self.release()

    # For the driver's other objects, and scenario steps

    @property
    def is_idle(self) -> bool:
        return not self._unfinished

    def wait_for_room(self, timeout_cycles: int) -> bool:
        ring, device = self.raw, self.context.device
        return not ring.is_full or device.wait_until(lambda: not ring.is_full, timeout_cycles)

    def poll(self) -> None:
        if self._unfinished:
            self._collect()
            self._acknowledge()

    def _require_open(self) -> None:
        if not self.handle:
            raise InputError(f"queue {self.index}: is closed")

    def _own(self, buffer: Buffer) -> int:
        buffer.require_live()
        if buffer.context is not self.context:
            raise InputError(
                f"queue {self.index}: is of context {self.context.id}, "
                f"and the buffer is of context {buffer.context.id}"
            )
        return buffer.handle

    def _send(self, submissions: list[Submission]) -> None:
        for submission in submissions:
            submission.sequence = self.raw.write(submission.descriptor())
        self._unfinished += submissions
        self._acknowledge()
        self.raw.ring()

    def _collect(self) -> None:
        while self._unfinished and (completion := self.raw.take()):
            submission = self._unfinished.popleft()
            submission.completion = completion
            status = known_status(completion.status, "a command")
            cycles = (completion.finished - completion.started) & 0xFFFF_FFFF
            self.is_quarantined |= status in _QUARANTINING
            self.context.device.counts.completions += 1
            submission.finish(Result(status, completion.value, completion.records, cycles))

    def _acknowledge(self) -> None:
        """Only when a command needs the slot, since each doorbell wakes the firmware."""
        raw = self.raw
        is_short = raw.written - raw.acknowledged > raw.plan.completion_entries
        if is_short and raw.taken != raw.acknowledged:
            raw.acknowledge()

    def _discard(self) -> None:
        self._collect()
        while self._unfinished:
            self._unfinished.popleft().finish(Result(Status.DISCARDED))
        self.context.retry_frees()

    def _restart(self, generation: int) -> None:
        self.raw.restart(generation)
        self.is_quarantined = False

    def create(self) -> None:
        self._restart(self.raw.plan.generation)
        plan = self.raw.plan.replace(context=self.context.handle)
        self.handle = self.context.device.request_once(plan).handle

    def release(self) -> None:
        self._discard()
        self.raw.release()
        self.context.queues.remove(self)
        self.handle = 0

    def settle_lost_work(self, is_guilty: bool) -> None:
        """Keep what can safely run again. Once one command is lost, so are all that follow it."""
        self._collect()
        is_unbroken = not is_guilty and not self.is_quarantined
        while self._unfinished:
            submission = self._unfinished.popleft()
            is_unbroken &= submission.can_replay
            if is_unbroken:
                self._to_replay.append(submission)
            else:
                submission.finish(Result(Status.DEVICE_RESET))
        self._breaks += not is_unbroken

    def replay(self) -> None:
        submissions, self._to_replay = self._to_replay, []
        for submission in submissions:
            submission.spend_replay()
        if submissions:
            self.context.device.counts.replays += len(submissions)
            self._send(submissions)
