"""The driver: one device, kept working across resets."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

from ringcheck.target.transport import DeviceError
from ringcheck.targets.npu.driver.context import Context
from ringcheck.targets.npu.driver.errors import StatusError, known_status
from ringcheck.targets.npu.driver.raw import RawDevice
from ringcheck.targets.npu.driver.submission import DEFAULT_TIMEOUT_CYCLES
from ringcheck.targets.npu.driver.supervisor import Supervisor
from ringcheck.targets.npu.driver.trace_ring import DEFAULT_ENTRIES, TraceRing
from ringcheck_protocol.constants import RESPONSE_CYCLES, Feature, Status
from ringcheck_protocol.control import Capabilities, RecoveryAction, StatusPage
from ringcheck_protocol.mailbox import MailboxReply, Request, Resume, Suspend

ALL_FEATURES = ~Feature(0)
MAX_RECOVERY_ATTEMPTS = 16
_HEARTBEAT_POLL_CYCLES = 2 * RESPONSE_CYCLES

_T = TypeVar("_T")


class EpochEnded(Exception):
    """A reset overtook a request. It never leaves the driver."""


class Client(Protocol):
    """Work of several commands, which must move on in whichever call waits."""

    @property
    def alarm_cycle(self) -> int | None:
        """When it must next advance, even with no result."""

    def advance(self) -> bool:
        """Take one step, if there is one to take, and say whether there was."""


@dataclass
class Counts:
    completions: int = 0
    recoveries: int = 0
    replays: int = 0


class Device:
    """Starts the firmware and negotiates.

    A reset is handled in whichever call notices it. Contexts, buffers and queues are then created
    again and stay usable, with new handles. Tokens and the contents of tensor TCM are lost.
    """

    def __init__(self, raw: RawDevice, features: Feature = ALL_FEATURES, epoch: int = 1) -> None:
        self.raw = raw
        self.counts = Counts()
        self.contexts: dict[int, Context] = {}
        self.clients: list[Client] = []
        self.trace = TraceRing(raw)
        self.is_coherent = True
        self.is_suspended = False
        self._trace_entries = DEFAULT_ENTRIES
        self._is_advancing = False
        self._supervisor = Supervisor(raw, features, epoch)
        self._last_correlation_id = 0
        if not raw.is_held():
            raw.cold_reset()
        self._supervisor.bring_up()
        self.capabilities: Capabilities = raw.status().capabilities
        try:
            self._begin_epoch()
        except EpochEnded:
            self._recover()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is None:
            self.close()

    @property
    def epoch(self) -> int:
        return self.raw.epoch

    @property
    def features(self) -> Feature:
        """Those that the firmware granted."""
        return self._supervisor.features

    def status(self) -> StatusPage:
        return self.raw.status()

    def log(self) -> list[str]:
        return self.raw.log()

    def context(self, tensor_bytes: int = 0) -> Context:
        """A new context, with a share of tensor TCM of at least this size."""
        for context_id in range(1, self.capabilities.max_contexts + 1):
            if context_id not in self.contexts:
                self.contexts[context_id] = Context(self, context_id, tensor_bytes)
                return self.contexts[context_id]
        raise StatusError("CREATE_CONTEXT", Status.NO_RESOURCES)

    def reset(self, cold: bool = False) -> None:
        """Reset the device, and recover."""
        if cold:
            self.raw.cold_reset()
        else:
            self.raw.warm_reset()
        self._recover()

    def suspend(self, timeout_cycles: int = DEFAULT_TIMEOUT_CYCLES) -> None:
        """Wait for every command's result, then have the engines' power gated.

        Commands submitted meanwhile wait. A request, or a wait for a result, resumes the device.
        """
        if self.is_suspended:
            return
        if not self.wait_until(self.is_idle, timeout_cycles):
            raise DeviceError(f"commands were still unfinished after {timeout_cycles:,} cycles")
        self.call(Suspend)
        self.is_suspended = True

    def resume(self) -> None:
        if self.is_suspended:
            self.despite_resets(self._wake)

    def run(self, cycles: int) -> None:
        """Let time pass, collecting results and recovering from resets."""
        self.pass_time(lambda: False, cycles)

    def wait_until(
        self, condition: Callable[[], object], timeout_cycles: int = DEFAULT_TIMEOUT_CYCLES
    ) -> bool:
        """As `run`, until the condition holds. False if the time ran out first."""
        if self.is_suspended and not self.is_idle():
            self.resume()
        return self.pass_time(condition, timeout_cycles)

    def close(self) -> None:
        """Let go of the transport. The emulator's monitors make their last checks here."""
        self.trace.drain()
        self.raw.transport.close()

    # For the driver's other objects, and scenario steps

    def move_trace(self, entries: int, first_count: int = 0) -> None:
        """Trace into a new ring of this many records, or with zero into none."""
        old_address = self.trace.place(entries, first_count)
        self._trace_entries = entries
        self.despite_resets(self._start_trace)
        if old_address:
            self.raw.memory.release(old_address)

    def ask_for(self, features: Feature) -> None:
        """Ask for these features from the next reset on."""
        self._supervisor.wanted = features

    def pass_time(self, condition: Callable[[], object], timeout_cycles: int) -> bool:
        transport = self.raw.transport
        end = transport.now + timeout_cycles
        while True:
            self.poll()
            if condition():
                return True
            left_cycles = end - transport.now
            if left_cycles <= 0:
                return False
            for client in () if self._is_advancing else self.clients:
                if (alarm_cycle := client.alarm_cycle) is not None:
                    left_cycles = min(left_cycles, max(alarm_cycle - transport.now, 1))
            self.raw.wait(min(left_cycles, _HEARTBEAT_POLL_CYCLES))

    def poll(self) -> None:
        """Collect results, recover from a reset, and free the buffers that waited for either."""
        has_requested = True
        # A request takes time, and swallows the interrupts that come meanwhile.
        while has_requested:
            if self._supervisor.needs_recovery():
                self._recover()
            self.trace.poll()
            for context in self.contexts.values():
                context.poll()
            has_requested = any(map(Context.free_idle_buffer, self.contexts.values()))
            if self.clients and not has_requested:
                has_requested = self._advance_a_client()

    def is_idle(self) -> bool:
        contexts = self.contexts.values()
        return all(queue.is_idle for context in contexts for queue in context.queues)

    def next_correlation_id(self) -> int:
        self._last_correlation_id = (self._last_correlation_id + 1) & 0xFFFF_FFFF
        return self._last_correlation_id

    def request_once(self, request: Request) -> MailboxReply:
        """One attempt, which must succeed unless the epoch ends."""
        self._wake()
        reply = self.raw.request(request)
        if reply is None and not self.raw.has_epoch_ended():
            self.raw.warm_reset()
        if reply is None or reply.epoch != self.epoch:
            raise EpochEnded
        status = known_status(reply.status, request.code.name)
        if status != Status.OK:
            raise StatusError(request.code.name, status)
        return reply

    def despite_resets(self, operation: Callable[[], _T]) -> _T:
        for _ in range(MAX_RECOVERY_ATTEMPTS):
            try:
                return operation()
            except EpochEnded:
                self._recover()
        raise DeviceError(f"the device was reset during {MAX_RECOVERY_ATTEMPTS} tries of a request")

    def call(self, make_request: Callable[[], Request]) -> MailboxReply:
        """The request is made afresh after a reset, which changes its handles."""
        return self.despite_resets(lambda: self.request_once(make_request()))

    def _wake(self) -> None:
        if self.is_suspended:
            self.is_suspended = False
            self.request_once(Resume())

    def _begin_epoch(self) -> None:
        self.is_coherent = self.raw.is_coherent()
        if not self.is_coherent and not self.capabilities.features & Feature.NON_COHERENT:
            raise DeviceError("the chip is not coherent, and the firmware lacks NON_COHERENT")
        self.trace.drain()
        if self._trace_entries and Feature.TRACE in self.features:
            if not self.trace.plan.entries:
                self.trace.place(self._trace_entries)
            self._start_trace()

    def _start_trace(self) -> None:
        if Feature.TRACE in self.features:
            self.request_once(self.trace.plan)

    def _advance_a_client(self) -> bool:
        if self._is_advancing:  # A client is itself waiting.
            return False
        self._is_advancing = True
        try:
            return any(client.advance() for client in self.clients)
        finally:
            self._is_advancing = False

    def _recover(self) -> None:
        self.counts.recoveries += 1
        for _ in range(MAX_RECOVERY_ATTEMPTS):
            ended_epoch, self.is_suspended = self.epoch, False
            self._supervisor.bring_up()
            fault = self.raw.fault()
            is_cause = fault.epoch == ended_epoch and fault.action >= RecoveryAction.WARM_RESET
            for context in self.contexts.values():
                context.settle_lost_work(is_guilty=is_cause and fault.context_id == context.id)
            try:
                self._begin_epoch()
                for context in self.contexts.values():
                    context.create()
            except EpochEnded:
                continue
            for context in self.contexts.values():
                context.replay()
            return
        raise DeviceError(f"the device was reset during {MAX_RECOVERY_ATTEMPTS} recoveries")
