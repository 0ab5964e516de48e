"""Stands between a good system and its monitors, and shows them a device that misbehaves."""

import dataclasses

from ringcheck.checks.reporter import Reporter
from ringcheck.checks.requirements import ViolationError
from ringcheck.machine.events import WatchedAccesses
from ringcheck.machine.image import load_image
from ringcheck.targets.npu.driver.device import ALL_FEATURES, Device
from ringcheck.targets.npu.emulated_device import raw_device
from ringcheck.targets.npu.monitors import attach_monitors
from ringcheck.targets.npu.target import Npu
from ringcheck_firmware.reference import IMAGE_PATH
from ringcheck_models.block import Event
from ringcheck_models.events import JobStarted
from ringcheck_protocol.commands import Copy, Fill, encode_commands
from ringcheck_protocol.constants import Permission
from ringcheck_protocol.control import Capabilities, ControlBlock, QueueStatus, StatusPage
from ringcheck_protocol.mailbox import MailboxReply
from ringcheck_protocol.rings import Completion, Descriptor
from support.npu import npu_bench


class Wiretap:
    """Looks like the machine. A rule turns an event into a list of them, or None to keep it."""

    def __init__(self, machine):
        self._machine = machine
        self._listeners = []
        self.rules = []
        machine.subscribe(Event, self._relay)

    def __getattr__(self, name):
        return getattr(self._machine, name)

    def subscribe(self, event_type, listener, routine_calls=True):
        self._listeners.append((event_type, listener))

    def show(self, event):
        for event_type, listener in self._listeners:
            if isinstance(event, event_type):
                listener(event)

    def _relay(self, event):
        events = [event]
        for rule in self.rules:
            results = [(old, rule(old)) for old in events]
            events = [new for old, news in results for new in ([old] if news is None else news)]
        for shown in events:
            self.show(shown)


class Rig:
    """A booted device with one context, two queues, two buffers and a token."""

    def __init__(self, image, check_results=True, withheld=0):
        """The monitors believe that the device does not offer the `withheld` features."""
        self.bench = bench = npu_bench(image, monitors=False)
        self.machine, self.inject = bench.machine, bench.chip.transport.inject
        self.ddr = self.machine.memories["ddr"]
        self.tap = Wiretap(self.machine)
        self.monitors = bench.chip.emulated.reporter = Reporter(self.tap, Npu.protocol_requirements)
        attach_monitors(self.monitors, bench.target.image_bytes, check_results)
        self.raw = raw_device(bench)
        if withheld:
            self._withhold(withheld)
        self.device = Device(self.raw, ALL_FEATURES & ~withheld)
        self.context = context = self.device.context(4096)
        self.queue, self.other = context.queue(entries=4), context.queue(entries=4)
        self.source, self.target = context.buffer(bytes(range(1, 65))), context.buffer(64)
        self.token = context.token()
        self.copy = Copy(source=self.source.handle, destination=self.target.handle, row_bytes=64)
        self.fill = Fill(destination=self.target.handle, row_bytes=64, pattern=0x01020304)

    def verdict(self, action):
        """The ID of the requirement that the monitors say was broken, or None."""
        try:
            action()
            self.device.run(12_000_000)
            self.device.close()
        except ViolationError as error:
            return error.violation.requirement
        assert not self.monitors.broken_duties
        return None

    def commands(self, *records):
        data = b"".join(r if isinstance(r, bytes) else encode_commands([r]) for r in records)
        return self.context.buffer(data, Permission.EXECUTE)

    def status_address(self, name):
        return self.raw.control_address + StatusPage.offset_of(name)

    def entry_address(self, name):
        return self.status_address("queues") + QueueStatus.offset_of(name)

    @property
    def reply_address(self):
        return self.raw.control_address + ControlBlock.offset_of("reply")

    @property
    def control(self):
        return range(self.raw.control_address, self.raw.control_address + ControlBlock.size_bytes)

    @property
    def share_address(self):
        """The reference firmware gives the first context the first bytes."""
        return self.machine.memories["tensor"].base

    def is_phase(self, access, queue=None):
        plan = (queue or self.queue).raw.plan
        offset = access.address + access.size - plan.completion_address
        size = Completion.size_bytes
        return (
            access.is_write and 0 < offset <= size * plan.completion_entries and not offset % size
        )

    # Rules

    def on(self, event_type, rule):
        self.tap.rules.append(lambda event: rule(event) if isinstance(event, event_type) else None)

    def hide(self, event_type, source=None):
        self.on(event_type, lambda event: [] if source in (None, event.source) else None)

    def alter(self, event_type, **changes):
        self.on(event_type, lambda event: [dataclasses.replace(event, **changes)])

    def on_access(self, rule):
        def rewrite(event):
            results = [(old, rule(old)) for old in event.accesses]
            kept = [new for old, news in results for new in ([old] if news is None else news)]
            return [dataclasses.replace(event, accesses=tuple(kept))]

        self.on(WatchedAccesses, rewrite)

    def _withhold(self, features):
        offset = StatusPage.offset_of("capabilities") + Capabilities.offset_of("features")

        def rule(access):
            if access.is_write and access.address == self.raw.control_address + offset:
                return [access._replace(value=access.value & ~int(features))]
            return None

        self.on_access(rule)

    def hide_stores(self, address, length_bytes=1):
        hidden = range(address, address + length_bytes)
        self.on_access(lambda a: [] if a.is_write and a.address in hidden else None)

    def alter_stores(self, address, value):
        self.on_access(lambda a: [a._replace(value=value)] if a.address == address else None)

    def patch(self, kind, address, /, **changes):
        record = kind.unpack(self.ddr.read(address, kind.size_bytes))
        self.ddr.write(address, record.replace(**changes).pack())

    def alter_completion(self, on_queue=None, **changes):
        def rule(access):
            if self.is_phase(access, on_queue):
                self.patch(Completion, access.address & -Completion.size_bytes, **changes)

        self.on_access(rule)

    def alter_reply(self, **changes):
        def rule(access):
            if access.is_write and access.address == self.reply_address:
                self.patch(MailboxReply, access.address, **changes)

        self.on_access(rule)

    def alter_descriptor(self, command=None, **changes):
        """The firmware acts on what was submitted, but the monitors believe that it read this."""
        if command is not None:
            changes["command"] = command if isinstance(command, bytes) else command.encode()
        address = self.queue.raw.descriptor_address(self.queue.raw.written)
        self.on_access(
            lambda a: self.patch(Descriptor, address, **changes) if a.address == address else None
        )

    def alter_job(self, **changes):
        def rule(event):
            if event.source != "code_dma":
                return [dataclasses.replace(event, job=event.job.replace(**changes))]
            return None

        self.on(JobStarted, rule)

    def show(self, event_type, source, *fields):
        self.tap.show(event_type(self.machine.now, source, *fields))


def reference_image():
    return load_image(IMAGE_PATH)
