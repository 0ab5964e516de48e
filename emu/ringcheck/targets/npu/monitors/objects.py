"""Checks what each successful request returns, and follows its effect on the objects."""

from __future__ import annotations

from collections import deque

from ringcheck.checks.differences import differences
from ringcheck.checks.reporter import Breach, BrokenDuty
from ringcheck.targets.npu.monitors.completions import abandon, gone
from ringcheck.targets.npu.monitors.data import DataMonitor
from ringcheck.targets.npu.monitors.device import ContextState, DeviceModel, QueueModel, meets
from ringcheck.targets.npu.monitors.doorbells import DoorbellMonitor, void_context
from ringcheck.targets.npu.monitors.execution import run_ahead
from ringcheck.targets.npu.monitors.status_page import ACTIVE, QUARANTINED, QueueFields
from ringcheck.targets.npu.reference.objects import (
    KnownBuffer,
    KnownContext,
    KnownQueue,
    KnownToken,
    Owned,
)
from ringcheck.targets.npu.reference.tokens import TokenHistory
from ringcheck.text import named
from ringcheck_protocol import mailbox
from ringcheck_protocol.constants import (
    MAX_QUEUES,
    TENSOR_SHARE_ALIGNMENT,
    Permission,
    Status,
    handle_epoch,
    next_nonzero,
)
from ringcheck_protocol.mailbox import MailboxReply, Request
from ringcheck_protocol.rings import doorbell_value

_REUSE_DISTANCE = 255
_PINNABLE: dict[type[Request], str] = {
    mailbox.UnmapBuffer: "OBJ-008",
    mailbox.DestroyToken: "TOKEN-006",
}


class ObjectMonitor:
    def __init__(self, device: DeviceModel, data: DataMonitor, doorbells: DoorbellMonitor) -> None:
        self._device = device
        self._data = data
        self._doorbells = doorbells
        self._creations = 0
        self._destroyed: deque[tuple[int, int]] = deque()  # Creations before, and the handle.
        self.is_tensor_written = False
        """By the host, since the pending request."""

    def begin_boot(self) -> None:
        self._destroyed.clear()

    def begin(self, request: Request | None) -> None:
        """A valid request is pending, and may take effect at any time. None if there is none."""
        device, epoch = self._device, self._device.epoch
        self._doorbells.rung_by_host = 0
        self.is_tensor_written = epoch.was_requested_in_use = False
        handle = request.handle if isinstance(request, mailbox.ObjectRequest) else 0
        if isinstance(request, mailbox.ReadToken):
            epoch.tokens[handle].begin_reading()
            handle = 0
        epoch.requested_handle = handle
        target = epoch.table.objects.get(handle)
        for queue in epoch.queues.values():
            queue.is_dropping = queue.handle == handle or queue.context.share is target
            if queue.is_dropping:
                device.deadlines.met(queue)
        if isinstance(target, KnownContext):  # The device may clear the share before it replies.
            self._data.release(handle)
            device.unwatch(handle)

    def refused(self, name: str, reply: MailboxReply) -> None:
        header = self._device.header
        if reply.status == Status.ABI_MISMATCH:
            _require(reply, "BOOT-004", name, 0, header.abi_major << 16 | header.abi_minor)
        else:
            _require(reply, "MBOX-001", name, 0, 0)
        self._check_status_page("MBOX-004")

    def answered(self, request: Request, reply: MailboxReply) -> None:
        """The request is valid, unless its object is in use."""
        epoch, name = self._device.epoch, request.code.name
        if reply.status != Status.OK:
            self._check_refusal(request, reply.status)
            self.refused(name, reply)
            return
        match request:
            case mailbox.Hello():
                granted = request.features & epoch.table.capabilities.features
                epoch.table.grant(granted)
                _require(reply, "BOOT-005", name, 0, granted)
            case mailbox.CreateContext():
                self._create_context(request, reply)
            case mailbox.MapBuffer():
                self._map_buffer(request, reply)
            case mailbox.CreateQueue():
                owner = epoch.table.objects[request.context].context_id
                self._add(KnownQueue(owner, request.index, request.generation), name, reply)
                self._open_queue(reply.handle, request, request.generation, epoch.contexts[owner])
            case mailbox.CreateToken():
                self._add(KnownToken(epoch.table.objects[request.context].context_id), name, reply)
                epoch.tokens[reply.handle] = TokenHistory(request.value)
            case mailbox.ReadToken():
                self._read_token(request.handle, reply)
            case mailbox.ResetQueue():
                self._reset_queue(request.handle, reply)
            case mailbox.SetTrace() | mailbox.Suspend() | mailbox.Resume():
                _require(reply, "MBOX-001", name, 0, 0)
            case mailbox.LoadKey():
                _require(reply, "MBOX-001", name, 0, 0)
                epoch.table.give_key(epoch.table.objects[request.context].context_id)
            case mailbox.ObjectRequest():
                _require(reply, "MBOX-001", name, 0, 0)
                self._destroy(request.handle, _PINNABLE.get(type(request), "OBJ-010"))
        self._check_status_page("STAT-002")
        if not isinstance(request, mailbox.ReadToken):
            self._revalidate()

    def _check_refusal(self, request: Request, status: int) -> None:
        epoch = self._device.epoch
        if status == Status.BUSY and isinstance(request, mailbox.Suspend):
            return  # The power monitor judges it.
        requirement = "OBJ-009" if status == Status.NO_RESOURCES else "MBOX-003"
        if isinstance(request, mailbox.LoadKey):
            requirement = "KEY-001"
        if status == Status.BUSY and type(request) in _PINNABLE:
            handle, requirement = epoch.requested_handle, _PINNABLE[type(request)]
            context = epoch.contexts[epoch.table.objects[handle].context_id]
            if epoch.was_requested_in_use or context.is_void:
                return
            if any(e.is_loose or e.exits or handle in e.used for e in context.executions()):
                return
        raise Breach(
            requirement,
            f"{request.code.name}: OK",
            named(Status, status),
            field=f"{request.code.name} {named(Status, status)}",
        )

    def _add(self, created: Owned, name: str, reply: MailboxReply, value: int = 0) -> None:
        table, handle = self._device.epoch.table, reply.handle
        _require(reply, "MBOX-001", name, handle, value)
        if handle_epoch(handle) != table.epoch or handle in table.objects:
            expected = f"{name}: an unused handle of epoch {table.epoch}"
            raise Breach("OBJ-001", expected, f"{handle:#x}")
        self._creations += 1
        while self._destroyed and self._creations - self._destroyed[0][0] > _REUSE_DISTANCE:
            self._destroyed.popleft()
        if any(handle == old for _, old in self._destroyed):
            expected = f"{name}: a handle not destroyed in the last {_REUSE_DISTANCE} creations"
            raise Breach("OBJ-003", expected, f"{handle:#x} again")
        table.put(handle, created)

    def _create_context(self, request: mailbox.CreateContext, reply: MailboxReply) -> None:
        device, epoch = self._device, self._device.epoch
        share = range(reply.value, reply.value + request.tensor_bytes)
        fits = any(r.start <= share.start and share.stop <= r.stop for r in epoch.table.free_runs())
        if share.start % TENSOR_SHARE_ALIGNMENT or (not fits if share else reply.value):
            expected = "an aligned share in free tensor TCM" if share else "address 0"
            raise Breach("OBJ-005", expected, f"{len(share):,} bytes at {share.start:#010x}")
        if share and not self.is_tensor_written:
            dirty = device.tensor.view(share.start, len(share)).astype(bool)
            for address in device.corrupted:
                if address in share:
                    dirty[address - share.start] = False
            if dirty.any():
                address = share.start + int(dirty.argmax())
                observed = f"{device.tensor.read(address, 1)[0]:#04x} at {address:#010x}"
                raise Breach(
                    "OBJ-006", f"a share of zeros for context {request.context_id}", observed
                )
        for job in device.jobs.values():
            if any(meets(share, rows.low, rows.high) for rows in job.writes):
                raise Breach(
                    "ENG-002",
                    "no job writing a new share",
                    f"one on {job.engine}",
                    field="new share",
                )
        context = KnownContext(request.context_id, share.start, len(share))
        self._add(context, request.code.name, reply, reply.value)
        epoch.contexts[request.context_id] = ContextState(context)
        self._data.track(reply.handle, share)
        device.watch(reply.handle, share, reads=False)

    def _map_buffer(self, request: mailbox.MapBuffer, reply: MailboxReply) -> None:
        device = self._device
        owner = device.epoch.table.objects[request.context].context_id
        addresses = range(request.physical_address, request.physical_address + request.length_bytes)
        device.require_room(addresses, owner)
        buffer = KnownBuffer(
            owner, request.device_address, addresses.start, len(addresses), request.permissions
        )
        self._add(buffer, request.code.name, reply)
        self._data.track(reply.handle, addresses)
        if request.permissions & Permission.EXECUTE:
            device.watch(reply.handle, addresses, reads=True)

    def _open_queue(
        self, handle: int, layout: mailbox.CreateQueue, generation: int, context: ContextState
    ) -> None:
        device, epoch, index = self._device, self._device.epoch, layout.index
        queue = QueueModel(handle, layout, generation, context, epoch)
        device.require_room(queue.descriptors)
        device.require_room(queue.completions)
        if meets(queue.descriptors, queue.completions.start, queue.completions.stop):
            raise BrokenDuty("HOST-002")
        epoch.queues[index] = queue
        context.queues.append(queue)
        queue.begin_turn(device.machine.now)
        device.watch(handle, queue.descriptors, reads=True)
        if self._doorbells.rung_by_host >> index & 1:
            void_context(device, queue)
        expected = (doorbell_value(epoch.table.epoch, layout.first_sequence),) * 2
        observed = (device.submitted_registers[index], device.consumed_registers[index])
        if observed != expected and not context.is_void:
            names = ("SUBMITTED", "CONSUMED")
            raise differences("RING-001", f"queue {index}", names, expected, observed)

    def _reset_queue(self, handle: int, reply: MailboxReply) -> None:
        epoch = self._device.epoch
        old = self._drop_queue(handle)
        generation = next_nonzero(old.generation)
        _require(reply, "OBJ-011", "RESET_QUEUE", 0, generation)
        epoch.table.put(handle, KnownQueue(old.context.share.context_id, old.index, generation))
        self._open_queue(handle, old.layout, generation, old.context)

    def _drop_queue(self, handle: int) -> QueueModel:
        device, epoch = self._device, self._device.epoch
        queue = next(queue for queue in epoch.queues.values() if queue.handle == handle)
        if (execution := queue.execution) is not None:
            for job in execution.jobs:
                requirement = "FAULT-006" if job.is_stuck else "OBJ-010"
                expected = f"no reply until the jobs of queue {queue.index} have stopped"
                raise Breach(requirement, expected, f"{job.engine} still runs one", field="reply")
            execution.settle(0, len(execution.trail), device.machine.now)
            abandon(execution)
        del epoch.queues[queue.index]
        queue.context.queues.remove(queue)
        device.unwatch(handle)
        epoch.count_record_reads()
        for other in queue.context.executions():
            other.lose(handle, gone(is_queue=True), "CMD-001")
        return queue

    def _read_token(self, handle: int, reply: MailboxReply) -> None:
        epoch = self._device.epoch
        timeline, context = epoch.tokens[handle], epoch.table.objects[handle].context_id
        _require(reply, "MBOX-001", "READ_TOKEN", 0, reply.value)
        values = timeline.end_reading(reply.value)
        is_known = not (epoch.contexts[context].is_unspecified or epoch.contexts[context].is_void)
        if is_known and reply.value not in values:
            expected = " or ".join(map(str, sorted(values)[:8]))
            requirement = (
                "TOKEN-004" if reply.value in timeline.values_if_unwrapped else "TOKEN-005"
            )
            raise Breach(requirement, f"token {handle:#x} at {expected}", str(reply.value))

    def _destroy(self, handle: int, requirement: str) -> None:
        device, epoch = self._device, self._device.epoch
        target = epoch.table.objects[handle]
        context = epoch.contexts[target.context_id]
        if isinstance(target, KnownContext):
            owned = [h for h, o in epoch.table.objects.items() if o.context_id == target.context_id]
            owned.sort(key=lambda member: not isinstance(epoch.table.objects[member], KnownQueue))
            for member in owned:
                if member != handle:
                    self._destroy(member, "OBJ-007")
            for job in device.jobs.values():
                if job.context_id == target.context_id:
                    raise Breach(
                        "OBJ-007",
                        "no job of a destroyed context",
                        f"one on {job.engine}",
                        field="job",
                    )
            del epoch.contexts[target.context_id]
        elif isinstance(target, KnownQueue):
            self._drop_queue(handle)
        else:
            for execution in context.executions():
                if execution.pins(handle):
                    expected = f"BUSY, since {execution.queue} is using {handle:#x}"
                    raise Breach(requirement, expected, "OK", field="BUSY")
                execution.lose(handle, gone(is_queue=False), requirement)
            epoch.tokens.pop(handle, None)
            self._data.release(handle)
            device.unwatch(handle)
        epoch.table.remove(handle)
        self._destroyed.append((self._creations, handle))

    def _revalidate(self) -> None:
        epoch = self._device.epoch
        epoch.object_cycle = self._device.machine.now
        for context in epoch.contexts.values():
            executions = context.executions()
            for execution in executions:
                if not (execution.awaits_job or execution.is_halted or execution.is_loose):
                    execution.walk.revalidate()
            run_ahead(executions, context)

    def _check_status_page(self, requirement: str) -> None:
        status, epoch = self._device.status, self._device.epoch
        shared_bytes = sum(context.share.share_bytes for context in epoch.contexts.values())
        free_bytes = epoch.table.capabilities.tensor_bytes - shared_bytes
        if (shown := status.field("free_tensor_bytes")) != free_bytes:
            raise Breach(
                "STAT-005",
                f"free_tensor_bytes {free_bytes:,}",
                f"{shown:,}",
                field="free_tensor_bytes",
            )
        heads = status.heads()
        for index in range(MAX_QUEUES):
            queue = epoch.queues.get(index)
            if queue is None:
                if not status.is_blank(index):
                    raise Breach(
                        requirement,
                        f"queue {index} all zero",
                        str(status.entry(index)),
                        field="unused queue",
                    )
            elif not queue.context.is_void:
                head = heads[3 * index : 3 * index + 3]
                # A fault in hand may quarantine the queue ahead of its completion.
                may_be_quarantined = queue.is_quarantined or queue.execution is not None
                is_quarantined = may_be_quarantined and head[0] == QUARANTINED
                state = QUARANTINED if is_quarantined else ACTIVE
                expected = (state, queue.context.share.context_id, queue.generation)
                if head != expected:
                    subject = f"the status of queue {index}"
                    raise differences(requirement, subject, QueueFields._fields[:3], expected, head)


def _require(reply: MailboxReply, requirement: str, name: str, handle: int, value: int) -> None:
    observed = (reply.handle, reply.value)
    if observed != (handle, value):
        raise differences(requirement, name, ("handle", "value"), (handle, value), observed)
