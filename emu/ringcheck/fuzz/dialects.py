"""What sweeps and campaigns must know of the steps in a scenario that a user wrote."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from ringcheck.fuzz.own import steps as own
from ringcheck.scenario import Fault, Say, Scope, Step, Target
from ringcheck.verify.ring_target import RING_TARGET
from ringcheck.verify.ring_target import device_steps as device
from ringcheck.verify.ring_target import object_steps as objects
from ringcheck.verify.ring_target import queue_steps as queues
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import RESPONSE_CYCLES, Permission


@dataclass(frozen=True)
class Dialect:
    setup_types: tuple[type[Step], ...]
    """The steps that are not swept while they stand at the start."""
    is_warm_up: Callable[[Step], bool]
    """Whether it counts as set-up if more of that follows."""
    progress_type: type[Step]
    """It withdraws faults, so none can be injected in it."""
    ending: Callable[[Sequence[Step]], list[Step]]
    """The progress check to follow these steps."""
    without_expectations: Callable[[Step], Step]
    """The step as it is played after an injected reset."""
    as_seed: Callable[[Step], list[Step]]
    """The same traffic, in steps that hold however a campaign changes those around them."""

    def setup_length(self, steps: Sequence[Step]) -> int:
        length = 0
        for number, step in enumerate(steps, 1):
            if isinstance(step, self.setup_types):
                length = length if isinstance(step, Say | Fault) else number
            elif not self.is_warm_up(step):
                break
        return length


def _is_waited_nop(step: Step) -> bool:
    return isinstance(step, queues.Submit) and step.wait and step.command.opcode == Opcode.NOP


def _ring_ending(steps: Sequence[Step]) -> list[Step]:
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


def _ring_without_expectations(step: Step) -> Step:
    if isinstance(step, objects.ExpectData | device.ExpectFault):
        return Say(f"An {step.action} step is left out, since a reset may rightly undo it.")
    if isinstance(step, device.RunSampleNetwork):
        return replace(step, required=False)
    if isinstance(step, queues.Submit | device.Request):
        step = replace(step, expect=None, expect_value=None)
    if isinstance(step, queues.Submit) or (isinstance(step, queues.Wait) and step.required):
        return replace(step, timeout_cycles=max(step.timeout_cycles, queues.DEFAULT_WAIT_CYCLES))
    return step


def _ring_as_seed(step: Step) -> list[Step]:
    match step:
        case objects.ExpectData() | device.ExpectFault() | queues.CheckProgress():
            return []
        case device.RunSampleNetwork() | queues.Wait():
            return [replace(step, required=False)]
        case device.Request():
            return [replace(step, expect=None, expect_value=None)]
        case queues.Submit():
            sent = replace(step, wait=False, expect=None, expect_value=None)
            wait = queues.Wait(step.queue, step.timeout_cycles, required=False)
            return [sent, wait] if step.wait else [sent]
    return [step]


_RING = Dialect(
    (
        *(Say, Fault, device.Boot, objects.Write, objects.WriteCommands),
        *(objects.MakeContext, objects.MakeBuffer, objects.MakeQueue, objects.MakeToken),
    ),
    _is_waited_nop,
    queues.CheckProgress,
    _ring_ending,
    _ring_without_expectations,
    _ring_as_seed,
)
_OWN = Dialect(
    (Say, Fault, own.Boot),
    lambda _: False,
    own.CheckProgress,
    lambda _: [own.CheckProgress()],
    lambda step: step,
    lambda step: [step],
)


def dialect_of(target: Target) -> Dialect:
    return _RING if target.name == RING_TARGET.name else _OWN
