import contextlib
import gc
import random
import weakref
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from ringcheck import Target
from ringcheck.debug.timeline import perfetto_file
from ringcheck.debug.timeline.perfetto_file import PerfettoFile
from ringcheck.debug.timeline.recorder import TimelineRecorder
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform
from ringcheck.scenario.triggers import event_kinds
from ringcheck.targets.npu.driver.notes import TraceRead
from ringcheck.targets.npu.target import Npu
from ringcheck_models.block import Event
from ringcheck_protocol.trace import ClockSync, TraceKind, TraceRecord
from support.campaigns import FINDING, broken_image
from support.command_line import assert_refused, ringcheck
from support.firmware import needs_gcc
from support.hostile_firmware import BROKEN, hostile_image
from support.programs import small_platform
from support.small_models import Sample, split_network
from support.traces import (
    OBJECTS,
    ParsedTrace,
    fault,
    fills,
    load_tensor,
    scenario,
    step,
    traced,
)
from support.virt import assemble

BOTH = ("--trace", "run.pftrace", "--report", "run.html")


def test_the_sample_has_every_track_and_marks_its_faults_and_epochs():
    result, trace = traced("run")
    assert trace.tracks >= {
        "Host/requests",
        "Host/calls on queue 1",
        "Queue 0/layers",
        "Queue 1/descriptors",
        "Queue 1/waits for",
        "Queue 1/unfinished",
        "Controller/awake",
        "Pager/code_dma",
        "Engines/dma0",
        "Engines/core0",
        "TCM/share of context 1",
    }
    assert len(trace.on("Pager/page-ins")) == len(trace.on("TCM/code")) == result["page_ins"]
    statuses = ["OK", "OUT_OF_RANGE", "ENGINE_TIMEOUT", "STALE_EPOCH", "OK"]
    assert [call.details["outcome"] for call in trace.on("Host/calls")] == statuses
    assert [each.name for each in trace.slices if each.kind == "completion"] == statuses
    epochs = [each.name for each in trace.slices if each.kind == "epoch"]
    assert epochs == ["epoch 1", "warm reset", "epoch 2"]
    faults = [each for each in trace.slices if each.kind == "fault"]
    names = ["dma0 hangs", "dma0 is reset", "ENGINE_TIMEOUT: RESET_ENGINE"]
    assert [each.name for each in faults] == names
    hung = trace.on("Host/calls")[2]
    assert {each.details["correlation_id"] for each in faults} == {hung.details["correlation_id"]}
    (run,) = trace.on("Host/runs")
    assert (run.details["cycles"], run.end) == (result["cycles"], result["cycles"] * 1000 // 800)
    awake = trace.counters["Controller/awake"]
    ends = [at for at, _ in awake[1:]] + [run.end]
    awake_ns = sum(share / 100 * (end - at) for (at, share), end in zip(awake, ends, strict=True))
    assert awake_ns * 0.8 == pytest.approx(result["instructions"], rel=0.05)


def test_a_stuck_controller_is_marked_and_a_reset_ends_its_slices():
    steps = (fault("dma0", "hang"), load_tensor(wait=False), step("run", cycles=200_000))
    _, trace = traced("run", *scenario(*OBJECTS, *steps, fault("cpu", "livelock"), step("wait")))
    assert "watchdog bark" in [each.name for each in trace.slices if each.kind == "watchdog"]
    reset = next(each for each in trace.slices if each.name == "warm reset")
    descriptor, wait, share = (
        trace.on(track)[0] for track in ("Queue 0/descriptors", "Queue 0/waits", "TCM/share")
    )
    assert descriptor.end == share.end == reset.start >= wait.end
    assert descriptor.details["outcome"] == "reset"
    assert [value for _, value in trace.counters["TCM/tensor TCM in shares"]] == [16384, 0, 16384]


def test_a_failed_job_ends_the_call_in_its_own_layer():
    corrupt = step("fault", fault="error", after={"event": "job_started", "source": "core*"})
    _, trace = traced("run", *scenario(corrupt, step("sample_network", required=False)))
    failed = next(each for each in trace.on("Engines/core") if each.details["outcome"] == "error")
    (layer,) = (each for each in trace.on("Queue 0/layers") if "outcome" in each.details)
    assert layer.details["outcome"] == "ENGINE_ERROR"
    assert layer.details["layer"] == failed.details["layer"]


def test_without_the_trace_feature_only_the_firmwares_own_tracks_are_missing():
    features = ["TOKENS", "COMMAND_BUFFERS", "COMPUTE"]
    result, trace = traced(
        "run", *scenario(step("boot", features=features), step("sample_network"))
    )
    assert result["status"] == "passed"
    assert trace.tracks >= {"Engines/dma0", "Engines/core0", "Pager/page-ins", "Queue 0/layers"}
    assert not trace.on("Queue 0/descriptors")


def test_a_full_ring_is_counted_and_leaves_no_slice_open():
    small_ring = step("trace", entries=8, drain=False)
    result, trace = traced("run", *scenario(*OBJECTS, small_ring, *fills(20)))
    assert result["status"] == "passed"
    assert len(trace.on("Engines/dma")) >= 20
    assert trace.counters["Controller/lost trace events"][-1][1] > 30
    (descriptor,) = trace.on("Queue 0/descriptors")
    assert descriptor.details["outcome"] == "not traced"


@contextlib.contextmanager
def recording(platform):
    """Yields a machine with no image, and a list that ends up with its trace."""
    chunks, traces = [], []
    file, machine = PerfettoFile(chunks.append), Machine(platform)
    recorder = TimelineRecorder([file])
    recorder.attach(machine, Npu if platform.target else Target)
    machine.hold_cpu()
    yield machine, traces
    recorder.close()
    file.flush()
    traces.append(ParsedTrace(b"".join(chunks)))


def test_a_record_between_a_write_to_the_timer_and_its_sync_stays_before_that_sync():
    started, ended, written = TraceKind.COMMAND_STARTED, TraceKind.COMMAND_ENDED, 3 << 30
    records = (
        ClockSync(timestamp=0, mhz=1000),
        TraceRecord(timestamp=100, kind=started),
        TraceRecord(timestamp=written, kind=ended),
        ClockSync(timestamp=written + 50, mhz=500, reference_low=2000),
        TraceRecord(timestamp=written + 150, kind=started),
        TraceRecord(timestamp=written + 250, kind=ended),
    )
    with recording(load_platform("npu")) as (machine, traces):
        machine.run(10_000)
        machine.emit(TraceRead(machine.now, "host", b"".join(r.pack() for r in records), 0))
    descriptors = traces[0].on("Queue 0/descriptors")
    assert [(each.start, each.end) for each in descriptors] == [(100, 2000), (2200, 2400)]


def test_any_bytes_in_the_ring_give_a_sound_trace():
    dice = random.Random(1)
    with recording(load_platform("npu")) as (machine, traces):
        for _ in range(50):
            machine.run(10_000)
            records = (
                TraceRecord(
                    timestamp=dice.getrandbits(dice.choice((12, 32))),
                    kind=dice.randrange(10),
                    queue=dice.choice((0, 7, 8, 255)),
                    detail=dice.getrandbits(dice.choice((3, 16))),
                    correlation_id=dice.getrandbits(32),
                    value=dice.getrandbits(32),
                )
                for _ in range(40)
            )
            data = b"".join(record.pack() for record in records)
            machine.emit(TraceRead(machine.now, "host", data, dice.randrange(2)))
    (trace,) = traces
    assert len(trace.on("Queue 7")) > 100
    assert max(each.end or each.start for each in trace.slices) == 500_000 * 1000 // 800


def test_an_operator_on_the_cpu_is_marked_between_two_calls():
    sample = Sample(split_network(), Path("split.tflite"))
    np.save("input.npy", sample.input)
    _, trace = traced("infer", sample.path, "--input", "input.npy")
    first, second = trace.on("Host/calls")
    (operator,) = trace.on("Host/CPU operators")
    assert (operator.name, operator.start) == ("1 ELU", first.end)
    layers = trace.on("Queue 0/layers")
    assert [(each.name, each.flows) for each in layers] == [
        ("0 CONV_2D", first.flows),
        ("2 CONV_2D", second.flows),
    ]


@needs_gcc
def test_another_platform_shows_its_console_traps_and_exit(tmp_path):
    prints = "".join(f"put 0x10000000, {byte}, sb\n" for byte in b"hi\x1b\nrest")
    text = f"{prints}handle_traps_at done\nfaulty: lw a0, 0(zero)\n.balign 4\ndone: pass"
    result, trace = traced("run", assemble(tmp_path, text), "--platform", "virt")
    assert trace.names("Controller/console") == ["hi\\x1b", "rest"]
    trap, end = trace.on("Controller/events")
    assert (trap.kind, trap.details["function"], end.name) == ("fault", "faulty", "exit 0")
    assert trace.on("Host/runs")[0].end == result["cycles"]


def test_a_users_host_transfers_and_events_are_shown():
    @dataclass(frozen=True)
    class Overflowed(Event):
        level: int

    with recording(small_platform()) as (machine, traces):
        block = machine.blocks["probe"]
        machine.write_register(block.placement.base, 0x2A)
        block.begin_dma(reads=[range(64)], writes=[range(100, 116)])
        machine.run(500)
        block.end_dma()
        machine.emit(Overflowed(machine.now, "probe", 9))
    (trace,) = traces
    assert trace.names("Host/register writes") == ["probe.0x0 = 0x2a"]
    (transfer,) = trace.on("Engines/probe")
    assert (transfer.end, transfer.details) == (500, {"read_bytes": 64, "written_bytes": 16})
    mark = trace.on("SoC/probe")[-1]
    assert (mark.name, mark.start, mark.details) == ("Overflowed", 500, {"fields": "level 9"})


def test_conformance_cases_follow_each_other_and_share_no_flow():
    _, trace = traced("conform", "--only", "DMA-001", "--only", "DMA-002")
    runs = trace.on("Host/runs")
    assert len(runs) >= 2
    assert [run.start for run in runs[1:]] == [run.end for run in runs[:-1]]
    calls, descriptors = trace.on("Host/calls"), trace.on("Queue 0/descriptors")
    assert len({call.details["correlation_id"] for call in calls}) < len(calls)
    assert len({call.flows[0] for call in calls}) == len(calls)
    assert [each.flows for each in descriptors] == [each.flows for each in calls]


def test_a_replayed_failure_is_recorded_once_and_marked(tmp_path):
    result, trace = traced("replay", FINDING, "--image", broken_image(tmp_path))
    (run,) = trace.on("Host/runs")
    last = trace.on("Controller/events")[-1]
    assert last.name == f"FAILED {result['results'][0]['failure']['requirement']}"
    assert last.start == run.end
    assert trace.on("Queue 0/descriptors")[-1].details["outcome"] == "unfinished"


@pytest.mark.parametrize("work", ["sample", "inference", "failure"])
def test_tracing_and_reporting_change_no_count(work, tmp_path):
    command = ["run"]
    if work == "inference":
        sample = Sample(split_network(), Path("split.tflite"))
        np.save("input.npy", sample.input)
        command = ["infer", sample.path, "--input", "input.npy"]
    elif work == "failure":
        command = ["run", broken_image(tmp_path), "--scenario", FINDING]
    plain = ringcheck(*command, "--json").json
    assert plain["status"] == ("failed" if work == "failure" else "passed")
    assert plain["counters"]
    assert ringcheck(*command, *BOTH, "--json").json == plain


def test_the_files_are_the_same_each_time():
    def files():
        ringcheck("run", *BOTH)
        return [Path(name).read_bytes() for name in BOTH[1::2]]

    assert files() == files()


def test_a_trace_at_its_size_limit_ends_early_and_stays_sound(monkeypatch):
    monkeypatch.setattr(perfetto_file, "MAX_TRACE_BYTES", 150_000)
    ran = ringcheck("run", *scenario(*OBJECTS, *fills(1000)), "--trace", "run.pftrace")
    assert (ran.status, ran.err) == (0, "warning: run.pftrace: ends early, at its size limit\n")
    data = Path("run.pftrace").read_bytes()
    assert len(data) <= 150_000
    assert 0 < len(ParsedTrace(data).on("Engines/dma")) < 1000


@pytest.mark.parametrize("flag", ["--trace", "--report"])
def test_bad_uses_are_refused_and_leave_no_file(flag):
    steps = scenario(*OBJECTS)
    assert_refused(ringcheck("run", *steps, flag, steps[1]), "is also an input")
    assert_refused(ringcheck("run", flag, "absent/out"), "absent/out: cannot write")
    assert_refused(ringcheck("run", flag, "absent/"), "absent/: cannot write: it names a folder")
    assert_refused(ringcheck("run", flag, ""), "an output's file name is empty")
    assert_refused(ringcheck("conform", flag, "out", "--junit", "out"), "another output")
    assert_refused(ringcheck("replay", steps[1], flag, "out", "--junit", "out"), "another output")
    assert_refused(ringcheck("run", flag, "out", "--gdb", 0), f"cannot be used with {flag}")
    assert_refused(ringcheck("run", flag, "out", "--coverage", "out"), "another output")
    assert [path.name for path in Path().iterdir()] == [steps[1]]


def test_no_fault_can_be_timed_from_a_note():
    assert TraceRead.kind not in event_kinds()


def test_each_failed_conformance_case_is_marked_in_its_own_run(tmp_path):
    image = hostile_image(tmp_path)
    only = ("--only", BROKEN, "--only", "DMA-005", "--bundle", "case.zip")
    for command in (("conform", image, *only), ("replay", "case.zip")):
        _, trace = traced(*command)
        (mark,) = (each for each in trace.slices if each.name.startswith("FAILED"))
        assert mark.name == f"FAILED {BROKEN}"
        assert mark.start == trace.on("Host/runs")[1].end  # The first is the bring-up.


def test_a_suite_keeps_no_machine_of_a_run_that_is_over(monkeypatch):
    steps = [scenario(*OBJECTS, name=f"{number}.toml")[1] for number in range(4)]
    machines, alive, attach = weakref.WeakSet(), [], TimelineRecorder.attach

    def counting(recorder, machine, target):
        attach(recorder, machine, target)
        machines.add(machine)
        gc.collect()
        alive.append(len(machines))

    monkeypatch.setattr(TimelineRecorder, "attach", counting)
    recordings = (*BOTH, "--coverage", "run.info", "--cpu-profile", "run.txt", "--json")
    lines_run = ringcheck("replay", *steps, *recordings).json["lines_run"]
    assert alive == [1, 1, 1, 1]
    assert lines_run == ringcheck("replay", steps[0], *recordings).json["lines_run"] > 0
