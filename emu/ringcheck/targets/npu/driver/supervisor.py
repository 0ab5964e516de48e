"""Bringing the firmware up, watching its heartbeat, and escalating resets."""

from ringcheck.target.transport import DeviceError
from ringcheck.targets.npu.driver.errors import known_status
from ringcheck.targets.npu.driver.raw import SILENCE_CYCLES, RawDevice
from ringcheck_protocol.constants import (
    ABI_MAJOR,
    ABI_MINOR,
    BOOT_CYCLES,
    Feature,
    Status,
    next_nonzero,
)
from ringcheck_protocol.control import FaultCause
from ringcheck_protocol.mailbox import Hello

MAX_BOOT_ATTEMPTS = 16


class Supervisor:
    def __init__(self, raw: RawDevice, wanted: Feature, first_epoch: int) -> None:
        self.raw = raw
        self.features = Feature(0)
        self.wanted = wanted
        self._boot_epoch = first_epoch
        self._has_come_up = False
        self._heartbeat = 0
        self._heartbeat_seen_at = 0

    def needs_recovery(self) -> bool:
        """Whether the epoch has ended. A heart that has stopped ends it, by a warm reset."""
        raw = self.raw
        if raw.has_epoch_ended():
            return True
        heartbeat, now = raw.heartbeat(), raw.transport.now
        if heartbeat != self._heartbeat:
            self._heartbeat, self._heartbeat_seen_at = heartbeat, now
        elif now - self._heartbeat_seen_at > SILENCE_CYCLES:
            raw.warm_reset()
            return True
        return False

    def bring_up(self) -> None:
        """After a reset of any kind, reach a new epoch and negotiate."""
        raw = self.raw
        for _ in range(MAX_BOOT_ATTEMPTS):
            if raw.is_held():
                if announced := raw.announced_epoch():
                    self._boot_epoch = next_nonzero(announced)
                raw.start(self._boot_epoch)
            if raw.await_announcement():
                if self._negotiate():
                    self._has_come_up = True
                    self._heartbeat_seen_at = raw.transport.now
                    return
            elif not raw.is_held():
                if not self._has_come_up:
                    raise DeviceError(f"the firmware did not come up in {BOOT_CYCLES:,} cycles")
                raw.cold_reset()
        raise DeviceError(f"the firmware failed to start {MAX_BOOT_ATTEMPTS} times{self._cause()}")

    def _negotiate(self) -> bool:
        raw = self.raw
        reply = raw.request(Hello(features=self.wanted))
        if reply and reply.status == Status.STALE_EPOCH and not raw.has_epoch_ended():
            # That was the answer to what the host sent before it knew of the reset.
            reply = raw.request(Hello(features=self.wanted))
        if raw.has_epoch_ended():
            return False
        if reply is None:
            if not self._has_come_up:
                raise DeviceError("the firmware announced an epoch, but did not answer HELLO")
            raw.cold_reset()
            return False
        if reply.status == Status.ABI_MISMATCH:
            raise DeviceError(
                f"the firmware speaks ABI {reply.value >> 16}.{reply.value & 0xFFFF}, "
                f"and this driver ABI {ABI_MAJOR}.{ABI_MINOR}"
            )
        if reply.status != Status.OK:
            raise DeviceError(f"HELLO ended with {known_status(reply.status, 'HELLO').name}")
        self.features = Feature(reply.value) & self.wanted
        return True

    def _cause(self) -> str:
        fault = self.raw.fault()
        if fault.cause not in set(FaultCause) - {FaultCause.NONE}:
            return ""
        return f"; its last fault was {FaultCause(fault.cause).name} ({fault.detail:#x})"
