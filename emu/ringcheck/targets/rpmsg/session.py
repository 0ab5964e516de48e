"""What the steps do: start the remote as remoteproc does, send to it, and wait for it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from ringcheck import InputError
from ringcheck.checks.reporter import Breach
from ringcheck.machine.events import CpuRestart, WatchedAccesses
from ringcheck.scenario import Failure, Signature, StepError
from ringcheck.target.chip import Chip
from ringcheck.targets.rpmsg.driver import RingDriver
from ringcheck.targets.rpmsg.layout import MAX_BUFFERS, Layout
from ringcheck.targets.rpmsg.requirements import REQUIREMENTS, Feature
from ringcheck.targets.rpmsg.resource_table import VDEV_FEATURES, VDEV_STATUS
from ringcheck.targets.rpmsg.steps import CorruptNext, SendPayload, StartRemote
from ringcheck.targets.rpmsg.vring import HEADER, WRAP, Vring

QUIET_CYCLES = 10_000
"""For what the remote may still do, though nothing is due."""

_DRIVER, _DRIVER_OK, _NEEDS_RESET = 0x03, 0x07, 0x40


class RpmsgSession(RingDriver):
    def __init__(
        self, chip: Chip, layout: Layout, check: Callable[[str, bytes, bytes], object]
    ) -> None:
        super().__init__(chip, layout, check)
        self._first_names: set[str] | None = None
        self._is_restarting = False
        self._watched: tuple[int, int] | None = None
        self.reporter.listen(CpuRestart, self._on_reset)
        self.reporter.machine.subscribe(WatchedAccesses, self._on_accesses)
        if layout.waived:
            self.reporter.note_off(f"{' '.join(layout.waived)}: the platform file waives them")

    def start(self, step: StartRemote) -> None:
        layout, is_restart = self.layout, bool(self.vrings)
        self._stop()
        declined = Feature.NAME_SERVICE * (not step.name_service)
        self.features = layout.features & ~(declined | Feature.EVENT_IDX * (not step.event_index))
        for request in (*layout.carveouts, *layout.vrings):
            for slot in request.slots:
                self.chip.write(slot, request.address.to_bytes(4, "little"))
        for number, request in enumerate(layout.vrings):
            for slot in request.slots:  # Its notifyid.
                self.chip.write(slot + 12, number.to_bytes(4, "little"))
        self.run(layout.start_cycles if step.rings_after is None else step.rings_after)
        self._make_vrings(step.reverse)
        self.run(step.ready_after)
        self._set_vdev(VDEV_STATUS, bytes([_DRIVER_OK]))
        self.monitor.is_ready = True
        self.mailbox.kick(0)
        self.tell(f"The host was ready at cycle {self.chip.transport.now:,}.")
        if Feature.NAME_SERVICE in self.features:
            self._await_announcements("START-005" if is_restart else "START-001")

    def send(self, step: SendPayload) -> None:
        endpoint, vring = self.endpoints.find(step.to), self.vring("tx")
        payload, typed = step.data, endpoint.service.payload
        try:
            if step.fields and typed is None:
                raise StepError("fields", "the endpoint has no payload type")
            payload = typed.encode(step.fields) if typed and step.fields else payload
            if len(payload) > (room := self.layout.buffer_bytes - HEADER.size):
                raise StepError("data", f"is {len(payload):,} bytes, and a buffer holds {room:,}")
        except StepError as error:
            raise InputError(f"{error.key}: {error.cause}", *error.notes) from None
        header = HEADER.pack(endpoint.host_address, endpoint.address, 0, len(payload), 0)
        name = endpoint.name or f"{endpoint.address:#x}"
        for _ in range(step.count):
            if vring.jump or not (vring.free or self._await_buffer(vring)):
                break
            self.command_count += 1
            self.endpoints.note_sent(endpoint, payload, step.expect)
            self.tell(f"A message of {len(payload):,} bytes went to {name}.")
            self.offer(vring, header + payload)
            self.note_moved(vring, name, len(payload))
            if not step.batch:
                self.expose(vring)
        self.expose(vring)

    def settle(self) -> None:
        """Every buffer must come back, and every reply that is due."""
        (rx, tx), endpoints = self.vrings, self.endpoints.all
        self._await(lambda: not (tx.out or tx.returned), "BUFFER-001", "a message's buffer")
        if self.monitor.enforces("MESSAGE-003"):
            self._await(lambda: not any(e.awaited for e in endpoints), "MESSAGE-003", "a reply")
        self._await(lambda: not rx.returned, "NOTIFY-001", "a notification")
        kept = sum(each.turn < rx.newest_turn for each in rx.out.values())
        if 2 * kept > len(rx.slots) and not self.is_unsound and self.monitor.enforces("BUFFER-007"):
            self.fail(Breach("BUFFER-007", "each buffer back", f"{kept} that it has passed over"))

    def await_read(self, vring: Vring, count: int) -> None:
        watch = self.reporter.machine.watch
        self._watched = vring.available, count
        watch(vring.available, 4, reads=True, at_once=True)
        self.wait_until(lambda: self._watched is None, QUIET_CYCLES)
        self.reporter.machine.unwatch(vring.available, 4, reads=True, at_once=True)
        self._watched = None

    def plan_corruption(self, step: CorruptNext) -> None:
        if step.rule not in self.layout.waived:
            self.planned[step.ring] = step

    def age(self, to: str | int | None) -> None:
        """The buffers go round untouched and unwatched, or this would take several times as long."""
        self.planned.clear()
        rx, tx = self.vrings
        self.send(SendPayload(to, bytes(4), count=len(tx.slots)))
        self.settle()
        goal = (max(rx.offered, tx.offered) // WRAP + 1) * WRAP - 3 * max(rx.size, tx.size)
        if self.corruption is not None:
            return
        self.reporter.note_off("loads and stores in the rings, during an age step")
        self.monitor.watch()
        for vring in self.vrings:
            vring.ask_interrupts(False)
        pause_cycles, last_cycle = QUIET_CYCLES, self.chip.transport.now
        tx.returned = [each for each in self.monitor.buffers.values() if not each.is_writable]
        while tx.returned or tx.out or pause_cycles:
            is_short = max(rx.offered, tx.offered) < goal
            counts = [self._recycle(rx, True), self._recycle(tx, is_short)]
            now = self.chip.transport.now
            last_cycle = now if counts[1] else last_cycle
            if now - last_cycle > self.layout.result_cycles:
                self.stall("BUFFER-001", "a message's buffer", self.layout.result_cycles)
            if not (tx.out or any(counts)):
                break
            self.chip.emulated.run(pause_cycles, False)
        self.monitor.watch(rx, tx)
        self.ask_interrupts(rx, True)
        self.tell(f"The rings were aged to {rx.offered % WRAP:,} and {tx.offered % WRAP:,}.")

    def check_progress(self) -> None:
        if self.faults is not None:
            self.faults.stop()
        self.planned.clear()
        self.settle()
        if self._is_excused():
            self.start(StartRemote())
        self.send(SendPayload(None if self.endpoints.named else 0, bytes(4)))
        self.settle()

    def finish(self) -> None:
        if self.monitor.is_ready:
            self.settle()
            self.run(QUIET_CYCLES)

    def explain(self, error: Exception) -> Failure | None:
        """After a hostile act, whatever goes wrong is filed under that act's requirement."""
        failure, step = super().explain(error), self.corruption
        if failure is None or step is None:
            verdict = "; a conforming host can cause this"
            return failure and replace(failure, observed=failure.observed + verdict)
        broken = f" ({failure.requirement})" * (failure.requirement not in (None, step.rule))
        observed = f"{failure.observed}{broken}; only a hostile host causes this, with {step}"
        what, signature = REQUIREMENTS[step.rule].text, Signature(step.rule, (step.ring,))
        return replace(
            failure, what=what, requirement=step.rule, observed=observed, signature=signature
        )

    def unchecked(self) -> tuple[str, ...]:
        silent = ", ".join(e.name for e in self.endpoints.named if e.service.replies == "any")
        notes = [f"the replies of {silent}: host.endpoints does not describe them"] * bool(silent)
        notes += [
            f"{id_}: it is only a SHOULD, and was missed"
            for id_ in self.monitor.lapses
            if id_ not in self.layout.waived
        ]
        return (*super().unchecked(), *notes)

    def counts(self) -> dict[str, int]:
        return {"messages": self.command_count}

    def _stop(self) -> None:
        was_running, self.vrings = bool(self.vrings), ()
        self.monitor.watch()
        self.rewrites.stop()
        self.endpoints.reset()
        for each in (self.monitor.buffers, self.notified, self.planned):
            each.clear()
        self.monitor.is_ready = self.is_unsound = False
        self.held_until, self.corruption, self._is_restarting = 0, None, True
        if was_running:
            self.reporter.machine.reboot()
        elif self.chip.setup.platform.start_held:
            self.reporter.machine.restart_cpu()
        self.reporter.machine.run(0)
        self.reporter.machine.run(0)
        self._is_restarting = False

    def _make_vrings(self, is_reversed: bool) -> None:
        layout, has_events = self.layout, Feature.EVENT_IDX in self.features
        self._set_vdev(VDEV_STATUS, bytes([_DRIVER]))
        self._set_vdev(VDEV_FEATURES, self.features.to_bytes(4, "little"))
        count = min(layout.vrings[0].entries, MAX_BUFFERS)
        rx, tx = self.vrings = tuple(
            Vring(self.chip, number, layout.vrings[number], slots, has_events)
            for number, slots in enumerate((layout.pool[:count], layout.pool[count:]))
        )
        self.is_reversed = is_reversed
        for vring in self.vrings if is_reversed else ():
            vring.free.rotate(1)
        self.chip.write(layout.pool.start, bytes(layout.pool.stop - layout.pool.start))
        while rx.free:
            self.offer(rx)
        rx.expose()
        tx.ask_interrupts(False)
        self.monitor.watch(rx, tx)

    def _set_vdev(self, offset: int, data: bytes) -> None:
        if self.layout.vdev_address is not None:
            self.chip.write(self.layout.vdev_address + offset, data)

    def _await_announcements(self, rule: str) -> None:
        endpoints, cycles = self.endpoints, self.layout.boot_cycles
        names = {name for name, each in self.layout.services.items() if each.address is None}
        names |= self._first_names or set()

        def is_up() -> bool:
            return names <= endpoints.announced and bool(endpoints.announced or endpoints.named)

        self.wait_until(is_up, cycles)
        if not is_up():
            missing = ", ".join(sorted(names - endpoints.announced)) or "any service"
            self.stall(rule, f"an announcement of {missing}, after DRIVER_OK and a kick,", cycles)
        self.run(QUIET_CYCLES)
        self._first_names = self._first_names or endpoints.announced

    def _is_excused(self) -> bool:
        """A remote may stop serving a hostile host, if its rings are unsound or it says so."""
        vdev = self.layout.vdev_address
        has_given_up = vdev is not None and self.chip.read(vdev + VDEV_STATUS, 1)[0] & _NEEDS_RESET
        return self.is_unsound or bool(self.corruption and has_given_up)

    def _await(self, is_done: Callable[[], bool], rule: str, expected: str) -> bool:
        cycles = self.layout.result_cycles
        if self.is_unsound:
            return self.await_progress(is_done, min(cycles, 5 * QUIET_CYCLES))
        if not self.await_progress(lambda: is_done() or self._is_excused(), cycles):
            self.stall(rule, expected, cycles)
        return is_done()

    def _await_buffer(self, tx: Vring) -> bool:
        """A sender that has to sleep turns the interrupts of tx on until it wakes."""
        was_wanted = tx.wants_interrupts
        self.expose(tx)
        self.ask_interrupts(tx, True)
        has_buffer = self._await(lambda: bool(tx.free), "BUFFER-001", "a message's buffer")
        self.ask_interrupts(tx, was_wanted)
        return has_buffer

    def _recycle(self, vring: Vring, is_offered: bool) -> int:
        buffers = []
        self.reporter.run(lambda: buffers.extend(vring.collect()))
        self.reporter.raise_violation()
        for buffer in buffers if is_offered else ():
            vring.add(buffer)
        self.expose(vring)
        return len(buffers)

    def _on_accesses(self, event: WatchedAccesses) -> None:
        if self._watched is not None:
            address, count = self._watched
            count -= 0 <= event.accesses[-1].address - address < 4
            self._watched = (address, count) if count else None
            if not count:
                self.reporter.machine.request_stop()

    def _on_reset(self, event: CpuRestart) -> None:
        if not self._is_restarting:
            raise Breach("RUN-002", "no reset", f"one at cycle {event.cycle:,}")
