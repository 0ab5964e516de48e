"""One layer of a real model, while the clock changes and the firmware's timestamps wrap."""

import numpy as np
import pytest

from ringcheck.convert.artifact.conversion import ProfileChoice
from ringcheck.convert.artifact.loading import load_network
from ringcheck.debug.timeline.perfetto_file import PerfettoFile
from ringcheck.debug.timeline.recorder import TimelineRecorder
from ringcheck.machine.image import load_image
from ringcheck.machine.platform import load_platform
from ringcheck.targets.npu.driver.notes import TraceRead
from ringcheck.targets.npu.driver.trace_events import TraceDecoder
from ringcheck.targets.npu.emulated_device import EmulatedDevice
from ringcheck.targets.npu.runtime.session import Session
from ringcheck.targets.npu.target import Npu
from ringcheck_firmware.reference import IMAGE_PATH
from ringcheck_models.events import ClockChanged, JobEnded, JobStarted
from ringcheck_protocol.registers import TIMER_BASE, TimerRegisters
from ringcheck_protocol.trace import TraceKind
from support.npu import npu_bench
from support.traces import MODELS, ParsedTrace, traced

MODEL = MODELS / "pretrainedResnet_quant.tflite"
LAYER = 0
FAST_MHZ, SLOW_MHZ = 800, 250
FAST_NS = 1000 / FAST_MHZ
RECORD_DELAY_CYCLES = 300
"""From START to the firmware's record of it."""

pytestmark = pytest.mark.skipif(not MODEL.exists(), reason="../shared/models is absent")


def golden(name):
    return np.load(MODEL.with_suffix(".golden.npz"))[name][0]


class Inferred:
    """The timer wraps at one cycle of the run, and the clock slows at another."""

    def __init__(self, wrap_cycle, change_cycle):
        platform, chunks = load_platform("npu"), []
        bench = npu_bench(load_image(IMAGE_PATH), platform, check_results=False)
        machine, file = bench.machine, PerfettoFile(chunks.append)
        recorder = TimelineRecorder([file])
        recorder.attach(machine, Npu)
        self.events, reads = [], []
        for kind in (JobStarted, JobEnded, ClockChanged):
            machine.subscribe(kind, self.events.append)
        machine.subscribe(TraceRead, reads.append)
        machine.write_register(TIMER_BASE + TimerRegisters.NOW, -wrap_cycle)
        machine.after(change_cycle, lambda: machine.inject("clock", "set_mhz", SLOW_MHZ))
        network = load_network(MODEL, ProfileChoice.on_platform(None, platform), False)
        with EmulatedDevice(bench) as device, Session(device, network) as session:
            self.inference = session.run(golden("input0"))
        recorder.close()
        file.flush()
        self.trace = ParsedTrace(b"".join(chunks))
        self.records = list(TraceDecoder().decode(b"".join(read.data for read in reads)))


def test_a_layer_is_followed_by_its_id_across_a_clock_change_and_a_timestamp_wrap():
    calm = Inferred(1 << 31, 1 << 31).trace
    (window,) = (each for each in calm.on("Queue 0/layers") if each.details["layer"] == LAYER)
    first, last = (at * FAST_MHZ // 1000 for at in (window.start, window.end))
    wrap_cycle, change_cycle = first + (last - first) // 4, first + (last - first) // 2

    def nanoseconds(cycle):
        slow_cycles = max(cycle - change_cycle, 0)
        return (cycle - slow_cycles) * 1000 / FAST_MHZ + slow_cycles * 1000 / SLOW_MHZ

    run = Inferred(wrap_cycle, change_cycle)
    assert np.array_equal(run.inference.outputs[0], golden("output0"))
    (correlation_id,) = run.inference.calls
    own = [s for s in run.trace.slices if s.details.get("correlation_id") == correlation_id]
    flow = [each for each in own if each.flows and each.details.get("layer", LAYER) == LAYER]
    assert len({tuple(each.flows) for each in flow}) == 1
    submit, call, descriptor, *middle, completion = flow
    assert [(each.track, each.name) for each in (submit, call, descriptor, completion)] == [
        ("Host/submissions", "submit CALL"),
        ("Host/calls on queue 0", f"infer {MODEL.name}"),
        ("Queue 0/descriptors", "CALL"),
        ("Queue 0/completions", "OK"),
    ]
    (layer,) = (each for each in middle if each.kind == "layer")
    jobs = [each for each in middle if each is not layer]
    assert layer.name == "0 CONV_2D"
    assert {job.kind for job in jobs} == {"transfer", "compute"}
    assert call.start < descriptor.start < layer.start < layer.end < descriptor.end < call.end
    assert (layer.start, layer.end) == (jobs[0].start, max(job.end for job in jobs))
    assert layer.start < nanoseconds(wrap_cycle) < nanoseconds(change_cycle) < layer.end

    # The hardware's slices are where arithmetic on the cycles puts them.
    starts = [e for e in run.events if isinstance(e, JobStarted) and e.job.context_id]
    for job, start in zip(jobs, starts, strict=False):
        later = run.events[run.events.index(start) :]
        end = next(e for e in later if isinstance(e, JobEnded) and e.source == start.source)
        assert job.track == f"Engines/{start.source}"
        assert job.start == pytest.approx(nanoseconds(start.cycle), abs=1)
        assert job.end == pytest.approx(nanoseconds(end.cycle), abs=1)

    # So are the firmware's records, whose own timestamps went back to zero within the layer.
    stamps = [r.timestamp for r in run.records if r.kind == TraceKind.JOB_STARTED]
    assert stamps[0] > 1 << 31 > stamps[len(jobs) - 1]
    marks = [each for each in own if each.name.startswith("start ")]
    sync = [each for each in run.records if each.kind == TraceKind.CLOCK_SYNC][-1]
    sync_cycle = wrap_cycle + sync.timestamp
    assert change_cycle < sync_cycle < starts[len(jobs)].cycle
    for mark, start in zip(marks, starts, strict=True):
        assert mark.name == f"start {start.source}"
        # Until the sync, the specification has a reader go on at the old frequency.
        earliest = nanoseconds(start.cycle) if start.cycle > sync_cycle else start.cycle * FAST_NS
        assert earliest - 1 <= mark.start <= nanoseconds(start.cycle + RECORD_DELAY_CYCLES)
    change_ns = pytest.approx(nanoseconds(change_cycle), abs=1)
    assert run.trace.counters["SoC/clock"] == [(0, FAST_MHZ), (change_ns, SLOW_MHZ)]


def test_the_layers_last_as_long_as_infer_says_and_their_parts_add_up():
    np.save("input.npy", golden("input0"))
    result, trace = traced("infer", MODEL, "--input", "input.npy")
    layers = trace.on("Queue 0/layers")
    rows = [row for row in result["layers"] if row["commands"]]
    assert [each.name for each in layers] == [f"{row['index']} {row['name']}" for row in rows]
    for layer, row in zip(layers[1:], rows[1:], strict=True):
        assert layer.end - layer.start == pytest.approx(row["cycles"] * 1000 / FAST_MHZ, abs=1)
    for layer in layers:
        parts = (value for key, value in layer.details.items() if key.endswith("_ns"))
        assert sum(parts) == layer.end - layer.start
