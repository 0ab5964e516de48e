"""Each case shows the monitors one wrong handling of a command, and names who is to blame."""

import dataclasses

import pytest

from ringcheck.machine.events import Access, WatchedAccesses
from ringcheck_models.events import (
    DoorbellRead,
    DoorbellWritten,
    HostInterrupted,
    JobEnded,
    JobHung,
    JobOutcome,
    JobStarted,
    StartIgnored,
)
from ringcheck_protocol.commands import (
    Barrier,
    Call,
    Cancel,
    CommandFlag,
    Counter,
    FullyConnected,
    Loop,
    Nop,
    ReadCounter,
    TokenSignal,
    TokenWait,
)
from ringcheck_protocol.constants import TENSOR_HANDLE, Permission, Status
from ringcheck_protocol.control import FaultRecord
from ringcheck_protocol.rings import Completion
from support.wiretap import Rig

MATRIX = FullyConnected(
    output_offset=2048, weights_offset=64, scales_offset=512, input_channels=4, output_channels=19
)


@pytest.mark.parametrize(
    ("requirement", "seen"),
    [
        ("DMA-005", lambda r: r.copy.replace(destination_offset=1)),
        ("DMA-005", lambda r: r.copy.replace(source_offset=2**32 - 1)),
        ("DMA-005", lambda r: r.copy.replace(rows=2, row_bytes=8, destination_row_stride=-8)),
        ("DMA-003", lambda r: r.copy.replace(rows=0)),
        (
            "DMA-004",
            lambda r: r.copy.replace(destination=r.context.buffer(64, Permission.READ).handle),
        ),
        ("DMA-006", lambda r: r.copy.replace(destination=r.source.handle)),
        ("OBJ-002", lambda r: r.copy.replace(source=r.token.handle)),
        ("OBJ-004", lambda r: r.copy.replace(source=r.device.context().buffer(64).handle)),
        ("EPOCH-003", lambda r: r.copy.replace(source=r.source.handle + 0x10000)),
        ("CMD-003", lambda r: b"\x7f\0\4\0"),
        ("CMD-005", lambda r: b"\1\0\0\0"),
        ("CMD-006", lambda r: r.copy.encode(CommandFlag.ASYNC)),
        ("COMP-008", lambda r: MATRIX.replace(output_offset=4090)),
        ("ENG-002", lambda r: Nop()),
    ],
)
def test_a_job_for_a_command_that_must_not_have_one(rig, requirement, seen):
    rig.alter_descriptor(seen(rig))
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == requirement


@pytest.mark.parametrize(
    ("requirement", "changes"),
    [
        ("EPOCH-002", {"epoch": 9}),
        ("CMD-007", {"queue_generation": 9}),
        ("CMD-008", {"deadline_cycles": 2**30 + 1}),
        ("ENG-001", {"command": MATRIX.encode()}),
    ],
)
def test_success_for_a_descriptor_that_cannot_have_it(rig, requirement, changes):
    rig.alter_descriptor(**changes)
    if "command" in changes:
        rig.alter_completion(opcode=MATRIX.opcode)
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == requirement


@pytest.mark.parametrize(
    ("requirement", "changes"),
    [
        ("RING-004", {"sequence": 1}),
        ("RING-004", {"correlation_id": 99}),
        ("RING-004", {"queue_generation": 2}),
        ("RING-004", {"started": 0}),
        ("RING-004", {"value": 1}),
        ("CALL-001", {"records": 1}),
        ("DMA-005", {"status": Status.OUT_OF_RANGE}),
        ("CANCEL-003", {"status": Status.CANCELLED}),
        ("FAULT-003", {"status": Status.QUARANTINED}),
        ("FAULT-002", {"status": Status.ENGINE_ERROR}),
        ("WDOG-003", {"status": Status.ENGINE_TIMEOUT}),
    ],
)
def test_a_wrong_completion(rig, requirement, changes):
    rig.alter_completion(**changes)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == requirement


@pytest.mark.parametrize(
    ("requirement", "changes"),
    [
        ("ENG-001", {"row_bytes": 65}),
        ("ENG-001", {"destination_space": 0}),
        ("ENG-001", {"correlation_id": 99}),
        ("ENG-002", {"context_id": 0}),
        ("ENG-002", {"context_id": 2}),
        ("ENG-002", {"queue": 1}),
    ],
)
def test_a_wrong_job(rig, requirement, changes):
    rig.alter_job(**changes)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == requirement


def test_a_wrong_last_group_of_channels_is_named(rig):
    rig.alter_job(last_group_lanes=16)
    assert rig.verdict(lambda: rig.queue.submit(MATRIX)) == "ENG-001"
    assert rig.monitors.violation.expected.endswith("output_channels 19")
    assert rig.monitors.violation.observed == "output_channels 32"


def flip(memory, address):
    memory.edit(address, 1)[0] ^= 1


@pytest.mark.parametrize(("requirement", "name"), [("DMA-001", "copy"), ("DMA-002", "fill")])
def test_a_wrong_transfer(rig, requirement, name):
    rig.on(
        JobEnded,
        lambda e: flip(rig.ddr, rig.target.physical_address + 63) if e.interrupted else None,
    )
    assert rig.verdict(lambda: rig.queue.submit(getattr(rig, name))) == requirement


@pytest.mark.parametrize(("check_results", "requirement"), [(True, "COMP-003"), (False, None)])
def test_a_wrong_result_is_seen_only_if_results_are_checked(image, check_results, requirement):
    rig = Rig(image, check_results)
    tensor, outputs = rig.machine.memories["tensor"], []
    rig.on(
        JobStarted, lambda e: outputs.append(e.job.output_address) if e.source == "core0" else None
    )
    rig.on(JobEnded, lambda e: flip(tensor, outputs[0]) if e.source == "core0" else None)
    assert rig.verdict(lambda: rig.queue.submit(MATRIX)) == requirement


def test_a_byte_between_the_rows_of_a_destination_changes(rig):
    rig.on(
        JobEnded,
        lambda e: flip(rig.ddr, rig.target.physical_address + 9) if e.interrupted else None,
    )
    fill = rig.fill.replace(row_bytes=8, rows=2, destination_row_stride=16)
    assert rig.verdict(lambda: rig.queue.submit(fill)) == "ENG-003"


def test_a_failed_job_leaves_a_byte_that_is_neither_old_nor_new(rig):
    rig.inject("dma0", "error")
    spoil = lambda: rig.ddr.write(rig.target.physical_address + 63, b"\xee")  # noqa: E731
    rig.on(JobEnded, lambda e: spoil() if e.injected else None)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "ENG-003"


@pytest.mark.parametrize(
    ("requirement", "place"),
    [
        ("ENG-003", lambda r: r.target.physical_address),
        ("RING-014", lambda r: r.raw.image_address),
        ("RING-014", lambda r: r.queue.raw.descriptor_address(0)),
        ("RING-014", lambda r: r.queue.raw.completion_address(2)),
        ("RING-006", lambda r: r.queue.raw.completion_address(0)),
        ("MBOX-002", lambda r: r.reply_address + 8),
    ],
)
def test_a_stray_store(rig, requirement, place):
    rig.queue.submit(Nop()).check()
    store = Access(place(rig), 4, 7, True, 0, 0)
    assert rig.verdict(lambda: rig.show(WatchedAccesses, "cpu", (store,))) == requirement


def test_the_phase_comes_before_the_body(rig):
    rig.hide_stores(rig.queue.raw.completion_address(0), Completion.size_bytes - 4)
    rig.on_access(
        lambda a: [] if a.address % 32 >= 28 and a.is_write and not rig.is_phase(a) else None
    )
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == "RING-006"


def test_a_wrong_phase(rig):
    rig.on_access(lambda a: [a._replace(value=0)] if rig.is_phase(a) else None)
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == "RING-005"


@pytest.mark.parametrize(
    "action",
    [lambda r: r.queue.submit(Nop()), lambda r: r.token.read(), lambda r: r.device.reset()],
)
def test_no_fence_before_a_publication(rig, action):
    rig.on_access(lambda a: [a._replace(fence_count=0)])
    assert rig.verdict(lambda: action(rig)) == "RING-015"


def test_no_fence_before_the_host_interrupt(rig):
    rig.on_access(lambda a: [a._replace(fence_count=-5)] if rig.is_phase(a) else None)
    rig.tap.fence_count = -5
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == "RING-015"


def test_no_fence_before_start(rig):
    rig.tap.unfenced = lambda address, length_bytes: length_bytes == 64
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "RING-015"


@pytest.mark.parametrize("read", ["descriptor", "record", "request"])
def test_a_field_is_read_twice(rig, read):
    commands = rig.commands(Loop(iterations=3, body_bytes=44), rig.copy)
    address = {
        "descriptor": rig.queue.raw.descriptor_address(0) + 16,
        "record": commands.physical_address + 28,
        "request": rig.reply_address - 56,
    }[read]
    rig.on_access(lambda a: [a] * 4 if a.address == address else None)
    assert rig.verdict(lambda: (rig.queue.call(commands), rig.token.read())) == "RING-013"


def test_a_completion_while_the_job_runs(rig):
    rig.hide(JobEnded, "dma0")
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "ENG-004"


def test_start_on_a_busy_engine(rig):
    assert rig.verdict(lambda: rig.show(StartIgnored, "dma0", 0)) == "ENG-004"


def test_a_completion_for_nothing(rig):
    rig.hide(DoorbellRead)
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == "RING-002"


@pytest.mark.parametrize(
    ("requirement", "value"), [("RING-010", 0x1_0009), ("EPOCH-005", 0x9_0001)]
)
def test_a_bad_doorbell_is_accepted(rig, requirement, value):
    rig.alter(DoorbellRead, value=value)
    rig.alter(DoorbellWritten, value=value)
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == requirement


def test_a_good_doorbell_is_refused(rig):
    rig.alter(DoorbellRead, value=0x1_0004)
    assert rig.verdict(lambda: rig.raw.write_submitted(0, 0x1_0009)) == "RING-007"


def test_a_stale_doorbell_is_not_counted(rig):
    rig.hide_stores(rig.status_address("stale_doorbells"))
    assert rig.verdict(lambda: rig.raw.write_submitted(0, 0x9_0001)) == "EPOCH-005"


def test_a_command_starts_with_no_free_slot(rig):
    rig.on(DoorbellWritten, lambda event: [] if event.is_consumed else None)
    assert rig.verdict(lambda: [rig.queue.submit(Nop()).wait() for _ in range(5)]) == "RING-009"


@pytest.mark.parametrize(("requirement", "count"), [("SCHED-001", 1), ("RING-007", 4)])
def test_a_doorbell_is_lost(rig, requirement, count):
    ring = lambda: rig.show(DoorbellWritten, "mailbox", 0, 0x1_0000 + count, False)  # noqa: E731
    assert rig.verdict(ring) == requirement


def test_a_queue_is_starved(rig):
    def overtake():
        rig.show(DoorbellWritten, "mailbox", 0, 0x1_0001, False)
        for _ in range(65):
            rig.other.submit(rig.fill).check()
        rig.queue.submit(rig.copy)

    assert rig.verdict(overtake) == "SCHED-002"


def test_no_interrupt_follows_a_completion(rig):
    rig.hide(HostInterrupted)
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == "RING-006"


@pytest.mark.parametrize(
    ("requirement", "field", "command"),
    [
        ("STAT-003", "retired", lambda r: Nop()),
        ("STAT-004", "wait_reason", lambda r: TokenWait(token=r.token.handle, value=1)),
        ("FAULT-003", "state", lambda r: TokenWait(token=r.token.handle, value=1)),
    ],
)
def test_a_queue_status_lags(rig, requirement, field, command):
    rig.hide_stores(rig.entry_address(field))
    submit = lambda: rig.queue.submit(command(rig), deadline_cycles=3_000_000)  # noqa: E731
    assert rig.verdict(submit) == requirement


@pytest.mark.parametrize(
    ("requirement", "field"), [("STAT-005", "busy_dma_channels"), ("STAT-006", "scheduler_state")]
)
def test_the_status_page_lags(rig, requirement, field):
    rig.hide_stores(rig.status_address(field))
    rig.inject("dma0", "late", 3_000_000)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == requirement


@pytest.mark.parametrize("field", ["count", "cause", "context_id", "descriptor"])
def test_a_fault_is_not_recorded_in_full(rig, field):
    rig.hide_stores(rig.status_address("fault") + FaultRecord.offset_of(field))
    assert rig.verdict(lambda: rig.queue.submit(rig.copy.replace(rows=0))) == "FAULT-001"


def test_a_failed_job_is_reported_as_a_success(rig):
    rig.inject("dma0", "error")
    rig.alter_completion(status=Status.OK)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "FAULT-002"


def test_a_quarantined_queue_runs_a_command(rig):
    rig.inject("dma0", "error")
    rig.queue.submit(rig.copy).wait()
    rig.alter_completion(status=Status.OK)
    assert rig.verdict(lambda: rig.queue.submit(Nop())) == "FAULT-004"


def test_a_slow_job_is_taken_for_a_hang(rig):
    rig.hide(JobHung)
    rig.inject("dma0", "hang")
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "WDOG-003"


def test_a_job_is_stopped_before_its_deadline(rig):
    rig.inject("dma0", "late", 500_000)
    rig.alter_descriptor(deadline_cycles=400_000)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy, deadline_cycles=1000)) == "WDOG-003"


def test_a_job_outlives_its_deadline(rig):
    rig.inject("dma0", "late", 3_000_000)
    rig.alter_descriptor(deadline_cycles=1000)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "WDOG-001"


def test_a_hang_goes_unnoticed(rig):
    rig.inject("dma0", "late", 5_000_000)
    rig.on(JobStarted, lambda e: [e, JobHung(e.cycle, e.source)] if e.source == "dma0" else None)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "WDOG-002"


def test_a_job_without_an_interrupt_goes_unnoticed(rig):
    rig.inject("dma0", "late", 9_000_000)
    ended = lambda e: JobEnded(e.cycle, e.source, JobOutcome.ERROR, 0, False, "", True)  # noqa: E731
    rig.on(JobStarted, lambda e: [e, ended(e)] if e.source == "dma0" else None)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "WDOG-004"


@pytest.mark.parametrize(
    ("requirement", "real", "seen"),
    [
        ("WDOG-005", 1000, 500_000),
        ("WDOG-005", 5_000_000, 1000),
        ("WDOG-006", 1000, 0),
        ("WDOG-006", 5_000_000, 0),
    ],
)
def test_a_wait_times_out_early_or_late(rig, requirement, real, seen):
    rig.alter_descriptor(deadline_cycles=seen)
    assert (
        rig.verdict(lambda: rig.queue.wait_for(rig.token, 1, deadline_cycles=real)) == requirement
    )


def test_a_wait_times_out_while_its_context_is_working(rig):
    rig.inject("dma0", "late", 3_000_000)
    rig.other.submit(rig.copy)
    rig.alter_descriptor(deadline_cycles=0)
    wait = lambda: rig.queue.wait_for(rig.token, 1, deadline_cycles=1_500_000)  # noqa: E731
    assert rig.verdict(wait) == "WDOG-006"


@pytest.mark.parametrize(
    ("requirement", "real", "seen"),
    [("TOKEN-002", 0, 1), ("TOKEN-003", 1, 0), ("TOKEN-004", 1, 2**32 - 1)],
)
def test_a_wait_ends_wrongly(rig, requirement, real, seen):
    rig.alter_descriptor(TokenWait(token=rig.token.handle, value=seen))
    assert (
        rig.verdict(lambda: rig.queue.wait_for(rig.token, real, deadline_cycles=9000))
        == requirement
    )


def test_a_signal_inside_a_call_does_not_release_a_waiter(rig):
    gate = rig.context.token()
    records = (TokenSignal(token=rig.token.handle, value=1), TokenWait(token=gate.handle, value=1))
    rig.other.call(rig.commands(*records), deadline_cycles=9_000_000)
    rig.alter_descriptor(TokenWait(token=rig.token.handle, value=1))
    wait = lambda: rig.queue.wait_for(rig.token, 2, deadline_cycles=9_000_000)  # noqa: E731
    assert rig.verdict(wait) == "TOKEN-003"


@pytest.mark.parametrize(
    ("requirement", "counter"),
    [
        ("COUNT-001", Counter.TIME),
        ("COUNT-002", Counter.QUEUE_COMMANDS),
        ("COUNT-002", Counter.CONTEXT_DMA_JOBS),
    ],
)
def test_a_wrong_counter(rig, requirement, counter):
    rig.alter_completion(value=1)
    assert rig.verdict(lambda: rig.queue.submit(ReadCounter(counter=counter))) == requirement


@pytest.mark.parametrize(
    ("requirement", "sequence", "value"), [("CANCEL-001", 0, 0), ("CANCEL-003", 1, 1)]
)
def test_a_cancel_returns_the_wrong_answer(rig, requirement, sequence, value):
    rig.other.wait_for(rig.token, 1)
    rig.device.run(100_000)
    rig.alter_completion(value=value)
    cancel = Cancel(queue=rig.other.handle, queue_generation=1, sequence=sequence)
    assert rig.verdict(lambda: rig.queue.submit(cancel)) == requirement


def test_a_cancelled_wait_goes_on(rig):
    rig.other.wait_for(rig.token, 1, deadline_cycles=9_000_000)
    rig.device.run(100_000)
    cancel = Cancel(queue=rig.other.handle, queue_generation=1, sequence=5)
    rig.alter_descriptor(cancel.replace(sequence=0))
    rig.alter_completion(value=1)
    assert rig.verdict(lambda: rig.queue.submit(cancel)) == "CANCEL-002"


def swap_records(rig, commands, *seen):
    """The monitors find these records, and the firmware those that are in the buffer."""
    real = commands.read()

    def rule(event):
        if event.accesses[0].address in range(
            commands.physical_address, commands.physical_address + len(real)
        ):
            return []
        rig.ddr.write(commands.physical_address, b"".join(seen))
        rig.tap.show(event)
        rig.ddr.write(commands.physical_address, real)
        return []

    rig.on(WatchedAccesses, rule)


@pytest.mark.parametrize(
    ("requirement", "seen"),
    [("CALL-003", b"\1\0\0\0"), ("CMD-003", b"\x13\0\4\0"), ("CMD-006", b"\1\1\4\0")],
)
def test_a_bad_record_is_passed_over(rig, requirement, seen):
    commands = rig.commands(Nop(), Nop())
    swap_records(rig, commands, Nop().encode(), seen)
    assert rig.verdict(lambda: rig.queue.call(commands)) == requirement


def test_a_record_does_not_wait_at_a_barrier(rig):
    rig.inject("dma0", "late", 200_000)
    fill = rig.fill.replace(destination=TENSOR_HANDLE).encode(CommandFlag.ASYNC)
    commands = rig.commands(fill, Nop(), rig.copy.encode(CommandFlag.ASYNC))
    real = commands.read()

    def rule(event):
        if event.source == "dma0":
            rig.ddr.write(commands.physical_address + len(fill), Barrier().encode())
            rig.tap.show(event)
            rig.ddr.write(commands.physical_address, real)
            return []
        return None

    rig.on(JobStarted, rule)
    assert rig.verdict(lambda: rig.queue.call(commands)) == "CALL-007"


def test_a_loop_does_not_step(rig):
    fill = rig.fill.replace(row_bytes=4).encode(CommandFlag.STEPPED)
    commands = rig.commands(Loop(iterations=2, body_bytes=32, destination_step=4), fill)
    first = []

    def rule(event):
        if event.source.startswith("dma"):
            first.append(event.job)
            return [dataclasses.replace(event, job=first[0])]
        return None

    rig.on(JobStarted, rule)
    assert rig.verdict(lambda: rig.queue.call(commands)) == "ENG-001"
    assert len(first) == 2


@pytest.mark.parametrize(("requirement", "changes"), [(None, {}), ("ENG-002", {"row_bytes": 65})])
def test_a_rewritten_call_may_do_anything_inside_its_context(rig, requirement, changes):
    commands = rig.commands(TokenWait(token=rig.token.handle, value=1), rig.fill)
    call = rig.queue.submit(Call(buffer=commands.handle, body_bytes=commands.size_bytes))
    rig.device.run(200_000)
    commands.write(rig.fill.replace(pattern=5).encode(), 12)
    rig.alter_job(**changes)
    rig.monitors.broken_duties.remove("HOST-006")
    assert rig.verdict(lambda: (rig.other.signal(rig.token, 1), call.check())) == requirement
