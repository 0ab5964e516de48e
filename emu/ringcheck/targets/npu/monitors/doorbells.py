"""Follows doorbells and descriptor reads, which say what the device can know of each queue."""

from __future__ import annotations

from ringcheck.checks.reporter import Breach
from ringcheck.targets.npu.monitors.device import DeviceModel, Fetch, QueueModel, Story
from ringcheck.targets.npu.monitors.execution import Execution, take_next
from ringcheck.targets.npu.monitors.states import State
from ringcheck_models.events import DoorbellRead, DoorbellWritten
from ringcheck_protocol.constants import RESPONSE_CYCLES
from ringcheck_protocol.rings import Descriptor

_REMEMBERED_REFUSALS = 16


class DoorbellMonitor:
    def __init__(self, device: DeviceModel) -> None:
        self._device = device
        self.rung_by_host = 0
        """A bit for each queue index, since the mailbox monitor last cleared it."""
        device.reporter.listen(DoorbellWritten, self._on_write)
        device.reporter.listen(DoorbellRead, self._on_read)

    def _on_write(self, event: DoorbellWritten) -> None:
        device = self._device
        is_host, device.host_register = device.host_register is not None, None
        registers = device.consumed_registers if event.is_consumed else device.submitted_registers
        registers[event.queue] = event.value
        self.rung_by_host |= is_host << event.queue
        queue = device.epoch.queues.get(event.queue)
        if queue is None:
            return
        if queue.is_dropping and not is_host:
            queue.is_rewound = True
        elif event.is_consumed:
            self._on_consumed(queue, event)
        else:
            self._on_submitted(queue, event)

    def _on_submitted(self, queue: QueueModel, event: DoorbellWritten) -> None:
        if queue.is_doorbell_read:
            queue.is_doorbell_read, queue.doorbell_cycle = False, event.cycle
        if queue.rung == queue.completed:
            queue.begin_turn(event.cycle)
        count = _submitted_count(queue, event.value)
        queue.rung = queue.submitted if count is None or _is_repeat(queue, event.value) else count

    def _on_consumed(self, queue: QueueModel, event: DoorbellWritten) -> None:
        had_slot = queue.has_slot()
        count = 0
        if event.value >> 16 == queue.epoch.table.epoch:
            behind = (queue.sequence(queue.completed) - event.value) & 0xFFFF
            count = max(queue.completed - behind, 0)
            if behind >= 0x8000:
                queue.consumed_early.add(event.value)
        # The device may never have read the value that this one overwrites, and may ignore one
        # that it refused before.
        queue.consumed_at_least = 0 if event.value in queue.consumed_early else count
        queue.consumed_at_most = max(queue.consumed_at_most, count)
        if not had_slot:
            queue.begin_turn(event.cycle)
            take_next(self._device, queue)

    def _on_read(self, event: DoorbellRead) -> None:
        device = self._device
        queue = device.epoch.queues.get(event.queue)
        if queue is None or queue.is_rewound or queue.context.is_void:
            return
        is_repeat, queue.judged_doorbell = _is_repeat(queue, event.value), event.value
        queue.is_doorbell_read = True
        count = _submitted_count(queue, event.value)
        if count is not None:
            self._submit(queue, count, is_repeat)
        elif not is_repeat:
            self._refuse(queue, event.value)

    def _refuse(self, queue: QueueModel, value: int) -> None:
        device = self._device
        queue.refused_doorbells = (*queue.refused_doorbells, value)[-_REMEMBERED_REFUSALS:]
        if value >> 16 != device.epoch.table.epoch:
            device.states.add((State.DOORBELL, 0))
            if not device.deadlines.is_expecting("stale"):
                device.deadlines.expect(
                    "stale", RESPONSE_CYCLES, "EPOCH-005", "a stale doorbell's count"
                )
        else:
            device.states.add((State.DOORBELL, 1, queue.execution is None))
            if not queue.is_dropping and not device.deadlines.is_expecting(queue):
                expected = f"a BAD_DOORBELL record for queue {queue.index}"
                device.deadlines.expect(queue, RESPONSE_CYCLES, "RING-010", expected)
            queue.is_quarantined = queue.has_bad_doorbell = True

    def _submit(self, queue: QueueModel, count: int, is_repeat: bool) -> None:
        device = self._device
        if count > queue.submitted_at_most:
            ring = queue.completions
            if queue.submitted_at_most == 0 and device.ddr.view(ring.start, len(ring)).any():
                void_context(device, queue)
            queue.submitted_at_most = count
            queue.submissions.append((count, queue.doorbell_cycle))
        # A value that was too far when first read may be judged afresh, or ignored as a repeat.
        if not is_repeat:
            if queue.rung == queue.completed:
                queue.begin_turn(device.machine.now)
            queue.submitted = queue.rung = count
            if count - queue.completed == queue.layout.descriptor_entries:
                device.states.add((State.DOORBELL, 2))


def _is_repeat(queue: QueueModel, value: int) -> bool:
    return value == queue.judged_doorbell or value in queue.refused_doorbells


def _submitted_count(queue: QueueModel, value: int) -> int | None:
    """None if the value is stale, goes back or goes too far."""
    if value >> 16 != queue.epoch.table.epoch:
        return None
    count = queue.count_of(value & 0xFFFF)
    is_good = queue.submitted <= count <= queue.completed + queue.layout.descriptor_entries
    return count if is_good else None


def void_context(device: DeviceModel, queue: QueueModel) -> None:
    """The host broke HOST-007 on this queue."""
    device.reporter.broken_duties.add("HOST-007")
    context = queue.context
    context.is_void = True
    for execution in context.executions():
        execution.loosen()
    for member in context.queues:
        member.execution = None
        member.fetches.clear()
        device.deadlines.met(member)


def fetch_at(device: DeviceModel, queue: QueueModel, address: int) -> Fetch | None:
    """The submitted descriptor that the device is reading at this address, if there is one."""
    entry = (address - queue.descriptors.start) // Descriptor.size_bytes
    ahead = (entry - queue.sequence(queue.completed)) % queue.layout.descriptor_entries
    count = queue.completed + ahead
    if count >= queue.submitted_at_most or queue.context.is_void:
        return None
    fetch = queue.fetches.get(count)
    if fetch is None:
        data = device.ddr.read(queue.descriptor_of(count), Descriptor.size_bytes)
        queue.epoch.step_cycle = now = device.machine.now
        fetch = queue.fetches[count] = Fetch(data, Story(now, queue.epoch.trace_losses))
        if ahead == 0:
            queue.turn_cycle = now
            take_next(device, queue)
    return fetch


def require_command(
    device: DeviceModel, queue: QueueModel, requirement: str, what: str
) -> Execution:
    """The device has shown that it has started the queue's oldest unfinished command."""
    if queue.execution is not None:
        return queue.execution
    if queue.completed >= queue.submitted_at_most:
        value = device.submitted_registers[queue.index]
        if value >> 16 != queue.epoch.table.epoch:
            requirement = "EPOCH-005"
        elif queue.has_bad_doorbell:
            requirement = "RING-010"
        raise Breach(requirement, f"{queue}: nothing, since it was never submitted", what)
    if not queue.may_have_slot():
        raise Breach("RING-009", f"{queue}: not started until its completion slot is free", what)
    if queue.epoch.must_stay_suspended():
        raise Breach("POWER-004", f"{queue}: not started while the device is suspended", what)
    fetch_at(device, queue, queue.descriptor_of(queue.completed))
    assert queue.execution is not None
    return queue.execution
