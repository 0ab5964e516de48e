"""The kinds of protocol state that the monitors report to a fuzzer."""

from collections.abc import Hashable
from typing import Final

from ringcheck.targets.npu.engine_kinds import KIND_OF_OPCODE
from ringcheck.targets.npu.monitors.device import DeviceModel
from ringcheck.targets.npu.reference.commands import Accepted


class State:
    """The first item of each tuple in `Monitors.states`. The rest are small numbers."""

    COMPLETION: Final = 0
    REPLY: Final = 1
    JOB_START: Final = 2
    JOB_END: Final = 3
    DOORBELL: Final = 4
    RESET: Final = 5
    FAULT: Final = 6
    RING: Final = 7
    POWER: Final = 8
    TRACE: Final = 9
    BIT_ERROR: Final = 10
    MEETING: Final = 11
    KEY: Final = 15


def note_meetings(device: DeviceModel, *event: Hashable) -> None:
    """An event has met each queue's unfinished work. Edges do not show such pairs."""
    for queue in device.epoch.queues.values():
        if (execution := queue.execution) is not None:
            step = execution.walk.step
            need = -1
            if isinstance(step, Accepted):
                need = step.command.opcode
                if step.work is not None:
                    need = -1 - KIND_OF_OPCODE[need].wait_reason
            work = (need, bool(execution.jobs), execution.awaits_job, bool(execution.bodies))
            device.states.add((State.MEETING, *event, *work))
        elif queue.completed < queue.submitted:
            device.states.add((State.MEETING, *event, queue.may_have_slot()))
