"""What the steps do: start the remote as remoteproc does, send to it, and wait for it."""

from collections import deque
from collections.abc import Callable

from ringcheck import InputError
from ringcheck.checks.reporter import Breach
from ringcheck.checks.requirements import with_host_verdict
from ringcheck.machine.events import CpuRestart, FaultInjected
from ringcheck.scenario import Failure, StepError
from ringcheck.target.chip import Chip
from ringcheck.target.remoteproc import DRIVER, DRIVER_OK, NEEDS_RESET
from ringcheck.targets.rpmsg.driver import RingDriver
from ringcheck.targets.rpmsg.endpoints import ReplyCheck
from ringcheck.targets.rpmsg.layout import HostLayout
from ringcheck.targets.rpmsg.requirements import REQUIREMENTS, VdevFeature
from ringcheck.targets.rpmsg.steps import QUIET_CYCLES, SendPayload, StartRemote
from ringcheck.targets.rpmsg.vring import HEADER, WRAP, Vring

_WRAP_MARGIN = 4


class RpmsgSession(RingDriver):
    def __init__(self, chip: Chip, layout: HostLayout, check: ReplyCheck) -> None:
        super().__init__(chip, layout, check)
        self._first_names: set[str] = set()
        self._is_restarting = self._has_fault = False
        self.reporter.listen(CpuRestart, self._on_reset)
        self.reporter.listen(FaultInjected, self._on_fault)
        if layout.waived:
            them = "them" if layout.waived[1:] else "it"
            self.reporter.note_off(f"{' '.join(layout.waived)}: the platform file waives {them}")

    def start(self, step: StartRemote) -> None:
        layout, remoteproc, is_restart = self.layout, self.layout.remoteproc, bool(self.vrings)
        self._stop()
        declined = VdevFeature.NAME_SERVICE * (not step.name_service)
        self.features = layout.features & ~(
            declined | VdevFeature.EVENT_IDX * (not step.event_index)
        )
        remoteproc.fill_table()
        self.run(layout.start_cycles if step.rings_after is None else step.rings_after)
        remoteproc.set_status(layout.vdev, DRIVER, self.features)
        self._make_vrings(step.reverse)
        self.run(step.ready_after)
        remoteproc.set_status(layout.vdev, DRIVER_OK, self.features)
        self.monitor.is_ready = True
        self.mailbox.kick(0)
        self.tell(f"The host was ready at cycle {self.chip.transport.now:,}.")
        if VdevFeature.NAME_SERVICE in self.features:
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
        """Every buffer must come back but those that may be held, and every reply that is due."""
        (rx, tx), endpoints, held = self.vrings, self.endpoints.all, self.layout.held_buffers
        self._await(
            lambda: len(tx.out) <= held and not tx.returned, "BUFFER-001", "a message's buffer"
        )
        self._await(lambda: not any(each.awaited for each in endpoints), "MESSAGE-003", "a reply")
        self._await(lambda: not rx.returned, "NOTIFY-001", "a notification")
        kept = sum(each.turn < rx.newest_turn for each in rx.out.values())
        if 2 * kept > len(rx.slots) and not self.is_unsound and self.monitor.enforces("BUFFER-007"):
            self.reporter.fail(Breach("BUFFER-007", "each buffer back", f"{kept} passed over"))

    def age(self, to: str | int | None) -> None:
        """The buffers go round untouched and unwatched, or it would take several times as long."""
        self.planned.clear()
        (rx, tx), cycles, chip = self.vrings, self.layout.result_cycles, self.chip
        self.send(SendPayload(to, bytes(4), count=len(tx.slots)))
        self.settle()
        if self.corruption is not None or self.is_unsound:
            return
        goal = tx.offered + (-max(rx.offered, tx.offered) - _WRAP_MARGIN) % WRAP
        self.reporter.note_off("loads and stores in the rings, during an age step")
        self.monitor.watch()
        for vring in self.vrings:
            vring.ask_interrupts(False)
        tx.returned = [e for e in self.monitor.buffers.values() if not (e.is_writable or e.is_out)]
        end_cycle = chip.transport.now + cycles
        while chip.transport.now < end_cycle:
            self._recycle(rx, rx.size)
            if self._recycle(tx, goal - tx.offered):
                end_cycle = chip.transport.now + cycles
            chip.emulated.run(QUIET_CYCLES, False)
        if len(tx.out) > self.layout.held_buffers:
            self.stall("BUFFER-001", "a message's buffer", cycles)
        tx.free = deque(head for head in range(len(tx.slots)) if head not in tx.out)
        for buffer in list(rx.out.values())[:1]:  # A message may have been begun in it.
            buffer.written = (1 << len(buffer.span)) - 1
        self._recycle(rx, rx.size)
        self.monitor.watch(rx, tx)
        self.ask_interrupts(rx, True)
        self.tell(f"The rings were aged to {rx.offered % WRAP:,} and {tx.offered % WRAP:,}.")

    def check_progress(self) -> None:
        if self.faults is not None:
            self.faults.stop()
        self.planned.clear()
        self.settle()
        if self._is_excused():
            self.run(QUIET_CYCLES)
            self.start(StartRemote())
        self.send(SendPayload(None if self.endpoints.named else 0, bytes(4)))
        self.settle()

    def finish(self) -> None:
        if self.monitor.is_ready:
            self.settle()
            self.run(QUIET_CYCLES)

    def explain(self, error: Exception) -> Failure | None:
        failure, step = super().explain(error), self.corruption
        hostile = None if step is None else REQUIREMENTS[step.rule]
        return failure and with_host_verdict(failure, hostile, str(step))

    def unchecked(self) -> tuple[str, ...]:
        silent = ", ".join(e.name for e in self.endpoints.named if e.service.replies == "any")
        notes = [f"the replies of {silent}: host.endpoints does not describe them"] * bool(silent)
        notes += [f"{each}: no buffer was offered after it" for each in self.planned.values()]
        missed = (id_ for id_ in self.monitor.lapses if id_ not in self.layout.waived)
        return (*super().unchecked(), *notes, *(f"{e}: this SHOULD was missed" for e in missed))

    def doubts(self) -> list[str]:
        lost = "a restart, a corruption or the end of a service came before an expected reply"
        return super().doubts() + [lost] * bool(self.endpoints.lost_count)

    def counts(self) -> dict[str, int]:
        return {"messages": self.command_count}

    def _stop(self) -> None:
        was_running, self.vrings = bool(self.vrings), ()
        self.monitor.watch()
        self.rewrites.stop()
        self.endpoints.drop_replies(is_restart=True)
        for each in (self.monitor.buffers, self.notified, self.planned):
            each.clear()
        self.monitor.is_ready = self.is_unsound = self._has_fault = False
        self.held_until, self.corruption, self._is_restarting = 0, None, True
        if was_running:
            self.reporter.machine.reboot()
        elif self.chip.setup.platform.start_held:
            self.reporter.machine.restart_cpu()
        self.reporter.machine.run(0)
        self.reporter.resume()
        self._is_restarting = False

    def _make_vrings(self, is_reversed: bool) -> None:
        layout, has_events = self.layout, VdevFeature.EVENT_IDX in self.features
        rx, tx = self.vrings = tuple(Vring(self.chip, n, layout, has_events) for n in (0, 1))
        self.is_reversed = is_reversed
        for vring in self.vrings if is_reversed else ():
            vring.free.rotate(1)
        self.chip.write(layout.pool.start, bytes(layout.pool.stop - layout.pool.start))
        while rx.free:
            self.offer(rx)
        rx.expose()
        tx.ask_interrupts(False)
        self.monitor.watch(rx, tx)

    def _await_announcements(self, rule: str) -> None:
        endpoints, cycles = self.endpoints, self.layout.boot_cycles
        names = {name for name, each in self.layout.services.items() if each.address is None}
        names |= self._first_names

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
        status = self.corruption and self.layout.remoteproc.status(self.layout.vdev)
        return self.is_unsound or bool((status or 0) & NEEDS_RESET)

    def _await(self, is_done: Callable[[], bool], rule: str, expected: str) -> bool:
        cycles = self.layout.result_cycles
        if not self.await_progress(lambda: is_done() or self._is_excused(), cycles):
            self.stall(rule, expected, cycles)
        # One that is excused gets time to do harm. A loop takes long to show.
        is_looped = any(each.is_looped for each in self.vrings)
        return self.await_progress(is_done, cycles if is_looped else 5 * QUIET_CYCLES)

    def _await_buffer(self, tx: Vring) -> bool:
        """A sender that has to sleep turns the interrupts of tx on until it wakes."""
        was_wanted = tx.wants_interrupts
        self.expose(tx)
        self.ask_interrupts(tx, True)
        has_buffer = self._await(lambda: bool(tx.free), "BUFFER-001", "a message's buffer")
        self.ask_interrupts(tx, was_wanted)
        return has_buffer

    def _recycle(self, vring: Vring, most: int) -> bool:
        try:
            buffers = vring.collect()
        except Breach as breach:
            self.reporter.fail(breach)
        for buffer in buffers[:most]:
            vring.add(buffer)
        self.expose(vring)
        return bool(buffers)

    def _on_fault(self, event: FaultInjected) -> None:
        self._has_fault |= event.source != self.mailbox.name  # Any host may kick for nothing.

    def _on_reset(self, event: CpuRestart) -> None:
        if not self._is_restarting:
            if not self._has_fault:
                raise Breach("RUN-002", "no reset", f"one at cycle {event.cycle:,}")
            self.reporter.pause("a fault reset the remote under its host")
            self.endpoints.drop_replies()
            self.is_unsound = True
