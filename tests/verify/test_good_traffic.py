"""The monitors are silent on the reference firmware, whatever the host does."""

import gc
import hashlib
from collections import deque
from pathlib import Path
from types import MethodType

import numpy as np
import pytest

from ringcheck.convert.lowering import lower_model
from ringcheck.convert.profile import load_profile
from ringcheck.convert.reader import read_model
from ringcheck.targets.npu.emulated_device import open_device
from ringcheck.targets.npu.reference.objects import REMEMBERED_VERDICTS
from ringcheck.targets.npu.runtime.session import Session
from ringcheck_models.events import ChipReset, WatchdogBarked
from ringcheck_protocol.commands import Copy, Loop, Nop, TokenSignal
from ringcheck_protocol.constants import MAX_RECORDS, WATCHDOG_CYCLES, Permission, Status
from ringcheck_protocol.control import ResetCause
from ringcheck_protocol.image import page_table
from support.npu import npu_bench
from support.tflite_builder import tflite_schema
from support.unruly_host import UnrulyHost

MODELS = Path(__file__).resolve().parents[3] / "shared" / "models"


def test_an_unruly_host_meets_every_status_and_no_violation(image):
    bench = npu_bench(image)
    host = UnrulyHost(bench)
    snapshot = bench.machine.snapshot(host)
    statuses, excused = set(), 0
    for seed in range(80):
        bench.machine.restore(snapshot)
        host.play(seed, steps=120)
        statuses |= host.statuses
        excused += bool(bench.chip.emulated.reporter.broken_duties - {"HOST-006"})
    assert statuses >= {status for status in Status if status <= Status.QUARANTINED}
    assert excused <= 4


def test_a_snapshot_rewinds_the_monitors(image):
    bench = npu_bench(image)
    host = UnrulyHost(bench)
    snapshot = bench.machine.snapshot(host)
    host.play(1, steps=60)
    first = (set(bench.chip.emulated.reporter.states), bench.machine.now)
    bench.machine.emit(WatchdogBarked(bench.machine.now, "reset"))
    assert bench.chip.emulated.reporter.violation is not None
    bench.machine.restore(snapshot)
    assert bench.chip.emulated.reporter.violation is None
    assert bench.chip.emulated.reporter.states < first[0]
    host.play(1, steps=60)
    assert (bench.chip.emulated.reporter.states, bench.machine.now) == first


def test_the_limit_on_records_is_exact(rig):
    signal = TokenSignal(token=rig.token.handle, value=1)
    commands = rig.commands(Loop(iterations=MAX_RECORDS - 2, body_bytes=4), Nop(), signal, Nop())
    result = rig.queue.call(commands).wait(200_000_000)
    assert (result.status, result.records) == (Status.LIMIT_EXCEEDED, MAX_RECORDS)
    assert rig.token.read() == 1


def test_a_corrupt_page_may_lead_to_a_cold_reset(rig):
    for page in page_table(rig.raw.header, rig.raw.image):
        rig.bench.chip.transport.write(rig.raw.image_address + page.image_offset, b"\0\0")
    assert rig.verdict(lambda: (rig.queue.submit(rig.copy).wait(), rig.context.token())) is None
    assert rig.device.epoch == 2


def test_a_bite_needs_no_record_if_the_boot_must_ask_for_a_reset_first(rig):
    resets = []
    rig.machine.subscribe(ChipReset, lambda event: resets.append(event.cause))
    rig.inject("cpu", "stall")
    rig.inject("code_dma", "stuck")
    assert rig.verdict(lambda: rig.device.run(WATCHDOG_CYCLES)) is None
    assert resets[:2] == [ResetCause.WATCHDOG, ResetCause.WARM_REQUEST]


MONITORS = ("ringcheck.checks", "ringcheck.targets.npu.monitors", "ringcheck.targets.npu.reference")


def kept_items(root):
    """How many references there are in the objects that the monitors' own code keeps."""
    seen, pending, count = set(), [root], 0
    while pending:
        item = pending.pop()
        is_ours = type(item).__module__.startswith(MONITORS)
        if id(item) not in seen and (is_ours or type(item) in (dict, list, set, tuple, deque)):
            seen.add(id(item))
            referents = gc.get_referents(item)
            count += len(referents)
            pending += referents
        elif isinstance(item, MethodType):
            pending.append(item.__self__)
    return count


def test_the_monitors_keep_nothing_for_a_finished_command():
    with open_device() as device:
        context = device.context()
        queue, source, target = context.queue(), context.buffer(64), context.buffer(64)
        copy = Copy(source=source.handle, destination=target.handle, row_bytes=64)
        signal = TokenSignal(token=context.token().handle, value=1)
        commands = context.buffer(copy.encode() + signal.encode(), Permission.EXECUTE)
        counts = []
        for _ in range(2):
            for _ in range(300):
                queue.call(commands).check()
            counts.append(kept_items(device.bench.chip.emulated.reporter))
        assert counts[1] - counts[0] < 20


def test_the_monitors_remember_a_limited_number_of_verdicts(rig):
    counts = []
    for lap in range(2):
        for value in range(REMEMBERED_VERDICTS):
            rig.queue.signal(rig.token, lap * REMEMBERED_VERDICTS + value).check()
        counts.append(kept_items(rig.monitors))
    assert counts[1] - counts[0] < 20


def test_the_monitors_keep_nothing_for_a_reset(rig):
    counts = []
    for _ in range(2):
        for lap in range(30):
            rig.device.reset(cold=lap % 3 == 0)
            context = rig.device.context(64)
            context.queue().submit(Nop()).check()
            context.close()
        counts.append(kept_items(rig.monitors))
    assert counts[1] - counts[0] < 20


@pytest.mark.skipif(not MODELS.is_dir(), reason="../shared/models is absent")
@pytest.mark.parametrize("name", ["kws_ref_model", "person_detect"])
def test_the_reference_arithmetic_accepts_what_tflite_micro_computes(name):
    """The monitors compare every job with the reference, and every layer equals the golden file."""
    tflite_schema()
    program = lower_model(read_model(MODELS / f"{name}.tflite"), load_profile(), keep_layers=True)
    with np.load(MODELS / f"{name}.golden.npz") as golden, open_device() as device:
        layers = Session(device, program).run(golden["input0"][0]).layers
        digests = [hashlib.sha256(layers[i].tobytes()).hexdigest() for i in golden["layer_tensor"]]
        assert digests == golden["layer_sha256"][0].tolist()
        assert not device.bench.chip.emulated.reporter.broken_duties
