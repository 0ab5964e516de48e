"""Where cases run: on the emulator, or behind a user's transport."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from ringcheck.host.raw import request_cold_reset
from ringcheck.host.transport import Transport
from ringcheck.machine.image import Image
from ringcheck.machine.machine import Machine, Snapshot
from ringcheck.machine.platform import Platform
from ringcheck.verify.bench import Bench
from ringcheck.verify.ring_target import RingSession, bench_session
from ringcheck_protocol.image import MAX_IMAGE_BYTES


class Rig(Protocol):
    has_monitors: bool

    def session(self, monitors: bool) -> RingSession:
        """On a chip that has just been powered up, or reset cold."""

    def check(self) -> None:
        """Make the latest session's checks that are left until its end."""


class EmulatorRig:
    has_monitors = True

    def __init__(
        self, image: Image, platform: Platform, observe: Callable[[Machine], None] | None = None
    ) -> None:
        self._observe = observe
        self._image, self._platform = image, platform
        self._benches: dict[bool, tuple[Bench, Snapshot]] = {}

    def session(self, monitors: bool) -> RingSession:
        if monitors not in self._benches:
            bench = Bench(self._image, self._platform, monitors=monitors)
            if self._observe is not None:
                self._observe(bench.machine)
            self._benches[monitors] = bench, bench.machine.snapshot(bench)
        bench, powered_up = self._benches[monitors]
        bench.machine.restore(powered_up)
        self._latest = bench
        return bench_session(bench)

    def check(self) -> None:
        self._latest.close()


class TransportRig:
    has_monitors = False

    def __init__(self, image: Image, transport: Transport) -> None:
        self._image_bytes, self._image_name = image.flatten(0, MAX_IMAGE_BYTES), image.name
        self._transport = transport

    def session(self, monitors: bool) -> RingSession:
        request_cold_reset(self._transport)
        return RingSession(self._transport, self._image_bytes, self._image_name)

    def check(self) -> None:
        pass
