"""CACHE: a command reads what has reached DDR, though the channels' cache holds older bytes."""

from ringcheck.conformance.case import case
from ringcheck.targets.npu.driver.device import ALL_FEATURES
from ringcheck.targets.npu.steps.device import Boot
from ringcheck.targets.npu.steps.objects import Write
from ringcheck.targets.npu.stimuli.fault_helpers import (
    FOREVER_CYCLES,
    begin_wait,
    start,
    token_signal,
    token_wait,
)
from ringcheck.targets.npu.stimuli.lanes import Lane, ends_with, make_lanes
from ringcheck.targets.npu.stimuli.probe import NpuProbe, command
from ringcheck.targets.npu.stimuli.soc import set_coherent
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import RESPONSE_CYCLES, Feature, Status
from ringcheck_protocol.control import WaitReason

_LENGTH_BYTES = 256


class _Source:
    """A buffer that the host changes behind the channels' cache."""

    def __init__(self, lane: Lane) -> None:
        self._probe = probe = lane.probe
        self._source = probe.buffer(lane.context, _LENGTH_BYTES)
        self._destination = probe.buffer(lane.context, _LENGTH_BYTES)
        self.copy = command(
            Opcode.COPY, source=self._source, destination=self._destination, row_bytes=_LENGTH_BYTES
        )

    def make_stale(self, lane: Lane) -> None:
        """Have a job read it, and then change every byte."""
        with self._probe.preparing():
            lane.expect(self.copy, Status.OK)
        changed = bytes((byte + 1) & 0xFF for byte in self._probe.read(self._source))
        self._probe.play(Write(self._source, changed))

    def expect_fresh(self, name: str, what: str) -> None:
        probe = self._probe
        ends_with(probe, name, Status.OK)
        probe.equal(what, probe.read(self._destination), probe.read(self._source))


def _copy_again(probe: NpuProbe) -> None:
    lanes = make_lanes(probe, 2)
    source = _Source(lanes[0])
    for lane in lanes:
        source.make_stale(lanes[0])
        source.expect_fresh(lane.submit(source.copy), "a COPY of bytes that the host has changed")
    if probe.offers(Feature.COMMAND_BUFFERS):
        call = lanes[0].call(source.copy)
        source.make_stale(lanes[0])
        source.expect_fresh(lanes[0].submit(call), "a COPY in a call")
    source.make_stale(lanes[0])
    probe.reset()
    source.expect_fresh(lanes[0].submit(source.copy), "a COPY after a warm reset")


@case("CACHE-001")
def changed_source_on_a_coherent_chip(probe: NpuProbe) -> None:
    """While coherent, copy a buffer, change it, and copy it again."""
    set_coherent(probe, True)
    _copy_again(probe)


@case("CACHE-001")
def changed_source(probe: NpuProbe) -> None:
    """Not coherent and without the grant, copy a buffer, change it, and copy it again."""
    probe.play(Boot(ALL_FEATURES & ~Feature.NON_COHERENT))
    set_coherent(probe, False)
    _copy_again(probe)


@case("CACHE-001")
def changed_behind_a_running_job(probe: NpuProbe) -> None:
    """Not coherent, change a buffer that was read, and submit its copy behind a running job."""
    set_coherent(probe, False)
    lane, other = make_lanes(probe, 2)
    source = _Source(lane)
    if probe.capabilities.dma_channels > 1:
        start(lane, "dma", "late", 100_000)
        source.make_stale(other)
    else:
        source.make_stale(other)
        start(lane, "dma", "late", 100_000)
    source.expect_fresh(lane.submit(source.copy), "a COPY that was submitted to a busy queue")


@case("CACHE-001", features=Feature.TOKENS)
def changed_before_a_signal(probe: NpuProbe) -> None:
    """Not coherent, submit a wait and a copy, then change its source and signal. Also in a call."""
    set_coherent(probe, False)
    waiter, other = make_lanes(probe, 2)
    source, token = _Source(waiter), probe.token(waiter.context)
    wait = begin_wait(waiter, token, FOREVER_CYCLES, behind=[source.copy])
    source.make_stale(other)
    other.submit(token_signal(token))
    source.expect_fresh(wait.behind[0], "a COPY behind a wait")
    if probe.offers(Feature.COMMAND_BUFFERS):
        token = probe.token(waiter.context)
        call = waiter.call(token_wait(token), source.copy)
        name = waiter.submit(call, deadline_cycles=FOREVER_CYCLES)
        probe.run_until(
            lambda: probe.queue_status(waiter.queue).wait_reason == WaitReason.TOKEN,
            2 * RESPONSE_CYCLES,
        )
        source.make_stale(other)
        other.submit(token_signal(token))
        source.expect_fresh(name, "a COPY behind a wait in its call")
