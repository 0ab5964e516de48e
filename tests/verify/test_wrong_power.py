"""Wrong suspends and resumes, shown to the monitors of a good system."""

import pytest

from ringcheck.machine.events import Access, HostRegisterWrite, WatchedAccesses
from ringcheck_models.events import JobStarted, PowerChanged
from ringcheck_protocol.commands import Nop
from ringcheck_protocol.constants import Status
from ringcheck_protocol.control import SchedulerState
from ringcheck_protocol.jobs import DmaJob
from ringcheck_protocol.mailbox import ReadToken, Resume, Suspend


def show_store(rig, address, value):
    rig.show(WatchedAccesses, "cpu", (Access(address, 1, value, True, 0, 0),))


def hide_steps(rig, *controls):
    rig.on(PowerChanged, lambda event: [] if event.control in controls else None)


def test_work_waits_for_a_resume_or_a_reset(rig):
    def live():
        for wake in (rig.device.resume, lambda: rig.inject("reset", "warm_reset")):
            rig.device.suspend()
            submission = rig.queue.submit(rig.copy)
            rig.device.run(3_000_000)
            wake()
            rig.device.run(3_000_000)
            submission.wait()
        assert rig.raw.request(Resume()).status == Status.OK

    assert rig.verdict(live) is None


def test_a_suspended_device_serves_a_request(rig):
    rig.device.suspend()
    rig.alter_reply(status=Status.OK)
    assert rig.verdict(lambda: rig.raw.request(ReadToken(handle=rig.token.handle))) == "MBOX-003"


def test_a_suspend_overtakes_a_command(rig):
    rig.queue.wait_for(rig.token, 1)
    rig.device.run(100_000)
    rig.alter_reply(status=Status.OK)
    assert rig.verdict(lambda: rig.raw.request(Suspend())) == "POWER-001"


def test_an_idle_device_is_busy(rig):
    rig.alter_reply(status=Status.BUSY)
    assert rig.verdict(lambda: rig.raw.request(Suspend())) == "POWER-001"


@pytest.mark.parametrize(
    ("requirement", "deceive"),
    [
        ("POWER-002", lambda r: hide_steps(r, 7)),
        ("POWER-002", lambda r: r.hide_stores(r.status_address("scheduler_state"))),
        ("POWER-003", lambda r: hide_steps(r, 1)),
        ("POWER-003", lambda r: r.alter(PowerChanged, control=2)),
    ],
)
def test_a_wrong_suspend(rig, requirement, deceive):
    deceive(rig)
    assert rig.verdict(rig.device.suspend) == requirement


@pytest.mark.parametrize(
    ("requirement", "action"),
    [
        ("POWER-002", lambda r: r.show(PowerChanged, "power", 3, False)),
        (
            "POWER-002",
            lambda r: show_store(r, r.status_address("scheduler_state"), SchedulerState.IDLE),
        ),
        ("POWER-003", lambda r: show_store(r, r.machine.memories["tensor"].end - 1, 0)),
        (
            "POWER-003",
            lambda r: r.show(JobStarted, "dma0", r.machine.memories["dtcm"].base, DmaJob()),
        ),
    ],
)
def test_a_suspended_device_stirs(rig, requirement, action):
    rig.device.suspend()
    assert rig.verdict(lambda: action(rig)) == requirement


def test_the_gate_closes_on_a_job(rig):
    rig.inject("dma0", "late", 500_000)
    rig.queue.submit(rig.copy)
    rig.device.run(200_000)
    assert rig.verdict(lambda: rig.show(PowerChanged, "power", 1, True)) == "POWER-003"


@pytest.mark.parametrize("trace_entries", [0, 8])
def test_a_suspended_device_starts_a_command(rig, trace_entries):
    rig.device.move_trace(trace_entries)
    rig.device.suspend()
    rig.queue.submit(Nop())
    rig.device.run(100_000)
    # The device resumes, and the monitors see none of that.
    rig.hide(HostRegisterWrite)
    rig.hide(PowerChanged)
    rig.on_access(lambda access: [] if access.address in rig.control else None)
    assert rig.verdict(rig.device.resume) == "POWER-004"


def test_a_queue_does_not_show_that_it_waits_for_a_resume(rig):
    rig.device.suspend()
    rig.hide_stores(rig.entry_address("opcode"), 4)
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == "POWER-004"


@pytest.mark.parametrize(
    ("requirement", "deceive"),
    [
        ("POWER-003", lambda r: r.alter(PowerChanged, is_good=False)),
        ("POWER-005", lambda r: hide_steps(r, 0)),
        ("POWER-005", lambda r: r.hide_stores(r.status_address("scheduler_state"))),
        ("POWER-005", lambda r: r.machine.memories["tensor"].write(r.share_address, b"\1")),
    ],
)
def test_a_wrong_resume(rig, requirement, deceive):
    rig.device.suspend()
    deceive(rig)
    assert rig.verdict(rig.device.resume) == requirement


def test_commands_are_forgotten_at_a_resume(rig):
    rig.device.suspend()
    rig.queue.submit(Nop())
    rig.device.run(100_000)
    rig.on_access(lambda access: None if access.address in rig.control else [])
    assert rig.verdict(rig.device.resume) == "POWER-005"


def test_a_boot_leaves_the_gate_shut(rig):
    rig.device.suspend()
    hide_steps(rig, 0)
    assert rig.verdict(lambda: rig.inject("reset", "warm_reset")) == "POWER-006"
