"""Checks that each key slot serves one context, and is empty once that context has gone."""

from __future__ import annotations

from ringcheck.checks.reporter import Breach
from ringcheck.targets.npu.monitors.device import DeviceModel, Phase
from ringcheck.targets.npu.monitors.states import State
from ringcheck_models.events import JobStarted, KeyCommitted, KeyErased
from ringcheck_models.key_store.model import find_key_store
from ringcheck_protocol.constants import Feature, Status
from ringcheck_protocol.jobs import DmaJob, DmaOperation
from ringcheck_protocol.mailbox import DestroyContext, LoadKey, MailboxReply, Request

_DECRYPT = int(DmaOperation.DECRYPT)


class KeyMonitor:
    def __init__(self, device: DeviceModel) -> None:
        self._device = device
        self._store = find_key_store(device.machine)
        self._owners: dict[int, int] = {}
        """For each slot that holds a key of this epoch, the context's ID."""
        self._loading: int | None = None
        self._dying: int | None = None
        """Each is the ID of the context that the pending request names."""
        device.reporter.listen(KeyCommitted, self._on_commit)
        device.reporter.listen(KeyErased, self._on_erase)

    def follow_jobs(self) -> None:
        """Call after the job monitor is made, since that must see each job first."""
        self._device.reporter.listen(JobStarted, self._on_job)

    def announced(self) -> None:
        self._owners, self._loading, self._dying = {}, None, None
        offered, store = self._device.epoch.table.capabilities, self._store
        slots = store.slots if store else 0
        if not offered.features & Feature.ENCRYPTION:
            slots = 0
        elif not offered.features & Feature.COMPRESSION or not offered.key_slots:
            expected = "ENCRYPTION only with COMPRESSION and a key slot"
            raise Breach("BOOT-003", expected, f"features {offered.features:#x}", field="features")
        if offered.key_slots > slots:
            observed = f"{offered.key_slots:,}"
            raise Breach("BOOT-003", f"key_slots up to {slots}", observed, field="key_slots")
        for slot in range(slots):
            if store and store.key_in(slot) is not None:
                expected = "every key slot empty at an announcement"
                raise Breach("KEY-004", expected, f"slot {slot} holds an earlier epoch's key")

    def begin(self, request: Request | None) -> None:
        objects = self._device.epoch.table.objects
        self._loading = self._dying = None
        if isinstance(request, LoadKey):
            self._loading = objects[request.context].context_id
        elif isinstance(request, DestroyContext):
            self._dying = objects[request.handle].context_id

    def answered(self, request: Request, reply: MailboxReply) -> None:
        if reply.status != Status.OK:
            return
        if self._loading is not None:
            expected = f"a COMMIT for context {self._loading} before the reply to LOAD_KEY"
            raise Breach("KEY-001", expected, "none", field="reply")
        for slot, owner in self._owners.items():
            if owner == self._dying:
                expected = f"key slot {slot} empty by the reply that destroys context {owner}"
                raise Breach("KEY-003", expected, "it holds the key still", field="kept")

    def _on_commit(self, event: KeyCommitted) -> None:
        observed = f"a COMMIT to key slot {event.slot}"
        if self._loading is None or self._device.phase is not Phase.RUNNING:
            raise Breach("KEY-001", "one COMMIT for each valid LOAD_KEY", observed, field="unasked")
        if event.slot in self._owners:
            observed += f", which is context {self._owners[event.slot]}'s"
            raise Breach("KEY-001", "a COMMIT to an empty slot", observed, field="slot")
        self._owners[event.slot], self._loading = self._loading, None
        self._device.states.add((State.KEY, len(self._owners), event.slot))

    def _on_erase(self, event: KeyErased) -> None:
        device, owner = self._device, self._owners.pop(event.slot, None)
        is_alive = owner not in (None, self._dying) and device.phase is Phase.RUNNING
        if is_alive and not device.must_reset():
            expected = f"key slot {event.slot} kept while context {owner} lives"
            raise Breach("KEY-003", expected, "it was erased", field="erased")

    def _on_job(self, event: JobStarted) -> None:
        record = event.job
        if not isinstance(record, DmaJob) or record.operation != _DECRYPT:
            return
        if (owner := self._owners.get(record.key_slot)) != record.context_id:
            whose = "no context's" if owner is None else f"context {owner}'s"
            raise Breach(
                "KEY-002",
                f"a DECRYPT job with the key slot of context {record.context_id}",
                f"slot {record.key_slot}, which is {whose}",
                field="slot",
            )
        assert self._store is not None
        self._device.jobs[event.source].key = self._store.key_in(record.key_slot)
