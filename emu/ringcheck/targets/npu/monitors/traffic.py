"""Sorts the controller's loads and stores in DDR and in shares, and checks the simple ones."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from struct import Struct

from ringcheck.checks.reporter import Breach, Crash
from ringcheck.machine.access_log import WORD_BYTES, AccessFields, AccessLog
from ringcheck.machine.events import WatchedAccesses
from ringcheck.targets.npu.monitors.completions import PHASE_OFFSET, CompletionMonitor
from ringcheck.targets.npu.monitors.data import DataMonitor
from ringcheck.targets.npu.monitors.device import DeviceModel, Fetch, Phase, QueueModel
from ringcheck.targets.npu.monitors.doorbells import fetch_at
from ringcheck.targets.npu.monitors.lifecycle import LifecycleMonitor
from ringcheck.targets.npu.monitors.mailbox import MailboxMonitor
from ringcheck.targets.npu.monitors.power import check_suspended
from ringcheck.targets.npu.monitors.states import State, note_meetings
from ringcheck.targets.npu.monitors.status_page import (
    EPOCH_OFFSET,
    FAULT_OFFSET,
    HEARTBEAT_OFFSET,
    RESERVED,
    STALE_DOORBELLS_OFFSET,
    FaultFields,
    sets_reserved_bits,
)
from ringcheck.targets.npu.monitors.trace import TraceMonitor
from ringcheck.targets.npu.monitors.trace_ring import RECORD_BYTES
from ringcheck.text import named
from ringcheck_protocol.constants import RESPONSE_CYCLES
from ringcheck_protocol.control import (
    ControlBlock,
    FaultCause,
    QueueState,
    RecoveryAction,
    StatusPage,
)
from ringcheck_protocol.mailbox import MailboxReply, MailboxRequest
from ringcheck_protocol.rings import Completion, Descriptor

_NOWHERE = range(0)
_REQUEST_BYTES = MailboxRequest.size_bytes
_REPLY_BYTES = MailboxReply.size_bytes
_STATUS_BYTES = StatusPage.size_bytes
_DESCRIPTOR_BYTES = Descriptor.size_bytes
_REQUEST_OFFSET = ControlBlock.offset_of("request")
_REPLY_OFFSET = ControlBlock.offset_of("reply")
_STORE = {size: Struct(f"<{code}").pack_into for size, code in ((1, "B"), (2, "H"), (4, "I"))}
_VALUE_MASKS = {size: (1 << 8 * size) - 1 for size in _STORE}
_COUNTERS = (HEARTBEAT_OFFSET, STALE_DOORBELLS_OFFSET, FAULT_OFFSET)
_SIGNIFICANT = frozenset((EPOCH_OFFSET, EPOCH_OFFSET + 1, *_COUNTERS))
_NEAR_RESERVED = frozenset(offset - back for offset in RESERVED for back in range(WORD_BYTES))
_WATCHDOG_RECORD = (FaultCause.WATCHDOG, RecoveryAction.WARM_RESET, 0)
_RESET_CAUSES = (FaultCause.ENGINE_STUCK, FaultCause.PAGE_CORRUPT, FaultCause.PAGE_FETCH_FAILED)
_COMMAND_CAUSES = (
    FaultCause.COMMAND_REFUSED,
    FaultCause.ENGINE_ERROR,
    FaultCause.MEMORY_ERROR,
    FaultCause.ENGINE_TIMEOUT,
    FaultCause.DEPENDENCY_TIMEOUT,
)


class TrafficMonitor:
    def __init__(
        self,
        device: DeviceModel,
        data: DataMonitor,
        completions: CompletionMonitor,
        mailbox: MailboxMonitor,
        lifecycle: LifecycleMonitor,
        trace: TraceMonitor,
    ) -> None:
        self._device = device
        self._data = data
        self._completions = completions
        self._mailbox = mailbox
        self._lifecycle = lifecycle
        self._trace = trace
        self._found_fetch: Fetch | None = None
        device.reporter.listen(WatchedAccesses, self._on_accesses)

    def _on_accesses(self, event: WatchedAccesses) -> None:
        """The hot loop. It remembers the descriptor, buffer and completion last touched."""
        device, trace = self._device, self._trace
        status, control = device.status, device.control.start
        page, request = status.data, control + _REQUEST_OFFSET
        buffer = self._data.latest_holder
        fetch: Fetch | None = None
        queue: QueueModel | None = None
        fetch_address = pc = 0
        accesses: Iterable[AccessFields] = event.accesses
        if type(accesses) is AccessLog:
            accesses = self._thinned(accesses)
        try:
            for access in accesses:
                address, size, value, is_write, fence, pc = access
                if not is_write:
                    offset = address - fetch_address
                    if fetch is None or not 0 <= offset < _DESCRIPTOR_BYTES:
                        if 0 <= address - request < _REQUEST_BYTES:
                            self._mailbox.on_read(address - request, size)
                            continue
                        if address not in buffer:
                            fetch, buffer = self._find_read(address)
                        if buffer:
                            epoch = device.epoch
                            if epoch.record_reads.note(address, size):
                                epoch.step_cycle = epoch.record_cycle = event.cycle
                            continue
                        if fetch is None:
                            continue
                        offset = address % _DESCRIPTOR_BYTES
                        fetch_address, self._found_fetch = address - offset, fetch
                    if not fetch.loads.take(offset, size):
                        expected = f"each byte of the descriptor at {fetch_address:#010x} read once"
                        raise Breach(
                            "RING-013", expected, f"offset {offset} read again", field="descriptor"
                        )
                elif 0 <= (offset := address - control) <= _STATUS_BYTES - size:
                    if offset in _SIGNIFICANT:
                        self._on_significant_store(offset, access)
                    else:
                        _STORE[size](page, offset, value := value & _VALUE_MASKS[size])
                        if value and offset in _NEAR_RESERVED and sets_reserved_bits(offset, value):
                            raise _reserved_store(offset, size, value)
                        if device.power_control and device.epoch.must_stay_suspended():
                            check_suspended(device)
                    status.store_fence = fence
                elif queue is not None and 0 <= address - queue.slot_address <= PHASE_OFFSET - size:
                    queue.slot_fence = fence
                elif 0 <= address - trace.ring.slot_address <= RECORD_BYTES - size:
                    trace.ring.slot_fence = fence
                elif address == trace.ring.written_address and size == WORD_BYTES:
                    trace.on_written(value, fence, pc)
                elif 0 <= offset - _REPLY_OFFSET <= _REPLY_BYTES - size:
                    value &= _VALUE_MASKS[size]
                    self._mailbox.on_reply_store(offset - _REPLY_OFFSET, size, value, fence)
                    queue, fetch, buffer = None, None, _NOWHERE
                else:
                    queue, fetch, buffer = self._on_other_store(access), None, _NOWHERE
        except Breach as breach:
            breach.pc = pc if breach.pc is None else breach.pc
            raise

    def _thinned(self, log: AccessLog) -> Iterator[AccessFields]:
        """The accesses that must be judged singly. The rest are noted as their turn comes."""
        for access in log.joined():
            if access[1] <= WORD_BYTES:
                yield access
                continue
            address, size, index, is_write, _, _ = access
            self._found_fetch = None
            yield log.fields(index)
            if is_write and 0 <= address - self._trace.ring.slot_address <= RECORD_BYTES - size:
                continue
            if not (
                self._take_stores(address, log.words(index, size))
                if is_write
                else self._take_loads(address, size)
            ):
                yield from map(log.fields, range(index + 1, index + size // WORD_BYTES))

    def _take_loads(self, address: int, size: int) -> bool:
        """Note a run whose first word has been judged, if no check could object to the others."""
        offset = address - self._device.control.start - _REQUEST_OFFSET
        if 0 <= offset <= _REQUEST_BYTES - size:
            return self._mailbox.loads.take(offset + WORD_BYTES, size - WORD_BYTES)
        fetch, offset = self._found_fetch, address % _DESCRIPTOR_BYTES
        if fetch is None or offset + size > _DESCRIPTOR_BYTES:
            return False
        return fetch.loads.take(offset + WORD_BYTES, size - WORD_BYTES)

    def _take_stores(self, address: int, data: bytes) -> bool:
        """As `_take_loads`."""
        start = address - self._device.control.start
        end = start + len(data)
        if self._device.power_control:
            return False
        if not 0 <= start < end <= _STATUS_BYTES or not _SIGNIFICANT.isdisjoint(
            range(start, end, WORD_BYTES)
        ):
            return False
        if sets_reserved_bits(start, int.from_bytes(data, "little")):
            return False
        self._device.status.data[start:end] = data
        return True

    def _find_read(self, address: int) -> tuple[Fetch | None, range]:
        """The submitted descriptor that a load is in, or else the buffer."""
        device = self._device
        for queue in device.epoch.queues.values():
            if address in queue.descriptors:
                return fetch_at(device, queue, address), _NOWHERE
        return None, self._data.holder_of(address)

    def _on_other_store(self, access: AccessFields) -> QueueModel | None:
        """Returns the queue, if the store was to a completion."""
        device = self._device
        address, size, value, _, fence, _ = access
        for queue in device.epoch.queues.values():
            if address not in queue.completions:
                continue
            offset = address - queue.slot_address
            if queue.context.is_void:
                device.epoch.step_cycle = device.machine.now
            elif 0 <= offset <= PHASE_OFFSET - size:
                queue.slot_fence = fence
            elif offset + size == Completion.size_bytes:
                self._completions.on_phase_store(queue, value >> 8 * (size - 1) & 0xFF, fence)
            else:
                raise _misplaced_completion(queue, address)
            return queue
        if self._trace.take_store(access):
            return None
        observed = f"a store of {size} bytes at {address:#010x}"
        if device.power_control and device.tensor.holds(address, 1):
            raise Crash(
                "POWER-003", "no store to tensor TCM until CONTROL is zero", observed, field="store"
            )
        if self._data.holder_of(address):
            raise Crash(
                "ENG-003", "buffers and shares change only by jobs", observed, field="store"
            )
        if not device.ddr.holds(address, 1) or address in device.control_field("log"):
            return None  # Someone else's watch.
        expected = "stores only to the status page, reply, log, trace ring and next completions"
        raise Crash("RING-014", expected, observed, field="store")

    def _on_significant_store(self, offset: int, access: AccessFields) -> None:
        _, size, value, _, fence, _ = access
        device, status = self._device, self._device.status
        field_offset, field_bytes = (offset, 4) if offset in _COUNTERS else (EPOCH_OFFSET, 2)
        old = status.number(field_offset, field_bytes)
        _STORE[size](status.data, offset, value & _VALUE_MASKS[size])
        new = status.number(field_offset, field_bytes)
        if field_offset == EPOCH_OFFSET:
            if offset + size >= EPOCH_OFFSET + field_bytes:
                self._lifecycle.on_epoch_store(old, new, status.store_fence, fence)
            return
        rise = (new - old) % 2**32
        is_whole = size == field_bytes
        if not rise:
            return
        if offset == STALE_DOORBELLS_OFFSET:
            device.deadlines.met("stale")
        elif offset == FAULT_OFFSET:
            if is_whole and rise != 1:
                raise Breach(
                    "FAULT-001", f"fault count {(old + 1) % 2**32:,}", f"{new:,}", field="count"
                )
            self._on_fault(status.fault())
        elif is_whole and rise >= 2**31:
            raise Breach("STAT-001", f"a heartbeat above {old:,}", f"{new:,}", field="heartbeat")
        elif device.phase is Phase.RUNNING:
            device.deadlines.alive_cycle = device.machine.now
            device.deadlines.expect("heartbeat", RESPONSE_CYCLES, "STAT-001", "a heartbeat")

    def _on_fault(self, fault: FaultFields) -> None:
        device = self._device
        device.latest_fault = fault
        self._trace.events.fault_recorded(fault)
        device.has_recorded_watchdog |= fault[:3] == _WATCHDOG_RECORD
        device.states.add((State.FAULT, fault.cause, fault.action))
        if fault.cause != FaultCause.COMMAND_REFUSED:
            note_meetings(device, State.FAULT, fault.cause)
        queue = device.epoch.queues.get(fault.queue)
        if queue is not None and queue.context.is_void:
            return
        if reason := self._why_impossible(fault, queue):
            observed = f"one of {named(FaultCause, fault.cause)}, though {reason}"
            raise Breach(
                "FAULT-001",
                "a record only for a fault",
                observed,
                field="needless record",
            )
        if queue is None:
            return
        if fault.cause in _COMMAND_CAUSES:
            queue.fault = fault
        elif fault.cause == FaultCause.BAD_DOORBELL and not queue.is_rewound:
            if not queue.has_bad_doorbell:
                value = device.submitted_registers[queue.index]
                is_stale = value >> 16 != device.epoch.table.epoch
                expected = f"queue {queue.index} stays {QueueState.ACTIVE.name}"
                observed = f"BAD_DOORBELL recorded for {value:#010x}"
                raise Breach(
                    "EPOCH-005" if is_stale else "RING-007",
                    expected,
                    observed,
                    field="BAD_DOORBELL",
                )
            if fault.sequence or fault.status or any(fault.descriptor):
                expected = "a BAD_DOORBELL record that blames no command"
                observed = f"one with sequence {fault.sequence:,}, a status or a descriptor"
                raise Breach("FAULT-001", expected, observed, field="innocent command")
            owner = queue.context.share.context_id
            if (fault.action, fault.context_id) == (RecoveryAction.QUARANTINE_QUEUE, owner):
                device.deadlines.met(queue)

    def _why_impossible(self, fault: FaultFields, queue: QueueModel | None) -> str | None:
        """The causes of a reset are judged when the device asks for it."""
        if fault.cause in _COMMAND_CAUSES:
            if queue is None or queue.completed >= queue.submitted_at_most:
                return f"queue {fault.queue} has no unfinished command"
        elif fault.cause == FaultCause.BAD_DOORBELL:
            if queue is None:
                return f"queue {fault.queue} is not in use"
        elif fault.cause == FaultCause.WATCHDOG:
            if not self._device.was_cpu_stuck:
                return "nothing has stopped the firmware"
        elif fault.cause not in _RESET_CAUSES:
            return "nothing of the kind has happened"
        return None


def _misplaced_completion(queue: QueueModel, address: int) -> Breach:
    observed = f"a store at {address:#010x}"
    if queue.completed and address - queue.slot_of(queue.completed - 1) in range(
        Completion.size_bytes
    ):
        expected = f"queue {queue.index}: no store to a completion after its phase"
        return Breach("RING-006", expected, observed, field="store after phase")
    return Breach(
        "RING-014",
        f"{queue}: a completion at {queue.slot_address:#010x}",
        observed,
        field="completion",
    )


def _reserved_store(offset: int, size_bytes: int, value: int) -> Breach:
    name = next(RESERVED[at] for at in range(offset, offset + size_bytes) if at in RESERVED)
    observed = f"a store of {value:#x} at offset {offset} of the status page"
    return Breach("RING-014", f"only zero in {name}", observed, field=name)
