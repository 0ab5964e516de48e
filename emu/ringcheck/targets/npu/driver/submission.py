"""A submitted command, and its one final result."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ringcheck.target.transport import DeviceError
from ringcheck.targets.npu.driver.buffer import Buffer
from ringcheck.targets.npu.driver.errors import StatusError
from ringcheck.targets.npu.driver.notes import Finished, Submitted
from ringcheck_protocol.commands import Barrier, Cancel, Copy, Fill, Nop, NpuCommand
from ringcheck_protocol.constants import Status
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.rings import Completion, Descriptor

if TYPE_CHECKING:
    from ringcheck.targets.npu.driver.queue import Queue

DEFAULT_TIMEOUT_CYCLES = 1 << 31
MAX_REPLAYS = 3


@frozen
class Result:
    status: Status
    value: int = 0
    """The answer of READ_COUNTER or CANCEL."""
    records: int = 0
    """How many command-buffer records the device read."""
    cycles: int = 0
    """From when the device took the descriptor to when the command ended."""

    @property
    def ok(self) -> bool:
        return self.status == Status.OK


class Submission:
    """The fence of one command. It pins the command's buffers until it has a result."""

    def __init__(
        self,
        queue: Queue,
        command: NpuCommand | Descriptor,
        deadline_cycles: int,
        correlation_id: int,
        replay: bool | None,
    ) -> None:
        self.queue = queue
        self.command = command
        self.correlation_id = correlation_id
        self.sequence = 0
        self.result: Result | None = None
        self.completion: Completion | None = None
        """As the device wrote it. A command that was lost has only a result."""
        self._deadline_cycles = deadline_cycles
        self._buffers: dict[int, Buffer] = {}
        """By the handle that the command uses, which a reset makes stale."""
        self._replays_left = 0
        if isinstance(command, Descriptor):
            command.pack()  # Refuses a field that does not fit, before anything changes.
            self.correlation_id = command.correlation_id
            self._announce(command.command[0] if command.command else 0)
            return
        handles = _handles(command)
        for buffer in queue.context.buffers if handles else ():
            if buffer.handle in handles:
                buffer.require_live()
                self._buffers[buffer.handle] = buffer
        if replay is None:
            # These read no state that a reset loses, and a second run writes the same bytes.
            replay = isinstance(command, Nop | Barrier | Copy | Fill) and not (
                handles - self._buffers.keys()
            )
        self._replays_left = MAX_REPLAYS if replay else 0
        self.descriptor().pack()  # As above.
        for buffer in self._buffers.values():
            buffer.pins += 1
        self._announce(command.opcode)

    def __str__(self) -> str:
        name = self.command.opcode.name if isinstance(self.command, NpuCommand) else "a descriptor"
        return f"{name} (queue {self.queue.index}, command {self.sequence})"

    def wait(self, timeout_cycles: int = DEFAULT_TIMEOUT_CYCLES) -> Result:
        """Its result, whatever the status. Raises DeviceError if there is none in time."""
        if self.result is None:
            self.queue.context.device.wait_until(lambda: self.result, timeout_cycles)
        if self.result is None:
            raise DeviceError(f"{self} has no result after {timeout_cycles:,} cycles")
        return self.result

    def check(self, timeout_cycles: int = DEFAULT_TIMEOUT_CYCLES) -> Result:
        """As `wait`, but raises StatusError unless the status is OK."""
        result = self.wait(timeout_cycles)
        if not result.ok:
            raise StatusError(str(self), result.status)
        return result

    def cancel(self, via: Queue) -> bool:
        """Send CANCEL on another queue of the context. True if this command ends as CANCELLED."""
        if via is self.queue:
            raise InputError("cancel: on the command's own queue it would only run afterwards")
        if self.result is None:
            self._replays_left = 0
            queue = self.queue
            request = Cancel(
                queue=queue.handle, queue_generation=queue.raw.generation, sequence=self.sequence
            )
            answer = via.submit(request).wait()
            if answer.status not in (Status.OK, Status.DEVICE_RESET, Status.STALE_EPOCH):
                raise StatusError("CANCEL", answer.status)
            return answer.value == 1
        return False

    # For its queue

    @property
    def can_replay(self) -> bool:
        return self._replays_left > 0

    def spend_replay(self) -> None:
        self._replays_left -= 1

    def descriptor(self) -> Descriptor:
        command = self.command
        if isinstance(command, Descriptor):
            return command
        renewed = {old: new.handle for old, new in self._buffers.items() if new.handle != old}
        if renewed:
            changes: dict[str, object] = {}
            for name in command.handle_fields:
                value = getattr(command, name)
                if isinstance(value, int):
                    changes[name] = renewed.get(value, value)
                else:
                    changes[name] = tuple(renewed.get(handle, handle) for handle in value)
            command = command.replace(**changes)
        return self.queue.raw.descriptor(command, self._deadline_cycles, self.correlation_id)

    def _announce(self, opcode: int) -> None:
        raw = self.queue.raw.raw
        raw.note(
            Submitted(raw.transport.now, "host", self.queue.index, self.correlation_id, opcode)
        )

    def finish(self, result: Result) -> None:
        self.result = result
        raw, index = self.queue.raw.raw, self.queue.index
        raw.note(Finished(raw.transport.now, "host", index, self.correlation_id, result.status))
        for buffer in self._buffers.values():
            buffer.pins -= 1


def _handles(command: NpuCommand) -> set[int]:
    handles: set[int] = set()
    for name in command.handle_fields:
        value = getattr(command, name)
        handles.update((value,) if isinstance(value, int) else value)
    return handles
