"""The remote's endpoints as the host knows them, and the checks of what they send."""

import struct
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ringcheck.checks.reporter import Breach
from ringcheck.describe.resource_table import c_string
from ringcheck.scenario import Inconclusive
from ringcheck.targets.rpmsg.layout import HostLayout, ServiceKeys
from ringcheck.targets.rpmsg.monitor import RingMonitor

NAME_SERVICE, FIRST_HOST_ADDRESS = 53, 1024
ANNOUNCEMENT = struct.Struct("<32sII")
ReplyCheck = Callable[[Any, bytes], object]


class SentPayload(NamedTuple):
    """What a target's `check` gets, with the reply."""

    endpoint: str
    payload: bytes


@dataclass(eq=False)
class Endpoint:
    name: str
    address: int
    host_address: int
    service: ServiceKeys
    is_announced: bool = False
    is_paired: bool = True
    """False once a message may have met no service, so that its reply may or may not come."""
    message_count: int = 0
    awaited: deque[tuple[bytes, bytes | None]] = field(default_factory=deque)
    """Each message that is due a reply, and the reply that a scenario expects."""

    @property
    def is_there(self) -> bool:
        return self.is_announced or self.service.address is not None

    def __str__(self) -> str:
        state = "announced" if self.is_announced else "not announced"
        return f"endpoint {self.name} at {self.address}: {state}, {len(self.awaited)} replies due"


class Endpoints:
    def __init__(self, layout: HostLayout, monitor: RingMonitor, check: ReplyCheck) -> None:
        self.all: list[Endpoint] = []
        self.checks_replies, self.reply_count = True, 0
        self.is_unpaired = "MESSAGE-003" in layout.waived
        self.lost_count = 0
        """Of a scenario's own expectations."""
        self._services, self._monitor, self._check = layout.services, monitor, check
        for name, service in layout.services.items():
            if service.address is not None:
                self._add(name, service.address)

    @property
    def announced(self) -> set[str]:
        return {each.name for each in self.all if each.is_announced}

    @property
    def named(self) -> list[Endpoint]:
        """Those that are there come first, and of those the ones that are known to reply."""
        found, kinds = [each for each in self.all if each.name], ("echo", "one", "any")
        return sorted(found, key=lambda e: (not e.is_there, kinds.index(e.service.replies)))

    def destinations(self) -> list[str | int]:
        """Several services may share a name, which then reaches only the first."""
        found = (e for e in self.named if e.is_there or self.find(e.name) is e)
        return [each.name if self.find(each.name) is each else each.address for each in found]

    def find(self, to: str | int | None) -> Endpoint:
        """An address need not have one. A name stays known after its service has gone."""
        if isinstance(to, int):
            same = [each for each in reversed(self.all) if each.address == to]
            return max(same, key=lambda each: each.is_there) if same else self._add("", to)
        if found := next((each for each in self.named if to in (None, each.name)), None):
            return found
        known = ", ".join(each.name for each in self.named) or "none; see host.endpoints"
        raise Inconclusive(f"the remote has no endpoint {to or 'to send to'}: it has {known}")

    def drop_replies(self, is_restart: bool = False) -> None:
        """After a message that may have been dropped, no reply can be paired with its own."""
        self.checks_replies = is_restart
        for each in self.all:
            each.is_announced &= not is_restart
            self._forget_replies(each)
            each.is_paired |= is_restart

    def note_sent(self, endpoint: Endpoint, payload: bytes, expected: bytes | None) -> None:
        endpoint.is_paired &= endpoint.is_there
        is_due = endpoint.service.replies != "any" and endpoint.is_paired and not self.is_unpaired
        self.lost_count += expected is not None and not self.checks_replies
        if self.checks_replies and (is_due or expected is not None):
            endpoint.awaited.append((payload, expected))

    def receive(self, destination: int, payload: bytes) -> str:
        """Returns whom it is from."""
        if destination == NAME_SERVICE:
            return self._announce(payload)
        if not 0 <= destination - FIRST_HOST_ADDRESS < len(self.all):
            self._monitor.object("MESSAGE-002", "a known address", f"{destination:#x}")
            return "an unknown endpoint"
        endpoint = self.all[destination - FIRST_HOST_ADDRESS]
        endpoint.message_count += 1
        if endpoint.awaited:
            request, expected = endpoint.awaited.popleft()
            is_echo = endpoint.service.replies == "echo" and expected in (None, request)
            if is_echo and payload != request:
                self._monitor.object("MESSAGE-004", _shown(request), _shown(payload))
            if expected is not None and payload != expected:
                raise Breach("EXPECT", _shown(expected), _shown(payload))
            self.reply_count += 1
            self._check(SentPayload(endpoint.name, request), payload)
        elif self.checks_replies and endpoint.is_paired and endpoint.service.replies != "any":
            self._monitor.object("MESSAGE-003", "no reply", f"one from {endpoint.name}")
        return endpoint.name or f"{endpoint.address:#x}"

    def _forget_replies(self, endpoint: Endpoint) -> None:
        self.lost_count += any(expected is not None for _, expected in endpoint.awaited)
        endpoint.is_paired &= not endpoint.awaited
        endpoint.awaited.clear()

    def _add(self, name: str, address: int) -> Endpoint:
        service = self._services.get(name, ServiceKeys())
        self.all.append(Endpoint(name, address, FIRST_HOST_ADDRESS + len(self.all), service))
        return self.all[-1]

    def _announce(self, payload: bytes) -> str:
        object_ = self._monitor.object
        if len(payload) != ANNOUNCEMENT.size:
            object_("NAME-001", f"{ANNOUNCEMENT.size} bytes", f"{len(payload):,}")
            return "the name service"
        text, address, flags = ANNOUNCEMENT.unpack(payload)
        name, is_created = c_string(text[:-1]).strip().lower(), not flags & 1
        if not name or 0 not in text:
            object_("NAME-002", "a name and a zero", repr(text))
        if flags > 1:
            object_("NAME-003", "0 or 1", f"{flags:#x}")
        same = (each for each in self.all if (each.name, each.address) == (name, address))
        endpoint = next(same, None) or self._add(name, address)
        what = f"the name service, which {'creates' if is_created else 'destroys'} {name}"
        if endpoint.is_announced == is_created:
            object_("NAME-004", "a change", f"a message to {what} again")
        endpoint.is_announced = is_created
        if not is_created:
            self._forget_replies(endpoint)
        return what


def _shown(payload: bytes) -> str:
    return f"{len(payload)} bytes: {payload[:24].hex(' ')}"
