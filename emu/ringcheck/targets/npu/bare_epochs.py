"""Resets that the driver is not told of, so that a scenario can act before its HELLO."""

from ringcheck.machine.machine import Machine
from ringcheck.scenario import Inconclusive
from ringcheck.target.transport import DeviceError
from ringcheck.targets.npu.driver.raw import RawDevice
from ringcheck.targets.npu.driver.supervisor import MAX_BOOT_ATTEMPTS
from ringcheck_protocol.constants import next_nonzero
from ringcheck_protocol.mailbox import MailboxReply
from ringcheck_protocol.registers import MAILBOX_BASE, MailboxRegisters


class BareEpochs:
    def __init__(self, raw: RawDevice, machine: Machine | None) -> None:
        self._raw = raw
        self._machine = machine
        self._drivers_epoch = self._latest_epoch = raw.epoch
        self._is_booting = False
        self._reply_at_reset = MailboxReply()

    def reset(self, cold: bool) -> None:
        """Begin a boot, and let no time pass."""
        raw = self._raw
        raw.epoch = raw.announced_epoch()
        if cold:
            raw.cold_reset()
        else:
            raw.warm_reset()
        self._release_if_held()
        self._is_booting, self._reply_at_reset = True, raw.reply()

    def await_announcement(self) -> None:
        raw = self._raw
        if not self._is_booting and not raw.has_epoch_ended():
            return
        for _ in range(MAX_BOOT_ATTEMPTS):
            self._release_if_held()
            if raw.await_announcement():
                self._is_booting = False
                return
            if not raw.is_held():
                break
        if self._machine is not None and self._machine.has_cpu_fault:
            # Before the watchdog is armed only the driver can end that, and it has been left out.
            raise Inconclusive("an injected fault stopped the controller before it announced")
        raise DeviceError("the firmware announced no epoch after a reset")

    def hand_back(self) -> None:
        """Leave a fresh epoch, which the driver takes for the end of its own."""
        raw = self._raw
        self.await_announcement()
        if raw.reply() != self._reply_at_reset:
            self.reset(cold=False)
            self.await_announcement()
        raw.epoch = self._drivers_epoch

    def _release_if_held(self) -> None:
        raw = self._raw
        if raw.is_held():
            self._latest_epoch = raw.announced_epoch() or self._latest_epoch
            # The cold reset raised it, and the next one is to be the announcement's.
            raw.transport.write_register(MAILBOX_BASE + MailboxRegisters.HOST_INTERRUPT, 0)
            raw.start(next_nonzero(self._latest_epoch))
