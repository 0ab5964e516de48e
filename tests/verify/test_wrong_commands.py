"""Each case shows the monitors one wrong handling of a command, and names who is to blame."""

import pytest

from ringcheck_models.events import (
    JobEnded,
    JobStarted,
)
from ringcheck_protocol.commands import (
    CommandFlag,
    FullyConnected,
    Nop,
)
from ringcheck_protocol.constants import Permission, Status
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
        ("RING-004", {"reserved0": 1}),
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
    corrupt = lambda: rig.ddr.write(rig.target.physical_address + 63, b"\xee")  # noqa: E731
    rig.on(JobEnded, lambda e: corrupt() if e.injected else None)
    assert rig.verdict(lambda: rig.queue.submit(rig.copy)) == "ENG-003"
