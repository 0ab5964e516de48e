"""Checks suspends, resumes and the power gate."""

from __future__ import annotations

from ringcheck.checks.reporter import Breach
from ringcheck.targets.npu.monitors.data import DataMonitor
from ringcheck.targets.npu.monitors.device import CODE_CHANNEL, DeviceModel, QueueModel
from ringcheck.targets.npu.monitors.execution import take_next
from ringcheck.targets.npu.monitors.states import State
from ringcheck.text import named
from ringcheck_models.block import ResetKind
from ringcheck_models.events import ChipReset, PowerChanged
from ringcheck_protocol.constants import Status
from ringcheck_protocol.control import SchedulerState
from ringcheck_protocol.mailbox import MailboxReply, Request, Resume, Suspend
from ringcheck_protocol.registers import PowerControllerRegisters as Registers

_RETAINED = Registers.CONTROL_RETAIN
_ISOLATED = _RETAINED | Registers.CONTROL_ISOLATE
_OFF = _ISOLATED | Registers.CONTROL_OFF
_STEPS = (0, _RETAINED, _ISOLATED, _OFF)


class PowerMonitor:
    def __init__(self, device: DeviceModel, data: DataMonitor) -> None:
        self._device = device
        self._data = data
        # As they were when the pending SUSPEND came.
        self._submitted: list[tuple[QueueModel, int]] = []
        self._completions = 0
        device.reporter.listen(PowerChanged, self._on_change)
        device.machine.subscribe(ChipReset, self._on_reset)

    def begin(self, request: Request | None) -> None:
        epoch = self._device.epoch
        epoch.is_resuming = epoch.table.is_suspended and isinstance(request, Resume)
        if epoch.is_resuming:
            self._data.check("POWER-005")
            for queue in epoch.queues.values():
                take_next(self._device, queue)
        elif isinstance(request, Suspend):
            self._submitted = [(queue, queue.submitted) for queue in epoch.queues.values()]
            self._completions = epoch.completions

    def answered(self, request: Request, reply: MailboxReply) -> None:
        device, epoch = self._device, self._device.epoch
        if isinstance(request, Suspend):
            self._check_verdict(reply.status)
            if reply.status != Status.OK:
                return
            if device.power_control != _OFF:
                observed = f"CONTROL is {device.power_control:#x}"
                raise Breach(
                    "POWER-002", "OFF set by the reply to SUSPEND", observed, field="reply"
                )
            check_suspended(device)
        elif isinstance(request, Resume):
            if device.power_control:
                observed = f"{device.power_control:#x}"
                raise Breach(
                    "POWER-005", "CONTROL zero by the reply to RESUME", observed, field="CONTROL"
                )
            if device.status.field("scheduler_state") == SchedulerState.SUSPENDED:
                raise Breach(
                    "POWER-005",
                    "another scheduler_state by the reply",
                    "SUSPENDED",
                    field="scheduler_state",
                )
            if not epoch.is_resuming:
                return
            self._data.check("POWER-005")
            epoch.resume_cycle = device.machine.now
        else:
            return
        epoch.table.is_suspended = isinstance(request, Suspend)
        for queue in epoch.queues.values():
            queue.begin_turn(device.machine.now)

    def _check_verdict(self, status: int) -> None:
        """The device may have looked at its queues at any time since the request."""
        epoch = self._device.epoch
        if status == Status.OK:
            for queue, submitted in self._submitted:
                if not queue.context.is_void and (queue.completed < submitted or queue.execution):
                    raise Breach(
                        "POWER-001", f"BUSY, since {queue} has no completion", "OK", field="BUSY"
                    )
        elif epoch.completions == self._completions and not any(
            queue.completed < queue.submitted_at_most or queue.context.is_void
            for queue in epoch.queues.values()
        ):
            raise Breach("POWER-001", "OK, since no command is unfinished", "BUSY", field="OK")

    def _on_change(self, event: PowerChanged) -> None:
        device, old, new = self._device, self._device.power_control, event.control
        if new == old:
            return
        observed = f"CONTROL going from {old:#x} to {new:#x}"
        if device.epoch.must_stay_suspended():
            raise Breach(
                "POWER-002", "OFF set while the device is suspended", observed, field="OFF"
            )
        if new not in _STEPS or abs(_STEPS.index(new) - _STEPS.index(old)) != 1:
            expected = "RETAIN, ISOLATE and OFF set in turn, and cleared in the reverse order"
            raise Breach("POWER-003", expected, observed, field="order")
        if (old, new) == (_ISOLATED, _RETAINED) and not event.is_good:
            raise Breach("POWER-003", "ISOLATE set until GOOD is", observed, field="ISOLATE")
        for engine in device.jobs if not old else ():
            if engine != CODE_CHANNEL:
                raise Breach(
                    "POWER-003", f"RETAIN clear while {engine} is BUSY", observed, field="RETAIN"
                )
        device.states.add((State.POWER, new))
        self._set_control(new)

    def _set_control(self, control: int) -> None:
        """The gate outlives a warm reset, so this watch is not one of the epoch's."""
        device, tensor = self._device, self._device.tensor
        if control and not device.power_control:
            device.machine.watch(tensor.base, tensor.size_bytes)
        elif device.power_control and not control:
            device.machine.unwatch(tensor.base, tensor.size_bytes)
        device.power_control = control

    def _on_reset(self, event: ChipReset) -> None:
        if control := self._device.power_control:
            self._device.states.add((State.POWER, control, event.cause))
        if event.reset_kind is ResetKind.COLD:
            self._set_control(0)


def check_suspended(device: DeviceModel) -> None:
    if (state := device.status.field("scheduler_state")) != SchedulerState.SUSPENDED:
        expected = "scheduler_state SUSPENDED while the device is suspended"
        raise Breach("POWER-002", expected, named(SchedulerState, state), field="scheduler_state")
