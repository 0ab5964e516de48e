"""The conformance cases. They know nothing of the remote's services but what it announces."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from random import Random

from ringcheck import Probe, ViolationError
from ringcheck.checks.reporter import Breach
from ringcheck.conformance.case import Case
from ringcheck.targets.rpmsg.endpoints import Endpoint
from ringcheck.targets.rpmsg.generator import RpmsgGenerator, announcement
from ringcheck.targets.rpmsg.requirements import HOSTILE, REQUIREMENTS, VdevFeature
from ringcheck.targets.rpmsg.session import RpmsgSession
from ringcheck.targets.rpmsg.steps import (
    CORRUPTIONS,
    QUIET_CYCLES,
    REWRITABLE,
    TX_ONLY,
    AgeRings,
    AwaitRead,
    AwaitRemote,
    CorruptNext,
    HoldBuffers,
    KickRemote,
    ProbeRemote,
    RestartRemote,
    SendPayload,
    SetInterrupts,
    StartRemote,
)
from ringcheck.targets.rpmsg.vring import HEADER

CASES: list[Case] = []

_PAYLOAD = bytes(4)
_NO_ENDPOINT = 0x7FFF
_STALLS = ("START-005", "BUFFER-001", "MESSAGE-003")


class RpmsgProbe(Probe):
    session: RpmsgSession
    blamed: Collection[str] = ()
    """Plain work has passed, so a failure of these is now due to what the case is about."""

    @property
    def ring_size(self) -> int:
        return max(len(each.slots) for each in self.session.vrings)

    def exchange(self, to: str | int | None, count: int = 1, data: bytes = _PAYLOAD) -> None:
        self.play(SendPayload(to, data, count=count))
        self.play(AwaitRemote())

    def endpoint(self) -> Endpoint:
        """One that has taken a message, and that replied if any does."""
        with self.preparing():
            for each in self.session.endpoints.named:
                self.exchange(each.name)
                self.run(QUIET_CYCLES * (not each.message_count))
                if each.message_count:
                    return each
            return self.session.endpoints.find(None)

    def replier(self) -> Endpoint:
        if not (endpoint := self.endpoint()).message_count:
            self.skip("no endpoint replies to four zero bytes")
        return endpoint

    def in_each_mode(self, play: Callable[[], object]) -> None:
        """With EVENT_IDX if the remote offers it, and without."""
        play()
        if VdevFeature.EVENT_IDX in self.session.features:
            self.without_events()
            play()

    def without_events(self) -> None:
        if VdevFeature.EVENT_IDX in self.session.features:
            with self.preparing():
                self.play(RestartRemote(event_index=False))


def _case(*rules: str) -> Callable[[Callable[[RpmsgProbe, str], None]], None]:
    def add(play: Callable[[RpmsgProbe, str], None]) -> None:
        stimulus = " ".join(str(play.__doc__).split())
        for rule in rules:
            # If another rule is broken first, the case runs again with only its own enforced.
            own, needs_all = partial(_play, play, rule), rule in HOSTILE
            CASES.append(Case(rule, play.__name__, stimulus, None, needs_all, own))

    return add


def _play(play: Callable[[RpmsgProbe, str], None], rule: str, probe: RpmsgProbe) -> None:
    if rule in probe.session.layout.waived:
        probe.skip("the platform file waives it")
    probe.session.monitor.focus = rule
    probe.play(StartRemote())
    try:
        play(probe, rule)
    except ViolationError as error:
        if (failure := error.violation).requirement not in probe.blamed:
            raise
        probe.session.reporter.violation, probe.session.monitor.is_ready = None, False
        probe.fail(failure.expected, failure.observed)
    if lapse := probe.session.monitor.lapses.get(rule):
        probe.session.reporter.fail(Breach(rule, *lapse))


def _numbered(area: str, *numbers: int) -> list[str]:
    return [f"{area}-{number:03}" for number in numbers]


_ON_MESSAGES = (
    "USED-005",
    "USED-006",
    "MESSAGE-001",
    "MESSAGE-002",
    *_numbered("NAME", 1, 2, 3, 4),
)
_ON_NOTIFICATIONS = ("NOTIFY-005",)


@_case(
    *_numbered("RUN", 1, 2),
    *_numbered("USED", 1, 2, 3, 4, 7, 8, 9, 10),
    *_numbered("MEMORY", 1, 2, 3, 4, 5, 6, 7),
    *("BUFFER-001", "NOTIFY-006", *_ON_MESSAGES, *_ON_NOTIFICATIONS),
)
def ordinary_work(probe: RpmsgProbe, rule: str) -> None:
    """Send each endpoint payloads from the shortest to the longest, and then a batch."""
    session = probe.session

    def play() -> None:
        for to in session.endpoints.destinations() or [0]:
            for length in (0, 1, 4, 17, session.layout.buffer_bytes - HEADER.size):
                probe.exchange(to, data=bytes(length))
            probe.play(SendPayload(to, _PAYLOAD, count=min(probe.ring_size, 16) + 1, batch=True))
            probe.play(AwaitRemote())
        if rule in ("USED-001", "USED-002"):  # An error may have a path of its own.
            probe.play(SendPayload(_NO_ENDPOINT, _PAYLOAD))
        probe.run(QUIET_CYCLES)

    probe.in_each_mode(play)
    if rule in _ON_MESSAGES and not session.vring("rx").published:
        probe.skip("the remote sent no message")
    if rule in _ON_NOTIFICATIONS and not session.notification_count:
        probe.skip("the remote sent no notification")


@_case("START-001")
def start(probe: RpmsgProbe, rule: str) -> None:
    """Start the remote, and wait for its announcements."""
    if VdevFeature.NAME_SERVICE not in probe.session.features:
        probe.skip("the remote has no name service")


@_case("START-002", "START-003")
def late_status(probe: RpmsgProbe, rule: str) -> None:
    """Fill the rings before the remote starts, and set DRIVER_OK long after."""
    probe.play(RestartRemote(0, probe.session.layout.start_cycles))


@_case("START-004")
def any_delay(probe: RpmsgProbe, rule: str) -> None:
    """Start the remote again and again, with the host ready at once, and ever later."""
    with probe.preparing():
        probe.play(RestartRemote())
        name = probe.endpoint().name
    probe.blamed = _STALLS
    for cycles in (0, 30, 300, 3_000, 30_000, 10 * probe.session.layout.start_cycles):
        probe.play(RestartRemote(cycles, 0))
        probe.exchange(name)


@_case("START-005")
def restart(probe: RpmsgProbe, rule: str) -> None:
    """Restart the remote when it is idle, and with messages in flight. Then send more."""
    name = probe.endpoint().name
    with probe.preparing():
        probe.exchange(name, 3)
    probe.blamed = REQUIREMENTS
    for count in (0, 3):
        for _ in range(count):
            probe.play(SendPayload(name, _PAYLOAD))
            probe.play(AwaitRead())
        probe.play(RestartRemote())
        probe.exchange(name, 3)


@_case("START-006")
def no_name_service(probe: RpmsgProbe, rule: str) -> None:
    """Start the remote with the name service declined."""
    if probe.session.layout.vdev.address is None:
        probe.skip("with no resource table, nothing is negotiated")
    probe.play(RestartRemote(name_service=False))
    probe.run(probe.session.layout.start_cycles)


@_case("BUFFER-002")
def no_endpoint(probe: RpmsgProbe, rule: str) -> None:
    """Send to addresses that have no endpoint, and announce a service of the host's."""
    taken = probe.endpoint().address
    probe.blamed = _STALLS
    for address in {0, _NO_ENDPOINT, 0xFFFF_FFFE} - {taken}:
        probe.exchange(address)
    probe.play(announcement(b"host", 0))
    probe.play(AwaitRemote())


@_case("BUFFER-003")
def full_ring(probe: RpmsgProbe, rule: str) -> None:
    """Fill the ring of messages, and kick once."""
    name = probe.endpoint().name
    probe.blamed = _STALLS
    probe.play(SendPayload(name, _PAYLOAD, count=len(probe.session.vring("tx").slots), batch=True))
    probe.play(AwaitRemote())


@_case("BUFFER-004")
def starved(probe: RpmsgProbe, rule: str) -> None:
    """Stop collecting until the remote has no buffer for a reply. Then collect, and send more."""
    endpoint, count = probe.replier(), probe.ring_size + 2
    probe.blamed = _STALLS
    probe.play(HoldBuffers(count * QUIET_CYCLES))
    probe.exchange(endpoint.name, count)
    before = endpoint.message_count
    probe.exchange(endpoint.name)
    has_reply = probe.run_until(
        lambda: endpoint.message_count > before, probe.session.layout.result_cycles
    )
    probe.check(has_reply, "a reply, as before the buffers ran out", "none")


@_case("BUFFER-005")
def wrap(probe: RpmsgProbe, rule: str) -> None:
    """Send until the indices are about to wrap, and go past that singly and in batches."""
    name = probe.endpoint().name
    with probe.preparing():
        probe.exchange(name, 2 * probe.ring_size)
    probe.blamed = _STALLS
    probe.play(AgeRings(name))
    for _ in range(3):
        probe.exchange(name)
        probe.play(SendPayload(name, _PAYLOAD, count=2 * probe.ring_size - 1, batch=True))
    probe.play(AwaitRemote())


@_case("BUFFER-006")
def any_order(probe: RpmsgProbe, rule: str) -> None:
    """Offer descriptors in another order than that of the table, and buffers in a third."""
    name = probe.endpoint().name
    probe.blamed = _STALLS
    probe.play(RestartRemote(reverse=True))
    for _ in range(min(probe.ring_size, 16) + 1):
        probe.exchange(name)


@_case("BUFFER-007")
def no_leak(probe: RpmsgProbe, rule: str) -> None:
    """Send each endpoint a ring of payloads that it may refuse, each before one that it takes."""
    name = probe.replier().name
    for to in probe.session.endpoints.destinations():
        for number in range(probe.ring_size):
            probe.play(SendPayload(to, b"\xff" * (0, 1, 8, 32)[number % 4]))
            probe.exchange(name)


@_case("NOTIFY-001", "NOTIFY-002", "NOTIFY-004")
def notified(probe: RpmsgProbe, rule: str) -> None:
    """Wait for notifications: with them on throughout, and turned on just after each read."""
    ring = "tx" if rule == "NOTIFY-002" else "rx"
    if rule != "NOTIFY-004":
        probe.without_events()
    name = (probe.replier() if ring == "rx" else probe.endpoint()).name
    probe.play(SetInterrupts(ring, True))
    for reads in range(8):
        if reads:
            probe.play(SetInterrupts(ring, False))
        probe.play(SendPayload(name, _PAYLOAD))
        if reads:
            probe.play(AwaitRead(ring, reads))
            probe.play(SetInterrupts(ring, True))
        probe.run(QUIET_CYCLES)
        probe.play(AwaitRemote())


@_case("NOTIFY-003")
def suppressed(probe: RpmsgProbe, rule: str) -> None:
    """Suppress the notifications of both rings, and send messages."""

    def play() -> None:
        name = probe.replier().name
        probe.play(SetInterrupts("rx", False))
        probe.run(QUIET_CYCLES)
        before = probe.session.notification_count
        for _ in range(3):  # One at a time, since a sender with a full ring asks to be notified.
            probe.exchange(name)
        probe.run(QUIET_CYCLES)
        probe.equal("notifications", probe.session.notification_count - before, 0)

    probe.in_each_mode(play)


@_case("NOTIFY-007")
def spurious(probe: RpmsgProbe, rule: str) -> None:
    """Kick each ring when it has nothing new, and then send a message."""
    name = probe.endpoint().name
    probe.blamed = _STALLS
    for ring in ("tx", "rx", "tx"):
        probe.play(KickRemote(ring))
        probe.run(QUIET_CYCLES)
        probe.exchange(name)


@_case("NOTIFY-008")
def lost_kick(probe: RpmsgProbe, rule: str) -> None:
    """Send a second message just after each read of the available ring that the first brings on."""
    name = probe.endpoint().name
    probe.blamed = _STALLS

    def play() -> None:
        for reads in range(1, 9):
            probe.run(QUIET_CYCLES)
            probe.play(SendPayload(name, _PAYLOAD))
            probe.play(AwaitRead("tx", reads))
            probe.exchange(name)

    probe.in_each_mode(play)


@_case("MESSAGE-003", "MESSAGE-004")
def replies(probe: RpmsgProbe, rule: str) -> None:
    """Send payloads of many lengths to each endpoint that is said to reply."""
    kinds = ("echo",) if rule == "MESSAGE-004" else ("echo", "one")
    room, random = probe.session.layout.buffer_bytes - HEADER.size, Random(0)
    endpoints = probe.session.endpoints
    found = [to for to in endpoints.destinations() if endpoints.find(to).service.replies in kinds]
    if not found:
        probe.skip(f"no entry of host.endpoints has replies = {' or '.join(kinds)}")
    for to in found:
        for length in (*range(9), *range(9, room, 61), room - 1, room):
            probe.exchange(to, data=random.randbytes(length))
    probe.run(QUIET_CYCLES)


@_case(*CORRUPTIONS.values(), "HOSTILE-011")
def hostile(probe: RpmsgProbe, rule: str) -> None:
    """Corrupt one buffer in this way, with each bad value on each ring. Restart in between."""
    endpoint, after_read = probe.endpoint(), rule == "HOSTILE-011"
    generator = RpmsgGenerator(probe.session)
    # What fails with no corruption is not a hostile host's doing. The host polls a corrupt ring, so
    # here too it never has to wait for a notification of a free buffer.
    with probe.preparing():
        most = len(probe.session.vring("tx").slots) - probe.session.layout.held_buffers
        for _ in range(probe.ring_size // most + 1):
            probe.exchange(endpoint.name, most)
        if rule == "HOSTILE-009":
            probe.play(announcement(b"s", 0))
        probe.play(ProbeRemote())
        probe.play(RestartRemote())
    for field in REWRITABLE if after_read else [n for n, id_ in CORRUPTIONS.items() if id_ == rule]:
        step = announcement(b"s", 0) if field == "name" else SendPayload(endpoint.name, _PAYLOAD)
        for value in dict.fromkeys(generator.bad_values(field)):
            for ring in ("tx", "rx")[: 2 if field not in TX_ONLY and endpoint.message_count else 1]:
                probe.play(CorruptNext(field, value, ring, after_read))
                probe.play(step)
                if ring == "rx":
                    probe.play(SendPayload(endpoint.name, _PAYLOAD, count=probe.ring_size + 1))
                probe.play(ProbeRemote())
                probe.play(RestartRemote())
