"""The default session, which sends one message at a time and waits for its result."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ringcheck.checks.reporter import Breach
from ringcheck.machine.events import HostWrite
from ringcheck.scenario import Inconclusive, StepFailed
from ringcheck.target.polling import MessageSent, PollingSession
from ringcheck.target.rewrites import NO_LOADS, PendingRewrite, changed_span

if TYPE_CHECKING:
    from ringcheck.target.interface import Target

PROGRESS_ATTEMPTS = 4


class MessageSession(PollingSession):
    """It also uses the target's `send` and `receive`."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        kind, fields = next(iter(self._declaration.valid_messages.items()))
        self._probe = self.messages[kind].encode(fields)
        self._awaited: tuple[str, bytes] | None = None
        self._rewritten: tuple[PendingRewrite, bytes] | None = None
        self._writes: list[HostWrite] | None = None
        self._has_result = False
        self._last_label = ""
        if self.machine is not None:
            self.machine.subscribe(HostWrite, self._on_write)

    def exchange(self, label: str, message: bytes, rewritten: bytes | None = None) -> bool:
        """Send a message and wait. Returns whether it had a result, and not a reset."""
        if rewritten is not None and self.machine is None:
            raise Inconclusive(NO_LOADS)
        self.boot()
        self.command_count += 1
        self._note_state((self._last_label, label))
        self._awaited, self._last_label, self._has_result = (label, message), label, False
        writes = self._writes = []
        self._ask("send", message)
        self._writes = None
        if self._monitors:
            self._monitors.configure()
        cycles = self._result_cycles = self._setting("result_cycles")
        if self._awaited is not None:  # Or else sending it has reset the chip.
            self._expect("ONE-RESULT", f"the result of a {label} message", cycles)
            if rewritten is not None:
                self._plan_rewrite(label, message, rewritten, writes)
        self._emit(MessageSent(self._transport.now, "host"))
        self._wait_until(lambda: self._awaited is None)
        if self._rewrites:
            self._rewrites.stop()
        self._rewritten = None
        return self._has_result

    def check_progress(self) -> None:
        self._stop_faults()
        self._forget_faults()
        if not any(self.exchange("fresh", self._probe) for _ in range(PROGRESS_ATTEMPTS)):
            raise StepFailed(
                "fresh work did not complete", "a result", "reset after reset", "result"
            )

    def _on_write(self, event: HostWrite) -> None:
        if self._writes is not None:
            self._writes.append(event)

    def _plan_rewrite(self, label: str, old: bytes, new: bytes, writes: list[HostWrite]) -> None:
        """Only in memory, since a second write to a register may be a second message."""
        span = changed_span(old, new)
        for write in writes if span else ():
            if (offset := self.chip.read(write.address, write.length_bytes).find(old)) >= 0:
                address, part = write.address + offset + span.start, slice(span.start, span.stop)
                what = f"byte {span.start} of a {label} message"
                pending = PendingRewrite(what, address, new[part], replaced=old[part])
                self._rewrite(pending)
                self._rewritten = pending, new
                return
        self._note_off("a rewrite: send did not put the message in memory, or its length changes")

    def _collect(self) -> None:
        if not (self._rewritten and self._awaited and self._rewritten[0].is_made):
            self._receive()
            return
        # The target's methods must not take a rewrite for the firmware's doing.
        (pending, new), old = self._rewritten, self._awaited[1]
        span = changed_span(old, new)
        is_there = self.chip.read(pending.address, len(span)) == pending.data
        if is_there:
            self.chip.write(pending.address, old[span.start : span.stop])
        self._receive()
        if is_there and self._awaited is not None:
            self.chip.write(pending.address, pending.data)

    def _receive(self) -> None:
        if (result := self._ask("receive")) is None:
            return
        if self._awaited is None:
            expected = "one result for each request"
            observed = "a result for a message, which is not waiting for one"
            self._fail(Breach("ONE-RESULT", expected, observed, field="unasked result"))
        (label, message), self._awaited = self._awaited, None
        self._has_result, self._deadline = True, None
        shown = " ".join(str(self._declaration.call(repr, result)).split())
        self.tell(f"A {label} message of {len(message):,} bytes had the result {shown:.200}.")
        versions = [message]
        if self._rewritten and self._rewritten[0].is_made:
            versions.append(self._rewritten[1])
        kind = next(iter(self.messages)) if message == self._probe else label
        self._check_result(kind, versions, result)

    def _begin_epoch(self) -> None:
        super()._begin_epoch()
        if self._awaited is not None:
            self.tell(f"A reset dropped the {self._awaited[0]} message.")
        self._awaited = None

    def _awaited_label(self) -> str | None:
        return self._awaited[0] if self._awaited else None
