import pytest

from ringcheck import DeviceError, InputError, Status, StatusError, open_device
from ringcheck.targets.npu.emulated_device import EmulatedDevice
from ringcheck_protocol.commands import Fill, Nop
from ringcheck_protocol.constants import TENSOR_HANDLE
from ringcheck_protocol.control import FaultCause, RecoveryAction, ResetCause
from support.firmware import built_elf
from support.npu import npu_bench


@pytest.mark.parametrize(
    ("fault", "status", "cause", "action", "epoch"),
    [
        ("error", "ENGINE_ERROR", "ENGINE_ERROR", "QUARANTINE_QUEUE", 1),
        ("hang", "ENGINE_TIMEOUT", "ENGINE_TIMEOUT", "RESET_ENGINE", 1),
        ("stuck", "DEVICE_RESET", "ENGINE_STUCK", "WARM_RESET", 2),
        ("stuck_until_cold", "DEVICE_RESET", "ENGINE_STUCK", "COLD_RESET", 2),
    ],
)
def test_each_rung_of_the_ladder(device, context, queue, fault, status, cause, action, epoch):
    buffer = context.buffer(4)
    device.inject("dma0", fault)
    assert queue.fill(buffer, 1).wait().status == Status[status]
    record = device.status().fault
    assert (record.cause, record.action) == (FaultCause[cause], RecoveryAction[action])
    assert (record.context_id, device.epoch) == (context.id, epoch)
    assert queue.is_quarantined == (epoch == 1)
    queue.reset()
    queue.fill(buffer, 2).check()
    assert buffer.read() == b"\2\0\0\0"


@pytest.mark.duty("HOST-013", "HOST-014")
def test_innocent_work_runs_again_and_guilty_work_does_not(device, context, queue):
    bystander = device.context()
    kept = bystander.buffer(4)
    device.inject("dma0", "stuck")
    guilty = queue.fill(context.buffer(4), 1, deadline_cycles=200_000)
    device.run(100_000)
    device.inject("dma1", "late", 5_000_000)
    innocent = bystander.queue().fill(kept, 7)
    assert guilty.wait().status == Status.DEVICE_RESET
    assert innocent.wait().ok
    assert (kept.read(), device.counts.replays) == (b"\7\0\0\0", 1)


def test_a_cold_reset_does_not_blame_the_context_whose_engine_the_warm_one_cured(device):
    cured, incurable = device.context(), device.context()
    device.inject("dma0", "stuck")
    device.inject("dma1", "stuck_until_cold")
    cured.queue().fill(cured.buffer(4), 1, deadline_cycles=500_000)
    incurable.queue().submit(Fill(destination=incurable.buffer(4).handle, row_bytes=4))
    assert device.wait_until(lambda: device.epoch == 2)
    fault = device.status().fault
    assert (fault.action, fault.context_id) == (RecoveryAction.COLD_RESET, 0)


@pytest.mark.duty("HOST-014")
def test_nothing_after_an_unsafe_command_runs_again(device, context, queue):
    buffer = context.buffer(4)
    device.inject("dma0", "late", 5_000_000)
    submitted = [
        queue.fill(buffer, 1),
        queue.submit(Fill(destination=TENSOR_HANDLE, row_bytes=4)),
        queue.fill(buffer, 2),
    ]
    device.run(100_000)
    device.reset()
    queue.drain()
    statuses = [submission.wait().status for submission in submitted]
    assert statuses == [Status.OK, Status.DEVICE_RESET, Status.DEVICE_RESET]
    assert buffer.read() == b"\1\0\0\0"


@pytest.mark.duty("HOST-013")
def test_a_completion_from_before_the_reset_still_counts(device, queue):
    finished = queue.submit(Nop(), replay=False)
    device.bench.machine.run(100_000)
    device.reset()
    assert finished.result.ok


@pytest.mark.parametrize("cold", [False, True])
def test_objects_outlive_a_reset_but_tokens_do_not(device, context, queue, cold):
    source, destination, token = context.buffer(b"abc"), context.buffer(3), context.token()
    device.reset(cold)
    queue.copy(source, destination).check()
    assert destination.read() == b"abc"
    assert token.is_stale
    assert queue.wait_for(token, 0).wait().status == Status.STALE_EPOCH
    with pytest.raises(StatusError, match="STALE_EPOCH"):
        token.read()


@pytest.mark.parametrize("cold", [False, True])
@pytest.mark.duty("HOST-011")
def test_the_epoch_wraps_to_one(cold):
    with EmulatedDevice(npu_bench(), epoch=65535) as device:
        device.reset(cold)
        assert device.epoch == 1


@pytest.mark.parametrize(
    ("fault", "cause"), [("stall", ResetCause.WATCHDOG), ("livelock", ResetCause.WARM_REQUEST)]
)
def test_the_watchdog_brings_back_a_stuck_firmware(device, queue, fault, cause):
    device.inject("cpu", fault)
    queue.submit(Nop()).check()
    status = device.status()
    assert (status.epoch, status.reset_cause, status.fault.cause) == (2, cause, FaultCause.WATCHDOG)


@pytest.mark.duty("HOST-010")
def test_the_host_resets_a_firmware_that_has_no_watchdog(tmp_path):
    (tmp_path / "fw.elf").write_bytes(built_elf(("resident/main.c", "watchdog_arm();", "")))
    device = open_device(tmp_path / "fw.elf", monitors=False)
    queue = device.context().queue()
    device.inject("cpu", "stall")
    queue.submit(Nop()).check()
    assert (device.epoch, device.status().reset_cause) == (2, ResetCause.WARM_REQUEST)


@pytest.mark.duty("HOST-010")
def test_the_host_escalates_to_a_cold_reset(tmp_path):
    never_boots_warm = "while (*(volatile uint32_t *)&retention.epoch != 0) {}"
    (tmp_path / "fw.elf").write_bytes(
        built_elf(("resident/main.c", "watchdog_arm();", never_boots_warm))
    )
    device = open_device(tmp_path / "fw.elf", monitors=False)
    device.reset()
    assert (device.epoch, device.status().reset_cause) == (2, ResetCause.COLD)


@pytest.mark.parametrize("fault", ["warm_reset", "cold_reset"])
def test_a_second_reset_at_any_point_of_a_recovery_is_survived(device, context, queue, fault):
    machine = device.bench.machine
    source, destination = context.buffer(b"abcd"), context.buffer(4)
    start = machine.snapshot(device)
    for delay_cycles in range(0, 120_000, 1_009):
        machine.restore(start)
        copied = queue.copy(source, destination)
        machine.after(delay_cycles, lambda: machine.inject("reset", fault))
        device.reset()
        device.run(150_000)
        assert copied.wait().ok
        assert destination.read() == b"abcd"
        device.close()


@pytest.mark.duty("HOST-001")
def test_another_abi_is_refused_before_the_controller_runs(tmp_path):
    edit = ("include/ringcheck_protocol.h", "RC_ABI_MAJOR 1", "RC_ABI_MAJOR 2")
    (tmp_path / "fw.elf").write_bytes(built_elf(edit))
    with pytest.raises(InputError, match=r"built for ABI 2\.0, and this driver speaks ABI 1\.0"):
        open_device(tmp_path / "fw.elf")


def test_a_firmware_that_never_comes_up_fails_once(tmp_path):
    edit = ("resident/main.c", "watchdog_arm();", "for (;;) {}")
    (tmp_path / "fw.elf").write_bytes(built_elf(edit))
    with pytest.raises(DeviceError, match="did not come up"):
        open_device(tmp_path / "fw.elf", monitors=False)


def test_a_storm_of_traps_ends_the_wait_even_without_monitors(tmp_path):
    edit = ("resident/main.c", "watchdog_arm();", 'log_line("before there is a log");')
    (tmp_path / "fw.elf").write_bytes(built_elf(edit))
    with pytest.raises(DeviceError, match="traps without end"):
        open_device(tmp_path / "fw.elf", monitors=False)


def test_the_log_keeps_its_latest_whole_lines(device):
    for _ in range(90):
        device.reset()
    log = device.log()
    assert 60 < len(log) < 90
    assert log == [f"epoch {epoch}, after a warm reset" for epoch in range(92 - len(log), 92)]
