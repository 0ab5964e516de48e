"""A host that breaks HOST-006 gets what the specification's last table says, and no less."""

import pytest

from ringcheck.machine.events import WatchedAccesses
from ringcheck_models.events import JobHung, JobStarted
from ringcheck_protocol.commands import Call, Cancel, Nop, TokenSignal, TokenWait
from ringcheck_protocol.constants import Status
from ringcheck_protocol.rings import Descriptor


def rewrite_after(rig, loads, command, **changes):
    """Once the device has made this many loads from the queue's next descriptor."""
    address = rig.queue.raw.descriptor_address(rig.queue.raw.written)
    rig.loads = 0

    def count(event):
        for access in event.accesses:
            if 0 <= access.address - address < Descriptor.size_bytes:
                rig.loads += 1
                if rig.loads == loads:
                    old = Descriptor.unpack(rig.ddr.read(address, Descriptor.size_bytes))
                    rig.bench.chip.transport.write(
                        address, old.replace(command=command.encode(), **changes).pack()
                    )

    rig.machine.watch(address, Descriptor.size_bytes, reads=True, at_once=True)
    rig.machine.subscribe(WatchedAccesses, count)


def verdict(rig, action):
    def act():
        try:
            action()
        finally:
            assert rig.monitors.broken_duties == {"HOST-006"}
        rig.monitors.broken_duties.clear()

    return rig.verdict(act)


def test_every_mix_of_two_commands_is_accepted(rig):
    body = rig.commands(rig.fill, TokenSignal(token=rig.token.handle, value=1))
    commands = (
        rig.copy,
        rig.fill,
        rig.copy.replace(row_bytes=65),
        Call(buffer=body.handle, body_bytes=body.size_bytes),
        TokenWait(token=rig.token.handle, value=1),
        Cancel(queue=rig.other.handle, queue_generation=1),
    )
    snapshot, statuses = rig.machine.snapshot(rig), set()
    for old in commands:
        for new in commands:
            for loads in (1, 4, 5, 9, 15, 16):
                rig.machine.restore(snapshot)
                rig.other.wait_for(rig.token, 1)
                rewrite_after(rig, loads, new)
                statuses.add(rig.queue.submit(old).wait().status)
                rig.device.close()
                assert rig.loads >= loads
    assert len(statuses) >= 4


@pytest.mark.parametrize(
    ("requirement", "changes"), [(None, {"correlation_id": 99}), ("ENG-002", {"row_bytes": 65})]
)
def test_its_jobs_must_stay_inside_its_context(rig, requirement, changes):
    rewrite_after(rig, 1, rig.fill)
    rig.alter_job(**changes)
    submit = lambda: (rig.queue.submit(rig.copy), rig.device.run(100_000))  # noqa: E731
    assert verdict(rig, submit) == requirement


def test_it_is_still_owed_a_completion(rig):
    """The monitors are shown a short deadline, and the firmware waits for a long one."""
    wait = TokenWait(token=rig.token.handle, value=1)
    commands = rig.commands(wait, Nop())
    rig.alter_descriptor(deadline_cycles=1000)

    def act():
        rig.queue.call(commands, deadline_cycles=100_000_000)
        rig.device.run(200_000)
        commands.write(Nop().encode(), len(wait.encode()))
        rig.device.run(20_000_000)

    assert verdict(rig, act) == "RING-002"


def test_the_new_deadline_may_be_the_one_that_counts(rig):
    wait = TokenWait(token=rig.token.handle, value=1)
    rewrite_after(rig, 1, wait, deadline_cycles=25_000_000)
    start_cycle = rig.machine.now
    assert verdict(rig, lambda: rig.queue.submit(wait).wait(40_000_000)) is None
    assert rig.machine.now - start_cycle > 25_000_000


def test_its_hung_job_must_still_be_stopped(rig):
    def hang(event):
        return [event, JobHung(event.cycle, event.source)] if event.source == "dma0" else None

    rewrite_after(rig, 1, rig.fill)
    rig.inject("dma0", "late", 5_000_000)
    rig.on(JobStarted, hang)
    assert verdict(rig, lambda: rig.queue.submit(rig.copy).wait()) == "WDOG-002"


def test_it_cannot_have_cancelled_a_later_command(rig):
    rewrite_after(rig, 1, rig.fill)
    rig.queue.submit(rig.copy).wait()
    rig.alter_completion(rig.other, status=Status.CANCELLED)
    assert verdict(rig, lambda: rig.other.submit(Nop())) == "CANCEL-003"


def test_it_may_have_become_a_cancel_of_a_command_that_has_not_started(rig):
    rig.other.wait_for(rig.token, 1, deadline_cycles=5_000_000)
    victim = rig.other.submit(rig.fill)
    rig.device.run(100_000)
    rewrite_after(rig, 1, Cancel(queue=rig.other.handle, queue_generation=1, sequence=1))
    rig.queue.submit(Nop()).check()
    assert verdict(rig, lambda: rig.queue.signal(rig.token, 1)) is None
    assert victim.wait().status == Status.CANCELLED


def test_a_later_wait_of_its_context_is_owed_a_completion(rig):
    rewrite_after(rig, 1, rig.fill)
    rig.queue.submit(rig.copy).wait()
    rig.alter_descriptor(deadline_cycles=1000)
    rig.queue.wait_for(rig.token, 1, deadline_cycles=100_000_000)
    assert verdict(rig, lambda: rig.device.run(20_000_000)) == "RING-002"


def test_another_context_is_checked_in_full(rig):
    bystander = rig.device.context().queue()
    rewrite_after(rig, 1, rig.fill)
    rig.queue.submit(rig.copy).wait()
    rig.alter_completion(bystander, value=1)
    assert verdict(rig, lambda: bystander.submit(Nop())) == "RING-004"
