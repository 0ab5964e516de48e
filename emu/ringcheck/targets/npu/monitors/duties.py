"""Follows the host's writes, to learn what it changes and which of its duties it breaks."""

from __future__ import annotations

from ringcheck.checks.reporter import BrokenDuty
from ringcheck.machine.events import HostRegisterWrite, HostWrite
from ringcheck.targets.npu.monitors.code import CodeMonitor
from ringcheck.targets.npu.monitors.data import DataMonitor
from ringcheck.targets.npu.monitors.device import DeviceModel, Phase, QueueModel, meets
from ringcheck.targets.npu.monitors.execution import Execution, run_ahead
from ringcheck.targets.npu.monitors.lifecycle import LifecycleMonitor
from ringcheck.targets.npu.monitors.mailbox import MailboxMonitor
from ringcheck.targets.npu.monitors.objects import ObjectMonitor
from ringcheck.targets.npu.monitors.trace import TraceMonitor
from ringcheck_protocol.constants import KEY_BYTES, MAX_QUEUES
from ringcheck_protocol.control import ControlBlock
from ringcheck_protocol.registers import (
    CACHE_BASE,
    IOMMU_BASE,
    KEYS_BASE,
    MAILBOX_BASE,
    RESET_BASE,
    TIMER_BASE,
    CacheUnitRegisters,
    IommuRegisters,
    KeyStoreRegisters,
    MailboxRegisters,
    ResetControllerRegisters,
    TimerRegisters,
)
from ringcheck_protocol.rings import Descriptor

_DOORBELLS = frozenset(
    MAILBOX_BASE + first + 4 * index
    for first in (MailboxRegisters.SUBMITTED, MailboxRegisters.CONSUMED)
    for index in range(MAX_QUEUES)
)
_IOMMU = range(IOMMU_BASE, IOMMU_BASE + IommuRegisters.FAULTS + 4)
_HOST_CACHE = range(
    CACHE_BASE + CacheUnitRegisters.HOST_ADDRESS,
    CACHE_BASE + CacheUnitRegisters.HOST_UNCACHED_BYTES + 4,
)
_KEY = range(KEYS_BASE + KeyStoreRegisters.KEY, KEYS_BASE + KeyStoreRegisters.KEY + KEY_BYTES)
_RESET_BITS = ResetControllerRegisters.REQUEST_WARM | ResetControllerRegisters.REQUEST_COLD
_DEVICE_FIELDS = tuple(
    range(part.offset, part.offset + part.size_bytes)
    for part in map(ControlBlock.fields.__getitem__, ("status", "reply", "log"))
)
_HOST_INTERRUPT = MAILBOX_BASE + MailboxRegisters.HOST_INTERRUPT
_REQUEST = MAILBOX_BASE + MailboxRegisters.REQUEST
_FULLY_READ = (1 << Descriptor.size_bytes) - 1


class HostMonitor:
    def __init__(
        self,
        device: DeviceModel,
        data: DataMonitor,
        code: CodeMonitor,
        objects: ObjectMonitor,
        mailbox: MailboxMonitor,
        lifecycle: LifecycleMonitor,
        trace: TraceMonitor,
    ) -> None:
        self._device = device
        self._data = data
        self._code = code
        self._objects = objects
        self._mailbox = mailbox
        self._lifecycle = lifecycle
        self._trace = trace
        device.reporter.listen(HostWrite, self._on_write)
        device.reporter.listen(HostRegisterWrite, self._on_register_write)

    def _on_register_write(self, event: HostRegisterWrite) -> None:
        device, address, value = self._device, event.address, event.value
        device.host_register = None
        if address in _DOORBELLS:
            device.host_register = address
        elif address == _HOST_INTERRUPT:
            device.host_register = address if value & 1 else None
        elif address == _REQUEST:
            self._mailbox.on_ring()
        elif (
            address in _IOMMU
            or address in _HOST_CACHE
            or device.phase is Phase.HELD
            or address in _KEY
        ):
            return
        elif address == RESET_BASE + ResetControllerRegisters.REQUEST:
            device.host_register = address if value & _RESET_BITS else None
        elif address == TIMER_BASE + TimerRegisters.NOW:
            for queue in device.epoch.queues.values():
                queue.timed_from = max(queue.rung, queue.submitted_at_most)
        elif address == MAILBOX_BASE + MailboxRegisters.BOOT_EPOCH:
            if not self._lifecycle.has_announced and value != device.machine.read_register(address):
                raise BrokenDuty("HOST-011")
        else:
            placed = {
                MAILBOX_BASE + MailboxRegisters.IMAGE_ADDRESS: device.image.start,
                MAILBOX_BASE + MailboxRegisters.CONTROL_ADDRESS: device.control.start,
            }
            if placed.get(address) != value:  # Any other register is the firmware's own.
                raise BrokenDuty("HOST-002")

    def _on_write(self, event: HostWrite) -> None:
        device = self._device
        low, high = event.address, event.address + event.length_bytes
        if device.phase is Phase.HELD or low == high:
            return
        if not device.ddr.base <= low < device.ddr.end:
            if not device.tensor.holds(low, high - low):
                raise BrokenDuty("HOST-002")
            self._objects.is_tensor_written = True
        if meets(device.control, low, high):
            start = device.control.start
            for offsets in _DEVICE_FIELDS:
                if meets(offsets, low - start, high - start):
                    raise BrokenDuty("HOST-002")
            self._mailbox.on_host_write()
            if start <= low and high <= device.control.stop:
                return
        if meets(device.image, low, high) and not self._code.is_intact_but_for_pages():
            raise BrokenDuty("HOST-002")
        for queue in device.epoch.queues.values():
            descriptors = queue.descriptors
            if descriptors.start < high and low < descriptors.stop:
                if queue.fetches:
                    self._note_rewrites(queue)
                if descriptors.start <= low and high <= descriptors.stop:
                    return
            if meets(queue.completions, low, high):
                self._check_ring_write(queue)
        self._trace.on_host_write(low, high)
        for execution in device.epoch.executions():
            if any(meets(body, low, high) for body in execution.bodies):
                _loosen(execution)
        self._data.host_wrote(low, high)

    def _note_rewrites(self, queue: QueueModel) -> None:
        """A device can tell that a descriptor changed only if it is part way through reading it."""
        for count, fetch in queue.fetches.items():
            data = self._device.ddr.read(queue.descriptor_of(count), Descriptor.size_bytes)
            if fetch.loads.read_mask != _FULLY_READ and data != fetch.data:
                fetch.is_torn = True
                fetch.deadline_bits |= Descriptor.unpack(data).deadline_cycles
                if count == queue.completed and queue.execution is not None:
                    _loosen(queue.execution)

    def _check_ring_write(self, queue: QueueModel) -> None:
        """The host may clear the ring only around a reset of its queue."""
        is_fresh = queue.submitted_at_most == 0
        if not (is_fresh or queue.is_dropping or queue.context.is_void):
            raise BrokenDuty("HOST-002")


def _loosen(execution: Execution) -> None:
    execution.loosen()
    run_ahead(execution.context.executions(), execution.context)
