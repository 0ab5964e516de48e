"""A device under a scenario: the driver, and the objects that the steps have named."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Any, cast

from ringcheck.machine.machine import Machine
from ringcheck.scenario import GENERIC_STEPS, Failure, Inconclusive, Step
from ringcheck.scenario.signature import STEP, Signature
from ringcheck.target.chip import Chip, ChipSession
from ringcheck.target.rewrites import Rewrites
from ringcheck.target.transport import DeviceError, Transport
from ringcheck.targets.npu.bare_epochs import BareEpochs
from ringcheck.targets.npu.driver.buffer import Buffer
from ringcheck.targets.npu.driver.context import Context
from ringcheck.targets.npu.driver.device import Device
from ringcheck.targets.npu.driver.errors import StatusError
from ringcheck.targets.npu.driver.queue import Queue
from ringcheck.targets.npu.driver.raw import RawDevice
from ringcheck.targets.npu.driver.submission import Submission
from ringcheck.targets.npu.driver.token import Token
from ringcheck_models.events import SlotMapped, SlotUnmapped
from ringcheck_protocol.constants import Feature, Status
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.mailbox import MailboxReply

if TYPE_CHECKING:
    from ringcheck.targets.npu.runtime.session import Session as NetworkSession
    from ringcheck.targets.npu.steps.commands import CommandSpec

STEP_CYCLES = 200_000_000
"""What any step may take beyond its own time: enough for many resets and recoveries."""

_BARE_ACTIONS = ("reset", "request", "expect_fault", "corrupt_page")

DriverObject = Context | Buffer | Queue | Token


@frozen
class Sent:
    """A command, with what its step expects of it."""

    label: str
    submission: Submission
    status: Status | None
    value: int | None


class _BoundedTransport:
    """Puts one limit on all the waits of a step, those inside the driver included.

    It also counts host interrupts, and keeps the driver from the doorbells that a step holds.
    """

    def __init__(self, transport: Transport, machine: Machine | None) -> None:
        self.read, self.write = transport.read, transport.write
        self.read_register = transport.read_register
        self.close = transport.close
        if machine is not None:
            self.emit = machine.emit
        self.interrupts = 0
        self.held_doorbells: Mapping[int, Queue] = {}
        """By address. A hold ends with its queue."""
        self._transport = transport
        self._clock = machine or transport  # The same time, by a shorter way.
        self._allowed_cycles = self._end_cycle = 0

    now: int = cast(Any, property(attrgetter("_clock.now")))  # Runs no Python.

    def write_register(self, address: int, value: int) -> None:
        holder = self.held_doorbells.get(address)
        if holder is None or not holder.handle:
            self._transport.write_register(address, value)

    def write_doorbell(self, address: int, value: int, holder: Queue | None) -> None:
        self._transport.write_register(address, value)
        others = {held: queue for held, queue in self.held_doorbells.items() if held != address}
        self.held_doorbells = others if holder is None else {**others, address: holder}

    def allow(self, cycles: int) -> None:
        self._allowed_cycles, self._end_cycle = cycles, self._clock.now + cycles

    def wait_for_interrupt(self, max_cycles: int) -> bool:
        left_cycles = self._end_cycle - self._clock.now
        if left_cycles <= 0:
            raise DeviceError(f"the step did not end within {self._allowed_cycles:,} cycles")
        is_raised = self._transport.wait_for_interrupt(min(max_cycles, left_cycles))
        self.interrupts += is_raised
        return is_raised


class RingSession(ChipSession):
    """Only faults that are timed from events need the machine."""

    device: Device
    """Set by `boot`."""

    def __init__(self, chip: Chip, image: bytes) -> None:
        super().__init__(chip)
        machine = chip.machine
        self.transport = _BoundedTransport(chip.transport, machine)
        self.raw = RawDevice(self.transport, image, chip.setup.image.name)
        self.booted_device: Device | None = None
        self.contexts: dict[str, Context] = {}
        self.buffers: dict[str, Buffer] = {}
        self.queues: dict[str, Queue] = {}
        self.tokens: dict[str, Token] = {}
        self.first_handles: dict[str, int] = {}
        self.commands: dict[str, Sent] = {}
        self.unreported: list[Sent] = []
        self.command_buffers: dict[tuple[str, int], tuple[CommandSpec, ...]] = {}
        """By buffer and offset."""
        self.command_buffer_epoch = 0
        """The epoch of the handles in them."""
        self.last_reply = MailboxReply()
        """To the latest `request` step."""
        self.network: NetworkSession | None = None
        self.bare: BareEpochs | None = None
        """Set while the driver is kept from recovering."""
        self.rewrites = None if machine is None else Rewrites(machine, self.tell)
        self._objects: dict[str, DriverObject] = {}
        self._last_handles: dict[str, int] = {}
        self._data_hash = hashlib.sha256()
        self._page_ins = self._evictions = 0
        if machine is not None:
            machine.subscribe(SlotMapped, self._count_page_in)
            machine.subscribe(SlotUnmapped, self._count_eviction)

    def boot(self, features: Feature, epoch: int) -> None:
        self.device = self.booted_device = Device(self.raw, features, epoch)

    def flush(self) -> None:
        if self.booted_device is not None:
            self.device.trace.drain()

    def counts(self) -> dict[str, int]:
        done = self.device.counts.completions if self.booted_device else 0
        return {"page_ins": self._page_ins, "evictions": self._evictions, "completions": done}

    def details(self) -> dict[str, object]:
        """`epoch` is zero if the device never came up. The hash is of all that was read back."""
        state = {"epoch": self.raw.epoch, "data_sha256": self._data_hash.hexdigest()}
        return {**state, "account": self.account, "log": self.raw.log()}

    def require(self, features: Feature) -> None:
        if missing := features & ~self.device.features:
            raise Inconclusive(f"it needs {missing.name}, which the device has not granted")

    def name_object(self, name: str, made: DriverObject) -> None:
        self._objects[name] = made
        self.name_handle(name, made.handle)

    def name_handle(self, name: str, handle: int) -> None:
        self.first_handles[name] = self._last_handles[name] = handle

    def handle(self, name: str) -> int:
        """The current handle, or the last one of an object that is gone."""
        made = self._objects.get(name)
        return (made and made.handle) or self._last_handles[name]

    def remember_handles(self) -> None:
        """Called before something is freed, since the driver then forgets its handle."""
        self._last_handles = {name: self.handle(name) for name in self._last_handles}

    def note_read(self, data: bytes) -> None:
        self._data_hash.update(data)

    def begin(self, step: Step) -> None:
        self.transport.allow(STEP_CYCLES + step.own_cycles)
        if self.bare and not isinstance(step, GENERIC_STEPS) and step.action not in _BARE_ACTIONS:
            self.recover()

    def recover(self) -> None:
        """Let the driver learn of the resets that were kept from it."""
        bare, self.bare = self.bare, None
        if bare is not None:
            bare.hand_back()
        self.device.poll()

    def poll(self) -> None:
        if self.bare is None:
            self.device.poll()
        else:
            self.bare.await_announcement()

    def run(self, cycles: int) -> None:
        self.wait_until(lambda: False, cycles)

    def wait_until(self, condition: Callable[[], bool], max_cycles: int) -> None:
        wait = self.device.pass_time if self.bare is None else self.raw.wait_until
        wait(condition, max_cycles)

    def doubts(self) -> list[str]:
        unchecked = [
            f"no step waited for the result that is expected of {sent.label}"
            for sent in self.unreported
            if sent.status is not None or sent.value is not None
        ]
        unmade = self.rewrites.unmade() if self.rewrites else []
        return [*super().doubts(), *unmade, *unchecked]

    def explain(self, error: Exception) -> Failure | None:
        if isinstance(error, StatusError):
            what, status = f"{error.subject} was not carried out", error.status.name
            return Failure(what, None, "OK", status, signature=Signature(STEP, (status,)))
        return super().explain(error)

    def _count_page_in(self, _: SlotMapped) -> None:
        self._page_ins += 1

    def _count_eviction(self, _: SlotUnmapped) -> None:
        self._evictions += 1
