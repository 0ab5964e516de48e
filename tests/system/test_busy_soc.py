"""The reference firmware and the driver, on a chip that is not alone."""

from pathlib import Path

import pytest

from ringcheck import DeviceError, InputError, Status, open_device, open_session
from ringcheck.convert.sample_network import sample_input
from ringcheck.machine.platform import load_platform
from ringcheck.scenario import Fault, Scenario, check_scenario
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import Reset
from ringcheck.targets.npu.steps.objects import (
    ExpectData,
    MakeBuffer,
    MakeContext,
    MakeQueue,
    Write,
)
from ringcheck.targets.npu.steps.queues import Submit
from ringcheck_models.events import BitsFlipped, JobStarted, SlotMapped, WatchdogBarked
from ringcheck_protocol.commands import Copy, Opcode
from ringcheck_protocol.constants import MAX_THROTTLE, STALL_CYCLES, TENSOR_HANDLE
from ringcheck_protocol.control import FaultCause, SchedulerState, WaitReason
from ringcheck_protocol.registers import TIMER_BASE, TimerRegisters
from support.firmware import platform_file
from support.minimal_firmware import minimal_elf
from support.npu import RING_STEPS, npu_bench

MODEL = Path(__file__).parents[2] / "fixtures" / "converted-v1.tflite"
INPUT = sample_input("vertical")


def seen(device, kind):
    events = []
    device.bench.machine.subscribe(kind, events.append)
    return events


def test_throttling_trips_no_watchdog(device):
    context = device.context()
    queue, buffer = context.queue(), context.buffer(128 * 1024)
    barks = seen(device, WatchdogBarked)
    deadline_cycles = 2 * queue.fill(buffer, 1).check().cycles
    device.inject("clock", "throttle", MAX_THROTTLE)
    for deadline in (deadline_cycles, 0):
        assert queue.fill(buffer, 2, deadline_cycles=deadline).check().cycles > 4 * STALL_CYCLES
    status = device.status()
    assert (status.fault.count, device.epoch, barks) == (0, 1, [])
    assert status.throttle == MAX_THROTTLE


def test_setting_the_timer_back_again_and_again_trips_no_watchdog(device):
    barks = seen(device, WatchdogBarked)
    for _ in range(14):
        device.bench.chip.transport.write_register(TIMER_BASE + TimerRegisters.NOW, 1_000_000)
        device.run(200_000)
    assert (barks, device.raw.epoch) == ([], 1)


def test_a_hang_is_still_caught_while_throttled(device):
    context = device.context()
    device.inject("clock", "throttle", 4)
    device.inject("dma0", "hang")
    result = context.queue().fill(context.buffer(64), 1, deadline_cycles=100_000).wait()
    assert result.status == Status.ENGINE_TIMEOUT
    assert 400_000 < result.cycles < 450_000


def test_an_uncorrectable_error_anywhere_in_an_inference_never_changes_its_answer(device):
    machine = device.bench.machine
    session = open_session(device, MODEL)
    jobs, flips = seen(device, JobStarted), seen(device, BitsFlipped)
    right = session.run(INPUT)
    retries = 0
    for number in range(24):
        address = machine.platform.memories["itcm"].size_bytes - 1 - 4096 * (number % 2)
        delay_cycles = right.cycles * number // 24
        machine.after(delay_cycles, lambda at=address: machine.inject("ecc", "uncorrectable", at))
        assert (session.run(INPUT).outputs[0] == right.outputs[0]).all()
    assert len(flips) >= 12
    assert device.status().fault.count == 0

    for number in range(right.records):
        jobs.clear()
        job = session.submit(INPUT)
        while sum(each.source != "code_dma" for each in jobs) <= number and not job.is_done:
            device.run(50)
        device.inject("ecc", "spoil_operand", 3 * number)
        inference = job.wait()
        assert (inference.outputs[0] == right.outputs[0]).all()
        retries += inference.retries
    assert device.status().fault.count == retries > 2
    assert (device.status().fault.cause, device.epoch) == (FaultCause.MEMORY_ERROR, 1)


def test_a_corrupted_tensor_is_reported_until_it_is_written(device):
    context = device.context(tensor_bytes=64)
    queue, source, result = context.queue(), context.buffer(bytes(range(64))), context.buffer(64)
    load = Copy(source=source.handle, destination=TENSOR_HANDLE, row_bytes=64)
    store = Copy(source=TENSOR_HANDLE, destination=result.handle, row_bytes=64)
    address = device.bench.machine.platform.memories["tensor"].base + 9
    queue.submit(load).check()
    device.inject("ecc", "uncorrectable", address)
    for _ in range(2):
        assert queue.submit(store).wait().status == Status.ENGINE_ERROR
        queue.reset()
    fault = device.status().fault
    assert (fault.cause, fault.detail) == (FaultCause.MEMORY_ERROR, address)
    queue.submit(load)
    queue.submit(store).check()
    assert result.read() == source.read()


def test_a_corrupted_slot_is_filled_again_and_no_other(device):
    context = device.context()
    queue, buffer = context.queue(), context.buffer(8)
    page_ins = seen(device, SlotMapped)
    queue.fill(buffer, 1).check()
    corrupted = page_ins[-1]
    page_ins.clear()
    device.inject("ecc", "uncorrectable", corrupted.slot * 4096)
    queue.fill(buffer, 2).check()
    assert [(each.slot, each.window_address) for each in page_ins] == [
        (corrupted.slot, corrupted.window_address)
    ]


def test_work_waits_through_a_suspend_and_finds_its_tensors(device):
    context = device.context(tensor_bytes=64)
    queue, source, result = context.queue(), context.buffer(b"kept"), context.buffer(4)
    queue.submit(Copy(source=source.handle, destination=TENSOR_HANDLE, row_bytes=4))
    device.suspend()
    store = queue.submit(Copy(source=TENSOR_HANDLE, destination=result.handle, row_bytes=4))
    device.run(5_000_000)
    status = device.status()
    assert (status.scheduler_state, store.result) == (SchedulerState.SUSPENDED, None)
    assert status.queues[queue.index].wait_reason == WaitReason.RESUME
    store.check()
    assert (result.read(), device.is_suspended, device.epoch) == (b"kept", False, 1)


@pytest.mark.parametrize("wake", [lambda device: device.reset(), lambda device: device.context()])
def test_a_reset_or_a_request_wakes_a_suspended_device(device, wake):
    context = device.context()
    queue, buffer = context.queue(), context.buffer(4)
    device.suspend()
    wake(device)
    fill = queue.fill(buffer, 1)
    device.run(200_000)
    assert fill.result.ok
    assert not device.is_suspended


@pytest.mark.parametrize(
    ("clean", "invalidate", "found"),
    [(True, True, None), (False, True, "01"), (True, False, "01")],
)
def test_a_missing_clean_or_invalidate_gives_stale_data(clean, invalidate, found):
    copy = Submit(
        "work", CommandSpec(Opcode.COPY, {"source": "in", "destination": "out", "row_bytes": 1})
    )
    steps = (
        *(MakeContext("app"), MakeQueue("work", "app")),
        *(MakeBuffer(name, "app", 64) for name in ("in", "out")),
        *(Fault("non_coherent", "cache"), Reset()),
        *(Write("in", b"\x01"), copy, ExpectData("out", b"\x01")),
        *(Write("in", b"\x02", clean=clean), copy),
        ExpectData("out", b"\x02", invalidate=invalidate),
    )
    bench = npu_bench()
    failure = bench.play(Scenario("ring", steps)).failure
    assert (failure and failure.observed) == found


def test_firmware_that_assumes_coherence_is_refused_on_a_chip_without_it(tmp_path):
    image = tmp_path / "minimal.elf"
    image.write_bytes(minimal_elf())
    with pytest.raises(DeviceError, match="lacks NON_COHERENT"):
        open_device(image, platform_file(tmp_path, "blocks.cache.coherent = false"))


@pytest.mark.parametrize(
    ("block", "fault", "amount", "cause"),
    [
        ("clock", "throttle", 0, "is 0, and throttle takes from 1 to 256"),
        ("ecc", "uncorrectable", 0x2000_0000, "takes an address in a memory"),
    ],
)
def test_an_amount_that_a_fault_cannot_take_is_refused(device, block, fault, amount, cause):
    with pytest.raises(InputError, match=cause):
        device.inject(block, fault, amount)
    scenario = Scenario("ring", (Fault(fault, block, amount),))
    with pytest.raises(InputError, match=f"amount.*{cause}"):
        check_scenario(scenario, RING_STEPS, load_platform("npu"))
