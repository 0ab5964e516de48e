"""One module, so that its tests share one browser."""

import html
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

from ringcheck.debug.timeline import overview
from support.command_line import ringcheck
from support.hostile_firmware import BROKEN, HOSTILE, SHOWN, hostile_image
from support.small_models import Sample, plain_network
from support.traces import OBJECTS, fault, fills, load_tensor, scenario, step, traced

PAGE = "run.html"
CAUSES = {"bank conflicts", "DDR traffic", "throttling"}
PAINTED = """() => {
    const { data } = pen.getImageData(LABEL_WIDTH, 0, canvas.width - LABEL_WIDTH, canvas.height);
    return data.filter((value, index) => index % 4 === 3 && value === 255).length / data.length * 4;
}"""


def parts(section, tag):
    """The text of these elements. It is in the file, so no browser is needed."""
    found = re.search(f'<section id="{section}">.*?</section>', Path(PAGE).read_text("utf-8"))
    inner = re.findall(f"<{tag}>(.*?)</{tag}>", found[0] if found else "")
    return [html.unescape(re.sub("<.*?>", "", each)) for each in inner]


def findings():
    return parts("findings", "li")


def rows(shown, section):
    return shown.eval_on_selector_all(
        f"#{section} tbody tr", "rows => rows.map(row => [...row.cells].map(c => c.textContent))"
    )


def point_at(shown, track, name):
    """Where the middle of that slice is in the window."""
    shown.locator("#tracks").scroll_into_view_if_needed()
    return shown.evaluate(
        """([trackName, name]) => {
            const track = tracks.find((each) => each.name === trackName);
            const { start, end } = track.entries.find((each) => each.name === name);
            const box = canvas.getBoundingClientRect();
            const share = ((start + end) / 2 - view.from) / (view.to - view.from);
            return [box.left + LABEL_WIDTH + share * plotWidth(), box.top + track.top + 8];
        }""",
        [track, name],
    )


def test_the_page_of_a_run_shows_its_figures_and_its_timeline_moves(browser):
    result, trace = traced("run", "--report", PAGE)
    hung = trace.on("Host/calls")[2]
    hung_id = hung.details["correlation_id"]
    with browser.open(PAGE) as shown:
        assert shown.inner_text("h1").endswith("PASSED")
        assert f"{result['cycles']:,}" in shown.inner_text(".figures")
        assert any("ENGINE_TIMEOUT" in line and "dma0 hangs" in line for line in findings())
        assert rows(shown, "waits")[0][:3] == ["queue 1", "its engine job", "1"]
        residents = rows(shown, "residency")
        assert sum(int(row[3]) for row in residents if "slot" in row[0]) == result["page_ins"]
        assert residents[-1][0] == "share of context 1"
        assert f"{result['counters']['core0']['active_cycles']:,}" in shown.inner_text("#counters")
        assert shown.evaluate(PAINTED) > 0.1

        def view():
            return shown.evaluate("[view.from, view.to, view.followed]")

        _, end, _ = whole = view()
        shown.mouse.click(*point_at(shown, "calls on queue 1", "TOKEN_WAIT"))
        assert "STALE_EPOCH" in shown.inner_text("#picked")
        assert view()[2] == trace.on("Host/calls")[3].details["correlation_id"]
        shown.click("#zoom-in")
        assert view()[:2] == [end / 4, end * 3 / 4]
        _, y = point_at(shown, "dma0", "COPY")
        shown.mouse.move(700, y)
        shown.mouse.down()
        shown.mouse.move(600, y)
        shown.mouse.up()
        assert view()[0] > end / 4
        shown.click("#zoom-all")
        assert view()[:2] == whole[:2]
        shown.click(f"#findings a:has-text('ID {hung_id}')")
        start, stop, followed = view()
        assert (start < hung.start < hung.end < stop, followed) == (True, hung_id)
        shown.fill("#follow", "1")
        shown.press("#follow", "Enter")
        assert view()[1] < hung.start


def test_the_page_of_an_inference_has_its_layers_and_names_stay_text(browser):
    network = plain_network()
    network.change_tensor(network.operators[0].outputs[0], name=HOSTILE)
    sample = Sample(network, Path(f"{HOSTILE}.tflite"))
    np.save("input.npy", sample.input)
    _, trace = traced("infer", sample.path, "--input", "input.npy", "--report", PAGE)
    assert trace.on("Queue 0/layers")[0].details["tensor"] == SHOWN
    with browser.open(PAGE, dark=True) as shown:
        assert shown.title() == f"Inference of {SHOWN}.tflite"
        layers = rows(shown, "layers")
        assert [row[0] for row in layers] == ["0 CONV_2D", "1 DEPTHWISE_CONV_2D", "2 CONV_2D"]
        assert layers[0][1] == SHOWN
        slowest = max(trace.on("Queue 0/layers"), key=lambda each: each.end - each.start)
        assert any(f"Layer {slowest.name} took" in line for line in findings())
        shown.mouse.move(*point_at(shown, "layers", "0 CONV_2D"))
        assert f"tensor: {SHOWN}" in shown.inner_text("#tip")
        assert shown.locator("img").count() == 0


def test_the_page_of_a_failure_has_it_first_and_the_log_stays_text(browser, tmp_path):
    image = hostile_image(tmp_path)
    assert ringcheck("conform", image, "--only", BROKEN, "--out", "found").status == 1
    ran = ringcheck("replay", f"found/{BROKEN}.toml", "--image", image, "--report", PAGE)
    assert ran.status == 1
    with browser.open(PAGE) as shown:
        assert shown.inner_text("h1").endswith("FAILED")
        assert "ringcheck replay" in shown.inner_text("#failures")
        assert SHOWN in shown.inner_text("#log")
        assert shown.locator("img").count() == 0


def test_the_figures_and_counters_are_those_of_every_case_on_the_page(tmp_path):
    ringcheck("conform", hostile_image(tmp_path), "--only", BROKEN, "--bundle", "case.zip")
    _, trace = traced("replay", "case.zip", "--report", PAGE)
    cycles = [run.details["cycles"] for run in trace.on("Host/runs")]
    assert len(cycles) > 1
    text = Path(PAGE).read_text("utf-8")
    assert f"<dt>cycles</dt><dd>{sum(cycles):,}</dd>" in text
    assert "<dt>fault</dt>" in text
    assert f"jobs{len(trace.on('Pager/code_dma'))}" == parts("counters", "tr")[1]


@pytest.mark.parametrize(
    ("disturbance", "cause"),
    [
        (fault("banks", "busy_banks", 0xFF), "bank conflicts"),
        (fault("arbiter", "traffic", 90), "DDR traffic"),
        (fault("clock", "throttle", 8), "throttling"),
    ],
)
def test_what_slows_a_run_is_named_in_the_trace_and_the_report(disturbance, cause):
    def play(*first):
        steps = scenario(*OBJECTS, *first, step("run", cycles=50_000), load_tensor(expect="OK"))
        result, trace = traced("run", *steps, "--report", PAGE)
        assert result["status"] == "passed"
        assert not [each for each in trace.slices if each.kind in ("fault", "watchdog")]
        named = {words for words in CAUSES if words in " ".join(findings())}
        return result["cycles"], trace, named, " ".join(parts("stalls", "tr"))

    calm_cycles, calm, named, _ = play()
    assert not named
    assert "slowed_by" not in calm.on("Engines/dma")[-1].details
    cycles, trace, named, stalls = play(disturbance)
    assert named == {cause}
    job, calm_job = trace.on("Engines/dma")[-1], calm.on("Engines/dma")[-1]
    assert job.details["slowed_by"] == cause
    lost = trace.counters[f"Engines/lost to {cause}"][-1][1]
    assert lost == job.details["job_cycles"] - calm_job.details["job_cycles"] > 1000
    assert cycles - calm_cycles > lost / 2
    assert f"{lost:,} cycles" in stalls


def test_two_jobs_that_collide_in_a_bank_are_slower_than_two_that_do_not():
    def play(offset):
        def fill(offset):
            fields = {"destination": "tensor", "destination_offset": offset, "row_bytes": 16384}
            return {"opcode": "FILL", "header": {"flags": "ASYNC"}, "fields": fields}

        steps = scenario(
            step("context", name="app", tensor_bytes=65536),
            step("queue", name="work", context="app"),
            fills(1)[0],
            step("commands", buffer="code", records=[fill(0), fill(offset)]),
            fills(1)[2],
        )
        result, trace = traced("run", *steps, "--report", PAGE)
        is_named = "bank conflicts" in " ".join(findings())
        causes = {job.details.get("slowed_by") for job in trace.on("Engines/dma")[-2:]}
        return result["cycles"], is_named, causes

    apart, together = play(32768), play(16384)
    assert apart[1:] == (False, {None})
    assert together[1:] == (True, {"bank conflicts"})
    assert together[0] > apart[0]


def test_a_slowed_layer_says_by_what():
    steps = scenario(fault("clock", "throttle", 64), step("sample_network"))
    _, trace = traced("run", *steps, "--report", PAGE)
    assert {each.details["slowed_by"] for each in trace.on("Queue 0/layers")} == {"throttling"}
    assert sum("throttling, 9" in row for row in parts("layers", "tr")) == 5
    assert any("It was slowed by throttling" in line for line in findings())


def test_a_stuck_queue_says_what_it_waits_for_and_who_has_that():
    token_wait = {"opcode": "TOKEN_WAIT", "fields": {"token": "go", "value": 1}}
    steps = scenario(
        *OBJECTS,
        *(step("queue", name=name, context="app") for name in ("second", "third", "fourth")),
        step("token", name="go", context="app"),
        fault("dma0", "hang"),
        fault("dma1", "hang"),
        load_tensor(wait=False),
        load_tensor(wait=False),
        load_tensor(queue="second", wait=False),
        step("run", cycles=200_000),
        load_tensor(queue="third", wait=False),
        step("submit", queue="fourth", wait=False, **token_wait),
        step("run", cycles=200_000),
    )
    ringcheck("run", *steps, "--report", PAGE)
    first, _, third, fourth = (line for line in findings() if line.startswith("unfinished"))
    assert "Queue 0 had 2 commands with no result" in first
    assert "for its engine job" in first
    assert "had run its COPY" in first
    assert "and had hung" in first
    assert "for a free DMA channel" in third
    assert "had run queue 0's COPY" in third
    assert "had run queue 1's COPY" in third
    assert "for a token" in fourth
    assert "had run" not in fourth


def test_a_long_run_is_merged_but_keeps_its_sums_its_faults_and_its_end(browser, monkeypatch):
    monkeypatch.setattr(overview, "MAX_ENTRIES", 1500)
    steps = (fault("dma0", "error"), load_tensor(), step("reset_queue", queue="work"), *fills(1200))
    _, trace = traced("run", *scenario(*OBJECTS, *steps), "--report", PAGE)
    jobs = trace.on("Engines/dma0")
    with browser.open(PAGE) as shown:
        assert "are merged" in shown.inner_text("#timeline")
        assert rows(shown, "stalls")[0][:2] == ["dma0", f"{len(jobs):,}"]
        assert "ENGINE_ERROR" in shown.inner_text("#faults")
        drawn = shown.evaluate("tracks.flatMap(t => t.entries.map(e => ({...e, track: t.name})))")
    assert len(drawn) <= 1500
    assert sum(entry["count"] for entry in drawn) == len(trace.slices) > 4800
    own = [entry for entry in drawn if entry["track"] == "dma0"]
    assert sum(entry["busy"] for entry in own) == sum(job.end - job.start for job in jobs)
    assert [entry["start"] for entry in own[-100:]] == [job.start for job in jobs[-100:]]


def peak_mib(*arguments):
    """A child's peak starts at its parent's, so a small process stands between."""
    launcher = (
        "import resource, subprocess, sys;"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL, timeout=1800);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", launcher, sys.executable, "-m", "ringcheck", *arguments]
    return int(subprocess.check_output(command)) / 1024


def count_events(path):
    """Slices and marks, a few packets at a time."""
    data, offset, count = memoryview(Path(path).read_bytes()), 0, 0
    opening = (TrackEvent.TYPE_SLICE_BEGIN, TrackEvent.TYPE_INSTANT)
    while offset < len(data):
        start, length, shift = offset, 0, 0
        while True:  # A tag, then a length in groups of seven bits.
            offset += 1
            length, shift = length | (data[offset] & 0x7F) << shift, shift + 7
            if data[offset] < 0x80:
                break
        offset += 1 + length
        count += Trace.FromString(data[start:offset]).packet[0].track_event.type in opening
    return count


@pytest.mark.campaign
def test_a_million_events_take_no_more_memory_than_a_tenth_of_that(browser):
    def peak(calls):
        *setup, call = fills(26_000)
        steps = scenario(*OBJECTS, *setup, *[call] * calls)
        return peak_mib("run", *steps, "--trace", "run.pftrace", "--report", PAGE)

    small_mib, large_mib = peak(1), peak(10)
    assert count_events("run.pftrace") > 1_000_000
    assert large_mib < small_mib + 30
    assert Path(PAGE).stat().st_size < 4 << 20
    with browser.open(PAGE) as shown:
        assert sum(int(row[1].replace(",", "")) for row in rows(shown, "stalls")) >= 260_000
        assert shown.evaluate(PAINTED) > 0.1
        shown.click("#zoom-in")
