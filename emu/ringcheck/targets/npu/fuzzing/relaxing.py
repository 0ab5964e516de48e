"""Making a scenario that a user wrote fit for sweeps and campaigns, which disturb it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ringcheck.scenario import Fault, Say, Scope, Step
from ringcheck.targets.npu.steps import device, keys, objects, queues
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import RESPONSE_CYCLES, Permission

_SETUP_TYPES = (
    *(device.Boot, objects.Write, objects.WriteCommands, keys.GiveKey),
    *(objects.MakeContext, objects.MakeBuffer, objects.MakeQueue, objects.MakeToken),
)


def setup_step_count(steps: Sequence[Step]) -> int:
    """Narration, faults and a waited NOP count only if more set-up follows."""
    count = 0
    for number, step in enumerate(steps, 1):
        if isinstance(step, _SETUP_TYPES):
            count = number
        elif not isinstance(step, Say | Fault) and not _is_waited_nop(step):
            break
    return count


def _is_waited_nop(step: Step) -> bool:
    return isinstance(step, queues.Submit) and step.wait and step.command.opcode == Opcode.NOP


def closing_steps(steps: Sequence[Step]) -> list[Step]:
    scope = Scope()
    for step in steps:
        scope.admit(step)
    # `check_progress` drops unfinished work, so first the monitors get time to miss it.
    wait = queues.Wait(timeout_cycles=2 * RESPONSE_CYCLES, required=False)
    unusable = scope.freed | {step.buffer for step in steps if isinstance(step, objects.IommuUnmap)}
    live = [maker for name, maker in scope.makers.items() if name not in unusable]
    pairs = [
        (buffer.length_bytes, queue.name, buffer.name)
        for queue in live
        if isinstance(queue, objects.MakeQueue)
        for buffer in live
        if isinstance(buffer, objects.MakeBuffer)
        and buffer.context == queue.context
        and Permission.WRITE in buffer.permissions
    ]
    if pairs:
        return [wait, queues.CheckProgress(*min(pairs)[1:])]
    names = (f"sweep{number}" for number in range(len(scope.makers) + 3))
    context, queue, buffer, *_ = (name for name in names if name not in scope.makers)
    return [
        wait,
        objects.MakeContext(context),
        objects.MakeQueue(queue, context),
        objects.MakeBuffer(buffer, context, 64),
        queues.CheckProgress(queue, buffer),
    ]


def without_expectations(step: Step) -> Step:
    if isinstance(step, objects.ExpectData | device.ExpectFault):
        return Say(f"An {step.action} step is left out, since a reset may rightly undo it.")
    if isinstance(step, device.RunSampleNetwork):
        return replace(step, required=False)
    if isinstance(step, queues.Submit | device.SendRequest):
        step = replace(step, expect=None, expect_value=None)
    if isinstance(step, queues.Submit) or (isinstance(step, queues.Wait) and step.required):
        return replace(step, timeout_cycles=max(step.timeout_cycles, queues.DEFAULT_WAIT_CYCLES))
    return step


def seed_steps(step: Step) -> list[Step]:
    match step:
        case objects.ExpectData() | device.ExpectFault() | queues.CheckProgress():
            return []
        case device.RunSampleNetwork() | queues.Wait():
            return [replace(step, required=False)]
        case device.SendRequest():
            return [replace(step, expect=None, expect_value=None)]
        case queues.Submit():
            sent = replace(step, wait=False, expect=None, expect_value=None)
            wait = queues.Wait(step.queue, step.timeout_cycles, required=False)
            return [sent, wait] if step.wait else [sent]
    return [step]
