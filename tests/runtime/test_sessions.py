import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ringcheck import (
    DeviceError,
    Feature,
    InputError,
    Status,
    StatusError,
    open_device,
    open_session,
)
from ringcheck.convert.litert import process
from ringcheck.targets.npu.runtime.session import MAX_RETRIES
from ringcheck_models.events import JobStarted
from ringcheck_protocol.jobs import ComputeJob
from support.small_models import Sample, float_network, plain_network, split_network
from support.tflite_builder import run_tflite_micro

pytestmark = pytest.mark.filterwarnings("ignore:.*run on the CPU")


def hang_cores(device):
    for core in range(device.capabilities.compute_cores):
        device.inject(f"core{core}", "hang")


def assert_ends_with(job, status):
    with pytest.raises(StatusError) as caught:
        job.wait()
    assert caught.value.status == status


def test_an_unsupported_operator_runs_on_the_cpu_and_is_reported(device, split):
    with pytest.warns(RuntimeWarning, match=r"CPU: 1 \(ELU\)"):
        session = open_session(device, split.path, layers=True)
    with session:
        inference, described = session.run(split.input), session.describe()
    assert_array_equal(inference.outputs[0], split.expected, strict=True)
    assert inference.cpu_operators == 1
    assert set(inference.layers) == {each.outputs[0] for each in split.model.operators}
    assert described["partitions"] == ["npu", "cpu", "npu"]
    assert described["operators"][1]["violations"][0]["rule"] == "operators"
    assert json.loads(json.dumps(described)) == described


def test_a_model_with_float_ends_runs(device, tmp_path):
    sample = Sample(float_network(), tmp_path / "m.tflite")
    values = sample.input.astype(np.float32) / 50
    with open_session(device, sample.path) as session:
        assert session.describe()["partitions"] == ["cpu", "npu", "cpu"]
        (output,) = session.run(values).outputs
    assert_array_equal(output, run_tflite_micro(sample.model, [values])[0], strict=True)


@pytest.mark.parametrize("cold", [False, True])
def test_two_priorities_survive_a_hang_and_a_reset(device, plain, split, cold):
    low = open_session(device, plain.path, priority=0)
    high = open_session(device, split.path, priority=3)
    device.inject("core0", "hang")
    first = [low.submit(plain.input), high.submit(split.input)]
    retries = sum(job.wait().retries for job in first)
    assert retries == 1

    second = [low.submit(plain.input), high.submit(split.input)]
    device.run(5_000)
    assert not any(job.is_done for job in second)
    device.reset(cold)
    assert [job.wait().retries for job in second] == [1, 1]
    assert device.epoch == 2
    for job, sample in zip(first + second, (plain, split) * 2, strict=True):
        assert_array_equal(job.wait().outputs[0], sample.expected, strict=True)
    high.close()


def test_a_reset_during_a_hang_loses_neither_model(device, plain, tmp_path):
    other = Sample(plain_network(7), tmp_path / "other.tflite")
    samples = {0: plain, 3: other}
    sessions = {rank: open_session(device, s.path, priority=rank) for rank, s in samples.items()}
    hang_cores(device)
    jobs = {rank: sessions[rank].submit(sample.input) for rank, sample in samples.items()}
    device.run(200_000)
    device.reset()
    for rank, job in jobs.items():
        assert job.wait().retries >= 1
        assert_array_equal(job.wait().outputs[0], samples[rank].expected, strict=True)


def test_priority_reaches_the_device(device, plain):
    open_session(device, plain.path, priority=2)
    assert [queue.raw.plan.priority for queue in device.contexts[1].queues] == [2]
    with pytest.raises(InputError, match="priority"):
        open_session(device, plain.path, priority=4)


def test_an_argument_of_the_wrong_type_is_refused_and_corrupts_nothing(device, plain):
    for name, value in (("priority", "1"), ("tensor_bytes", "32K"), ("tensor_bytes", 2e4)):
        with pytest.raises(InputError, match=f"{name}: must be an integer"):
            open_session(device, plain.path, **{name: value})
    with pytest.raises(InputError, match=r"path of a file, not bytes$"):
        open_session(device, plain.path.read_bytes())
    assert not device.contexts
    session = open_session(device, plain.path)
    with pytest.raises(InputError, match="deadline_cycles: must be an integer"):
        session.submit(plain.input, deadline_cycles=1e7)
    job = session.submit(plain.input, deadline_cycles=np.int64(10**7))
    with pytest.raises(InputError, match="timeout_cycles: must be an integer"):
        job.wait(1e5)
    assert_array_equal(job.wait().outputs[0], plain.expected, strict=True)


def test_an_engine_that_always_fails_ends_the_inference(device, plain):
    session, failing, calls = open_session(device, plain.path), [True], set()

    def fail(event):
        if failing and isinstance(event.job, ComputeJob):
            calls.add(event.job.correlation_id)
            device.inject(event.source, "error")

    device.bench.machine.subscribe(JobStarted, fail)
    assert_ends_with(session.submit(plain.input), Status.ENGINE_ERROR)
    assert len(calls) == 1 + MAX_RETRIES
    failing.clear()
    assert_array_equal(session.run(plain.input).outputs[0], plain.expected)


def test_jobs_copy_their_inputs_and_advance_in_any_wait(device, split):
    with open_session(device, split.path) as session:
        values = split.input.copy()
        session.bind("t0", values)
        first = session.submit()
        values[...] = 5
        second = session.submit()
        assert not first.is_done
        device.run(1_000_000)
        assert second.is_done
    assert_array_equal(first.wait().outputs[0], split.expected)
    assert_array_equal(second.wait().outputs[0], run_tflite_micro(split.model, [values])[0])


@pytest.mark.parametrize("features", [~Feature(0), ~Feature.CANCEL])
def test_a_job_can_be_cancelled_running_or_waiting(plain, features):
    with open_device(features=features) as device:
        session = open_session(device, plain.path)
        device.inject("core0", "hang")
        running, waiting, last = (session.submit(plain.input) for _ in range(3))
        with pytest.raises(DeviceError, match="no result"):
            running.wait(100_000)
        assert waiting.cancel()
        assert running.cancel()
        assert_ends_with(running, Status.CANCELLED)
        assert_ends_with(waiting, Status.CANCELLED)
        assert_array_equal(last.wait().outputs[0], plain.expected)
        assert not last.cancel()
        assert len(device.contexts[1].queues) == 1


def test_a_deadline_covers_the_whole_inference(device, plain):
    session = open_session(device, plain.path)
    cycles = session.run(plain.input).cycles
    assert session.run(plain.input, deadline_cycles=2 * cycles).retries == 0
    assert_ends_with(session.submit(plain.input, deadline_cycles=2_000), Status.ENGINE_TIMEOUT)
    device.inject("core0", "hang")
    start = device.bench.chip.transport.now
    assert_ends_with(session.submit(plain.input, deadline_cycles=100_000), Status.ENGINE_TIMEOUT)
    assert 100_000 <= device.bench.chip.transport.now - start < 300_000
    assert_array_equal(session.run(plain.input).outputs[0], plain.expected)


def test_closing_gives_everything_back(device, plain):
    session = open_session(device, plain.path)
    job = session.submit(plain.input)
    session.close()
    assert_ends_with(job, Status.DISCARDED)
    assert (device.contexts, device.clients) == ({}, [])
    with pytest.raises(InputError, match="closed"):
        session.run(plain.input)


@pytest.mark.parametrize(
    ("wrong", "found"),
    [
        (np.zeros((1, 4, 12, 12), np.int8), "int8 of shape [1, 4, 12, 12]"),
        (np.zeros((1, 12, 12, 4), np.uint8), "uint8 of shape [1, 12, 12, 4]"),
        ([1, 2], "a list"),
    ],
)
def test_a_wrong_input_names_shape_layout_and_type(device, plain, wrong, found):
    session = open_session(device, plain.path)
    for use in (session.run, lambda array: session.bind(0, array)):
        with pytest.raises(InputError) as caught:
            use(wrong)
        assert f"expected NHWC int8 of shape [1, 12, 12, 4], found {found}" in str(caught.value)
    with pytest.raises(InputError, match="expected 1, found 0"):
        session.run()
    with pytest.raises(InputError, match="has no input 'image'"):
        session.bind("image", plain.input)


def test_an_operator_that_litert_lacks_is_refused_first(device, tmp_path):
    sample = Sample(split_network(middle="CUSTOM:Mine"), tmp_path / "m.tflite")
    with pytest.raises(InputError, match=r"operator 1 \(CUSTOM:Mine\).*LiteRT cannot run it"):
        open_session(device, sample.path)
    assert not device.contexts


def test_litert_is_stopped_at_its_time_limit(device, split, monkeypatch):
    monkeypatch.setattr(process, "TIME_LIMIT_SECONDS", 0.001)
    with pytest.raises(InputError, match=r"operator 1 \(ELU\).*crashed, or took more"):
        open_session(device, split.path)
