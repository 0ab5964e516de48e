"""VISION-004 and AUDIO-004: each unit is scheduled, watched and recovered like any engine."""

from ringcheck.conformance.case import case
from ringcheck.targets.npu.engine_kinds import AUDIO, VISION, EngineKind
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.objects import Write
from ringcheck.targets.npu.stimuli.fault_helpers import (
    FOREVER_CYCLES,
    SHORT_DEADLINE_CYCLES,
    cancel,
    expect_end,
    start,
)
from ringcheck.targets.npu.stimuli.lanes import Lane, ends_with, make_lanes
from ringcheck.targets.npu.stimuli.probe import NpuProbe, command
from ringcheck.targets.npu.stimuli.soc import set_coherent
from ringcheck.targets.npu.stimuli.units import OPERAND_BYTES, small_unit_command
from ringcheck_protocol.commands import Opcode
from ringcheck_protocol.constants import RESPONSE_CYCLES, Feature, Status
from ringcheck_protocol.mailbox import RequestCode

_SOURCE_BYTES = 2 * OPERAND_BYTES


def _work(lane: Lane, kind: EngineKind) -> CommandSpec:
    return small_unit_command(kind, lane.probe.buffer(lane.context, _SOURCE_BYTES), lane.buffer)


def _check_faults(probe: NpuProbe, kind: EngineKind) -> None:
    lane, other = make_lanes(probe, 2)
    spec = _work(lane, kind)
    for fault, status in (("error", Status.ENGINE_ERROR), ("hang", Status.ENGINE_TIMEOUT)):
        job = start(lane, kind.name, fault, deadline_cycles=SHORT_DEADLINE_CYCLES, spec=spec)
        expect_end(job, status, SHORT_DEADLINE_CYCLES)
        other.expect(spec, Status.OK)
        lane.reset()
    silent = start(lane, kind.name, "drop_interrupt", spec=spec)
    ends_with(probe, silent.name, Status.OK)
    if probe.offers(Feature.CANCEL):
        job = start(lane, kind.name, "late", FOREVER_CYCLES, spec=spec)
        other.expect(cancel(probe, job.name), Status.OK)
        expect_end(job, Status.CANCELLED, 0)
        lane.expect(spec, Status.OK)


def _check_sharing(probe: NpuProbe, kind: EngineKind) -> None:
    lane, other = make_lanes(probe, 2)
    spec = _work(lane, kind)
    source = str(spec.fields["source"])
    job = start(lane, kind.name, "late", 8 * RESPONSE_CYCLES, spec=spec)
    reader = command(Opcode.COPY, source=source, destination="tensor", row_bytes=1)
    other.expect(reader, Status.OK)
    what = f"UNMAP_BUFFER of a buffer that the {kind.title} still reads"
    probe.request(RequestCode.UNMAP_BUFFER, Status.BUSY, what, handle=source)
    second = other.submit(small_unit_command(kind, source, "tensor"))
    probe.run(2 * RESPONSE_CYCLES)
    reason = probe.queue_status(other.queue).wait_reason
    probe.equal(f"the wait_reason of queue {other.index}", reason, kind.wait_reason)
    probe.equal(f"busy_{kind.field}", getattr(probe.status(), f"busy_{kind.field}"), 1)
    for name in (job.name, second):
        ends_with(probe, name, Status.OK)
    probe.request(RequestCode.UNMAP_BUFFER, Status.OK, handle=source)


def _check_cache(probe: NpuProbe, kind: EngineKind) -> None:
    set_coherent(probe, False)
    lane = make_lanes(probe, 1)[0]
    spec = _work(lane, kind)
    lane.expect(spec, Status.OK)
    probe.play(Write(str(spec.fields["source"]), bytes(_SOURCE_BYTES)))
    lane.expect(spec, Status.OK)
    what = "the result, from a source that the host has set to zeros"
    probe.equal(what, lane.region()[:OPERAND_BYTES], bytes(OPERAND_BYTES))


@case("VISION-004")
def faults_of_the_vision_unit(probe: NpuProbe) -> None:
    """Let a PICTURE fail, hang, lose its interrupt and be cancelled, and run another after each."""
    _check_faults(probe, VISION)


@case("AUDIO-004")
def faults_of_the_audio_unit(probe: NpuProbe) -> None:
    """Let a RESAMPLE fail, hang, lose its interrupt and be cancelled, and run another after it."""
    _check_faults(probe, AUDIO)


@case("VISION-004")
def shared_picture(probe: NpuProbe) -> None:
    """During a slow PICTURE, copy its source on another queue, unmap it, and ask for the unit."""
    _check_sharing(probe, VISION)


@case("AUDIO-004")
def shared_sound(probe: NpuProbe) -> None:
    """During a slow RESAMPLE, copy its source on another queue, unmap it, and ask for the unit."""
    _check_sharing(probe, AUDIO)


@case("VISION-004", features=Feature.NON_COHERENT)
def changed_picture(probe: NpuProbe) -> None:
    """With coherence off, change the source between two PICTURE commands."""
    _check_cache(probe, VISION)


@case("AUDIO-004", features=Feature.NON_COHERENT)
def changed_sound(probe: NpuProbe) -> None:
    """With coherence off, change the source between two RESAMPLE commands."""
    _check_cache(probe, AUDIO)
