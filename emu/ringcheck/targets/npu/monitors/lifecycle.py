"""Checks releases, announcements, resets and the watchdog."""

from __future__ import annotations

from ringcheck.checks.deadlines import Deadline
from ringcheck.checks.differences import differences
from ringcheck.checks.reporter import Breach, BrokenDuty
from ringcheck.checks.reset_writes import ResetWrites
from ringcheck.machine.events import FaultInjected
from ringcheck.targets.npu.engine_kinds import KINDS
from ringcheck.targets.npu.monitors.code import CodeMonitor
from ringcheck.targets.npu.monitors.data import DataMonitor
from ringcheck.targets.npu.monitors.device import CODE_CHANNEL, DeviceModel, Phase, meets
from ringcheck.targets.npu.monitors.keys import KeyMonitor
from ringcheck.targets.npu.monitors.mailbox import MailboxMonitor
from ringcheck.targets.npu.monitors.states import State, note_meetings
from ringcheck.targets.npu.monitors.status_page import FaultFields
from ringcheck.targets.npu.monitors.trace_events import EventCheck
from ringcheck.text import named
from ringcheck_models.block import ResetKind
from ringcheck_models.events import ChipReset, ControllerReleased, WatchdogBarked
from ringcheck_protocol.constants import (
    BOOT_CYCLES,
    MAX_CONTEXTS,
    MAX_QUEUES,
    PAGE_BYTES,
    PAGE_FETCH_CYCLES,
    RESPONSE_CYCLES,
    WATCHDOG_CYCLES,
    Feature,
    next_nonzero,
)
from ringcheck_protocol.control import (
    STATUS_MAGIC,
    Capabilities,
    ControlBlock,
    FaultCause,
    RecoveryAction,
    ResetCause,
    StatusPage,
)
from ringcheck_protocol.registers import (
    CACHE_BASE,
    MAILBOX_BASE,
    CacheUnitRegisters,
    MailboxRegisters,
)

_EPOCHS = 0xFFFF
_COHERENT = CACHE_BASE + CacheUnitRegisters.COHERENT
_CAPABILITIES_OFFSET = StatusPage.offset_of("capabilities")


class LifecycleMonitor:
    def __init__(
        self,
        device: DeviceModel,
        data: DataMonitor,
        code: CodeMonitor,
        mailbox: MailboxMonitor,
        reset_writes: ResetWrites,
        trace: EventCheck,
        keys: KeyMonitor,
    ) -> None:
        self._device = device
        self._data = data
        self._code = code
        self._mailbox = mailbox
        self._reset_writes = reset_writes
        self._trace = trace
        self._keys = keys
        self._next_epoch = 0
        self._skippable_epochs = 0  # One for each reset that has interrupted this boot.
        self._cause = ResetCause.COLD
        self._owes_watchdog_record = False
        self._injected_cycle: int | None = None
        self.has_announced = False
        """Since the latest cold reset."""
        device.machine.subscribe(ChipReset, self._resume_after_cold_reset)
        device.reporter.listen(ChipReset, self._on_reset)
        device.reporter.listen(ControllerReleased, self._on_release)
        device.reporter.listen(WatchdogBarked, self._on_bark)
        device.reporter.listen(FaultInjected, self._on_fault)

    def _on_release(self, event: ControllerReleased) -> None:
        device = self._device
        if device.phase is not Phase.HELD:
            return
        image, control, boot_epoch = (
            device.machine.read_register(MAILBOX_BASE + offset)
            for offset in (
                MailboxRegisters.IMAGE_ADDRESS,
                MailboxRegisters.CONTROL_ADDRESS,
                MailboxRegisters.BOOT_EPOCH,
            )
        )
        device.image = range(image, image + device.header.image_bytes)
        device.control = range(control, control + ControlBlock.size_bytes)
        for placed in (device.image, device.control):
            if placed.start % PAGE_BYTES or not device.ddr.holds(placed.start, len(placed)):
                raise BrokenDuty("HOST-002")
        if meets(device.image, control, device.control.stop) or not self._code.is_loaded():
            raise BrokenDuty("HOST-002")
        if not 0 < boot_epoch <= 0xFFFF:
            raise BrokenDuty("HOST-011")
        self._code.released()
        device.status.data[:] = device.ddr.read(control, StatusPage.size_bytes)
        self._next_epoch, self._skippable_epochs = boot_epoch, 0
        self._begin_boot()

    def _begin_boot(self) -> None:
        device = self._device
        device.phase = Phase.BOOTING
        device.cpu_fault = None
        device.status.store_fence = -1
        log = device.control_field("log")
        device.watch("below the log", range(device.ddr.base, log.start), reads=False)
        device.watch("above the log", range(log.stop, device.ddr.end), reads=False)
        device.watch("request", device.control_field("request"), reads=True)
        self._mailbox.begin_boot()
        device.deadlines.clear()
        device.deadlines.expect("boot", BOOT_CYCLES, "BOOT-001", "an announcement")

    def on_epoch_store(self, old: int, new: int, data_fence: int, fence: int) -> None:
        device = self._device
        if device.phase is not Phase.BOOTING:
            if new != old:
                raise Breach(
                    "EPOCH-001", f"epoch {old} until a reset", f"epoch {new}", field="change"
                )
        elif new and (new - self._next_epoch) % _EPOCHS <= self._skippable_epochs:
            self._announce(new, data_fence, fence)
        elif new not in (0, old):
            requirement = "EPOCH-008" if old == 0xFFFF else "EPOCH-001"
            expected = f"epoch {self._next_epoch}"
            if self._skippable_epochs:
                expected += f", or up to {self._skippable_epochs:,} later"
            raise Breach(requirement, expected, f"epoch {new}")

    def _announce(self, number: int, data_fence: int, fence: int) -> None:
        device = self._device
        for job in device.jobs.values():
            if job.is_stuck:
                raise Breach(
                    "FAULT-007",
                    f"a cold reset, since {job.engine} is stuck",
                    "an epoch",
                    field="announcement",
                )
        self._reset_writes.ready()
        capabilities = Capabilities.unpack(device.status.data, _CAPABILITIES_OFFSET)
        device.epoch = device.make_epoch(number, capabilities)
        device.publish("status page", "epoch", data_fence, fence)
        self._check_page(capabilities)
        self._check_capabilities(capabilities)
        self._keys.announced()
        if device.power_control and device.epoch.offers(Feature.SUSPEND):
            observed = f"{device.power_control:#x}"
            raise Breach("POWER-006", "CONTROL zero at an announcement", observed)
        if self._owes_watchdog_record and not device.has_recorded_watchdog:
            self._require_record({FaultCause.WATCHDOG}, RecoveryAction.WARM_RESET, "WDOG-007")
        device.phase = Phase.RUNNING
        device.is_coherent = bool(device.read_register(_COHERENT, absent=1))
        device.latest_fault = None
        device.fetch_has_failed = device.has_recorded_watchdog = False
        self._owes_watchdog_record = False
        self._next_epoch, self._skippable_epochs = next_nonzero(number), 0
        device.was_cpu_stuck = device.cpu_fault is not None
        self.has_announced = True
        self._code.announced()
        device.deadlines.met("boot")
        device.deadlines.expect("heartbeat", RESPONSE_CYCLES, "STAT-001", "a heartbeat")
        if device.cpu_fault:
            self._await_watchdog()

    def _check_page(self, capabilities: Capabilities) -> None:
        status, header = self._device.status, self._device.header
        expected = {
            "magic": STATUS_MAGIC,
            "abi_major": header.abi_major,
            "abi_minor": header.abi_minor,
            "reset_cause": int(self._cause),
            **{f"busy_{kind.field}": 0 for kind in KINDS},
            "free_tensor_bytes": capabilities.tensor_bytes,
            "stale_doorbells": 0,
        }
        observed = [status.field(name) for name in expected]
        if observed != list(expected.values()):
            raise differences("BOOT-002", "the status page", expected, expected.values(), observed)
        for index in range(MAX_QUEUES):
            if not status.is_blank(index):
                raise Breach(
                    "BOOT-002", f"queue {index} all zero", str(status.entry(index)), field="queues"
                )

    def _check_capabilities(self, offered: Capabilities) -> None:
        device = self._device
        blocks, features = device.machine.blocks, offered.features
        limits = {
            "max_contexts": (2, MAX_CONTEXTS),
            "max_queues": (2, MAX_QUEUES),
            "max_buffers": (8, 0xFFFF),
            "max_tokens": (4 if features & Feature.TOKENS else 0, 0xFFFF),
            "tensor_bytes": (4096, device.tensor.size_bytes),
        }
        for kind in KINDS:
            is_offered = kind.feature in Feature(features)
            on_chip = sum(name.startswith(kind.name) for name in blocks)
            limits[kind.field] = int(is_offered), on_chip if is_offered or kind.stride else 0
        for name, (least, most) in limits.items():
            if not least <= (value := getattr(offered, name)) <= most:
                raise Breach(
                    "BOOT-003", f"{name} from {least:,} to {most:,}", f"{value:,}", field=name
                )
        for feature in (Feature.INT16, Feature.ELEMENTWISE):
            if features & feature and not features & Feature.COMPUTE:
                expected = f"{feature.name} only with COMPUTE"
                raise Breach("BOOT-003", expected, f"features {features:#x}", field="features")

    def _on_fault(self, event: FaultInjected) -> None:
        device = self._device
        if event.source == "cpu":
            if device.phase is not Phase.HELD and device.cpu_fault is None:
                device.cpu_fault, device.was_cpu_stuck = event.fault, True
                self._await_watchdog()
        elif event.fault in ("warm_reset", "cold_reset"):
            self._injected_cycle = event.cycle
        elif event.fault == "spurious_doorbell":
            self._mailbox.allow_reading()

    def _await_watchdog(self) -> None:
        device = self._device
        # A livelock sets in only once the firmware next takes interrupts.
        cycles = WATCHDOG_CYCLES + (RESPONSE_CYCLES if device.cpu_fault == "livelock" else 0)
        deadline = Deadline(device.machine.now, cycles, "WDOG-007", "a warm reset")
        device.deadlines.suspend(deadline if device.phase is Phase.RUNNING else None)

    def _on_bark(self, event: WatchdogBarked) -> None:
        if self._device.cpu_fault is None:
            raise self._watchdog_breach("barked")

    def _watchdog_breach(self, verb: str) -> Breach:
        expected = "firmware that runs and feeds the watchdog"
        return self._device.deadlines.overdue("WDOG-008", expected, f"it {verb}", RESPONSE_CYCLES)

    def _resume_after_cold_reset(self, event: ChipReset) -> None:
        device = self._device
        if event.reset_kind is ResetKind.COLD and not device.reporter.is_checking:
            device.phase = Phase.HELD
            device.reporter.resume()

    def _on_reset(self, event: ChipReset) -> None:
        device, is_cold = self._device, event.reset_kind is ResetKind.COLD
        is_requested = device.host_register is not None or self._injected_cycle == event.cycle
        device.host_register = self._injected_cycle = None
        phase, epoch = device.phase, device.epoch
        if phase is not Phase.HELD:
            is_bite = event.cause == ResetCause.WATCHDOG
            if is_bite and device.cpu_fault is None:
                raise self._watchdog_breach("bit")
            is_own = not is_bite and not is_requested
            if is_own:
                self._check_own_reset(is_cold)
            # FAULT-001: a later reset, whoever asks for it, ends the duty to record a bite.
            self._owes_watchdog_record = is_bite and phase is Phase.RUNNING
            self._data.check()
            self._code.check()
            self._trace.check_at_reset(is_own)
            busy = (bool(device.jobs), CODE_CHANNEL in device.jobs, bool(epoch.executions()))
            is_booting = phase is Phase.BOOTING
            device.states.add((State.RESET, event.cause, is_requested, is_booting, *busy))
            note_meetings(device, State.RESET, is_cold)

        self._cause = event.cause
        device.epoch = device.make_epoch(0, epoch.table.capabilities)
        for job in device.jobs.values():
            job.execution = job.step = None
            job.is_stuck = False
        device.unwatch_all()
        self._data.reset(is_cold)
        self._code.reset()
        self._reset_writes.reset(stops_engines=is_cold)
        if is_cold:
            self._hold()
        elif phase is not Phase.HELD:
            if phase is Phase.BOOTING:
                self._skippable_epochs += 1
            self._begin_boot()

    def _hold(self) -> None:
        device = self._device
        device.phase = Phase.HELD
        device.jobs.clear()
        device.deadlines.clear()
        device.submitted_registers[:] = device.consumed_registers[:] = [0] * MAX_QUEUES
        device.cpu_fault = device.latest_fault = None
        device.fetch_has_failed = device.page_is_corrupt = device.has_recorded_watchdog = False
        self._owes_watchdog_record = self.has_announced = False

    def _check_own_reset(self, is_cold: bool) -> None:
        device = self._device
        causes = set()
        stuck = [job for job in device.jobs.values() if job.is_stuck]
        if stuck and is_cold == (device.phase is Phase.BOOTING):
            causes.add(FaultCause.ENGINE_STUCK)
        if device.cpu_fault and not is_cold:
            causes.add(FaultCause.WATCHDOG)
        if is_cold and self._code.has_damaged_page():
            causes.add(FaultCause.PAGE_CORRUPT)
        fetch = device.jobs.get(CODE_CHANNEL)
        is_late = fetch and device.machine.now - fetch.start_cycle >= PAGE_FETCH_CYCLES
        if device.fetch_has_failed or is_late:
            causes.add(FaultCause.PAGE_FETCH_FAILED)
        if not causes:
            observed = f"it asked for a {'cold' if is_cold else 'warm'} reset"
            if device.latest_fault is not None:
                observed += f", having recorded {named(FaultCause, device.latest_fault.cause)}"
            if stuck:
                requirement = "FAULT-006" if is_cold else "FAULT-007"
                raise Breach(
                    requirement,
                    f"the other kind of reset for {stuck[0].engine}",
                    observed,
                    field="reset kind",
                )
            requirement = "CODE-005" if device.page_is_corrupt else "WDOG-008"
            raise Breach(requirement, "no such reset without a cause", observed, field="reset")
        action = RecoveryAction.COLD_RESET if is_cold else RecoveryAction.WARM_RESET
        self._require_record(causes, action, "FAULT-001")

    def _check_stuck_command(self, fault: FaultFields) -> None:
        """The record names the guilty context, and must also name its queue and descriptor."""
        observed = (fault.queue, fault.sequence, fault.descriptor)
        candidates = []
        for job in self._device.jobs.values():
            if job.is_stuck and job.context_id == fault.context_id:
                if job.execution is None or job.execution.is_loose:
                    return
                queue = job.execution.queue
                sequence = queue.sequence(queue.completed)
                candidates.append((queue.index, sequence, job.execution.fetch.data))
        if candidates and observed not in candidates:
            names = ("queue", "sequence", "descriptor")
            raise differences("FAULT-001", "the stuck command", names, candidates[0], observed)

    def _require_record(
        self, causes: set[FaultCause], action: RecoveryAction, requirement: str
    ) -> None:
        device, fault = self._device, self._device.latest_fault
        guilty = {0}
        if fault is not None and fault.cause == FaultCause.ENGINE_STUCK:
            stuck = [job for job in device.jobs.values() if job.is_stuck]
            guilty = {job.context_id for job in stuck}
            if any(job.execution is None for job in stuck):
                guilty.add(0)
        if (
            fault
            and fault.cause in causes
            and fault.action == action
            and fault.context_id in guilty
        ):
            if fault.cause == FaultCause.ENGINE_STUCK:
                self._check_stuck_command(fault)
            return
        names = " or ".join(sorted(cause.name for cause in causes))
        contexts = " or ".join(map(str, sorted(guilty)))
        observed = "no new record"
        if fault is not None:
            taken = named(RecoveryAction, fault.action)
            observed = f"{named(FaultCause, fault.cause)}, {taken}, context {fault.context_id}"
        raise Breach(
            requirement,
            f"a record of {names}, {action.name}, context {contexts}",
            observed,
            field="reset record",
        )
