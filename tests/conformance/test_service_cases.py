"""The cases for the trace ring and the shared SoC fail by their own checks, on a board.

The firmware is the reference. What goes wrong is in the chip, or in what the host is shown.
"""

from dataclasses import replace

import pytest

from ringcheck.conformance.runner import ConformanceRun, Grade
from ringcheck.conformance.suite import Suite
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform
from ringcheck.targets.npu.driver.raw import request_cold_reset
from ringcheck.targets.npu.stimuli.probe import NpuProbe
from ringcheck.targets.npu.target import Npu
from ringcheck_models.cache_unit.model import CacheUnit
from ringcheck_models.clock_unit.model import ClockUnit
from ringcheck_models.data_mover.model import DataMover
from ringcheck_models.ddr_arbiter.model import DdrArbiter
from ringcheck_models.ecc_unit.model import EccUnit
from ringcheck_models.events import JobEnded
from ringcheck_models.power_controller.model import PowerController
from ringcheck_protocol import registers
from ringcheck_protocol.constants import Status
from ringcheck_protocol.control import STATUS_MAGIC, StatusPage, WaitReason
from ringcheck_protocol.mailbox import MailboxReply
from ringcheck_protocol.registers import CacheUnitRegisters as Cache
from ringcheck_protocol.registers import ClockUnitRegisters as Clock
from ringcheck_protocol.registers import EccUnitRegisters as Ecc
from ringcheck_protocol.trace import TRACE_MAGIC, TraceHeader, TraceKind, TraceRecord
from support.firmware import built_image
from support.npu import npu_bench, npu_setup


class Board:
    """It passes each record that the host reads whole through the lie for its type."""

    def __init__(self):
        self.chip = chip = Machine(load_platform("npu"))
        self.write, self.inject = chip.write, chip.inject
        self.read_register, self.write_register = chip.read_register, chip.write_register
        self.lies = {}
        self._records = range(0)

    @property
    def now(self):
        return self.chip.now

    def read(self, address, length_bytes):
        data = self.chip.read(address, length_bytes)
        shape = self._shape(address, data)
        if shape in self.lies and length_bytes == shape.size_bytes:
            return self.lies[shape](shape.unpack(data)).pack()
        return data

    def _shape(self, address, data):
        magic = int.from_bytes(data[:4], "little")
        if magic == TRACE_MAGIC:
            self._records = range(address, address + 8192)
            return TraceHeader
        if magic == STATUS_MAGIC:
            return StatusPage
        return TraceRecord if address in self._records else MailboxReply

    def wait_for_interrupt(self, max_cycles):
        self.chip.run(max_cycles, until_host_interrupt=True)
        return self.chip.host_interrupt

    def close(self):
        pass


def lie(shape, when=lambda _: True, **fields):
    def sabotage(board, _):
        board.lies[shape] = lambda record: replace(record, **fields) if when(record) else record

    return sabotage


def ignores(model, register):
    def sabotage(_, monkeypatch):
        write = model.write
        monkeypatch.setattr(
            model, "write", lambda self, at, value: at == register or write(self, at, value)
        )

    return sabotage


def reads(model, register, answer):
    def sabotage(_, monkeypatch):
        read = model.read
        monkeypatch.setattr(
            model, "read", lambda self, at: answer(self) if at == register else read(self, at)
        )

    return sabotage


def shows_control(value):
    def sabotage(board, _):
        read = board.read_register
        board.read_register = lambda at: value if at == registers.POWER_BASE else read(at)

    return sabotage


def scribbles_past_the_ring(board, _):
    read = board.read

    def read_with_scribble(address, length_bytes):
        data = read(address, length_bytes)
        is_whole_ring = data[:4] == b"RCTR" and length_bytes > TraceHeader.size_bytes
        return data[:-4] + board.now.to_bytes(4, "little") if is_whole_ring else data

    board.read = read_with_scribble


def loses_interrupts_after_a_timer_write(board, _):
    write, wait, was_timer_set = board.write_register, board.wait_for_interrupt, False

    def write_register(address, value):
        nonlocal was_timer_set
        was_timer_set = address == registers.TIMER_BASE
        write(address, value)

    def wait_for_interrupt(max_cycles):
        if not was_timer_set:
            return wait(max_cycles)
        board.chip.run(max_cycles)
        return False

    board.write_register, board.wait_for_interrupt = write_register, wait_for_interrupt


def hides_resume(board, _):
    def hide(page):
        queues = [
            replace(each, wait_reason=0) if each.wait_reason == WaitReason.RESUME else each
            for each in page.queues
        ]
        return replace(page, queues=tuple(queues))

    board.lies[StatusPage] = hide


def finds_no_corrupted_operand(_, monkeypatch):
    monkeypatch.setattr(EccUnit, "_fail_if_corrupted", lambda *_: None)


def repairs_nothing(board, monkeypatch):
    ignores(EccUnit, Ecc.RENEW_BYTES)(board, monkeypatch)
    monkeypatch.setattr(EccUnit, "_repair", lambda *_: None)


def resets_at_an_error(board, _):
    board.inject = lambda *_: board.chip.inject("reset", "warm_reset")


def is_a(kind):
    return lambda record: record.kind == kind


# For each requirement, what goes wrong and the case that must notice.
SABOTAGES = [
    ("TRACE-001", lie(TraceHeader, version=0), "new_rings"),
    ("TRACE-002", scribbles_past_the_ring, "only_free_slots"),
    ("TRACE-003", lie(TraceHeader, lost=2**32 - 3), "events_are_counted"),
    ("TRACE-004", lie(TraceRecord, correlation_id=0), "commands_of_every_queue"),
    ("TRACE-004", lie(TraceRecord, is_a(TraceKind.JOB_STARTED), value=0), "jobs_of_a_call"),
    (
        "TRACE-004",
        lie(TraceRecord, is_a(TraceKind.FAULT), kind=0x70),
        "failed_job_and_bad_doorbell",
    ),
    (
        "TRACE-005",
        lie(TraceRecord, is_a(TraceKind.JOB_ENDED), timestamp=7),
        "timestamps_across_the_wrap",
    ),
    ("TRACE-005", lie(TraceRecord, is_a(TraceKind.CLOCK_SYNC), value=0), "reference_past_32_bits"),
    ("TRACE-006", lie(TraceRecord, is_a(TraceKind.CLOCK_SYNC), detail=800), "frequency_changes"),
    ("TRACE-007", lie(TraceRecord, is_a(TraceKind.WAIT), kind=0x70), "waits_for_a_slot_and_a_job"),
    ("TRACE-008", loses_interrupts_after_a_timer_write, "half_full"),
    (
        "SHARE-001",
        reads(DataMover, registers.EngineRegisters.PROGRESS, lambda _: 0),
        "ddr_is_crowded",
    ),
    ("SHARE-002", ignores(DdrArbiter, 4), "each_priority_on_each_channel"),
    (
        "CLOCK-001",
        reads(ClockUnit, Clock.ENGINE_NOW, lambda clock: clock.soc.now % 2**32),
        "jobs_that_would_end_in_time",
    ),
    ("CLOCK-002", lie(StatusPage, throttle=1), "clock_changes"),
    (
        "POWER-001",
        lie(MailboxReply, lambda reply: reply.status == Status.BUSY, status=0),
        "busy_with_a_job",
    ),
    ("POWER-002", ignores(PowerController, 0), "gated_throughout"),
    ("POWER-004", hides_resume, "commands_wait"),
    ("POWER-005", shows_control(1), "all_is_as_it_was"),
    ("POWER-006", shows_control(1), "reset_while_suspended"),
    ("ECC-001", finds_no_corrupted_operand, "corrupted_before_or_during_a_job"),
    ("ECC-002", reads(EccUnit, Ecc.FAILED_ENGINES, lambda _: 0), "cause_and_cure"),
    ("ECC-002", reads(EccUnit, Ecc.FAILED_ENGINES, lambda _: 0xFFFF), "cause_and_cure"),
    ("ECC-003", repairs_nothing, "new_share_over_corrupted_bytes"),
    ("ECC-004", resets_at_an_error, "corrupted_slots"),
    ("ECC-005", ignores(EccUnit, Ecc.SCRUB), "errors_in_one_word"),
    ("ECC-006", lie(StatusPage, uncorrectable_errors=0), "errors_are_counted"),
    ("CACHE-001", ignores(CacheUnit, Cache.INVALIDATE), "changed_source"),
]


@pytest.mark.parametrize(("requirement", "sabotage", "case"), SABOTAGES)
def test_a_broken_requirement_fails_in_the_case_that_provokes_it(
    monkeypatch, requirement, sabotage, case
):
    board = Board()
    sabotage(board, monkeypatch)
    (finding,) = ConformanceRun(npu_setup(built_image(), board=board)).results([requirement])
    assert finding.grade in (Grade.FAILED, Grade.WARNING)
    assert finding.breach.case.name == case


def test_an_honest_board_passes_and_is_left_as_it_was():
    board = Board()
    chosen = ["TRACE-005", "SHARE-001", "CLOCK-002", "CACHE-001"]
    findings = ConformanceRun(npu_setup(built_image(), board=board)).results(chosen)
    assert {(each.grade, each.reason) for each in findings} == {(Grade.PASSED, "")}
    request_cold_reset(board)
    clock = board.chip.blocks["clock"]
    assert (clock.mhz, clock.throttle) == (800, 1)
    assert board.read_register(registers.CACHE_BASE + Cache.COHERENT) == 1


def test_the_jobs_that_share_are_really_slowed():
    stalls = []

    def observe(bench):
        bench.machine.subscribe(JobEnded, lambda event: stalls.append(event.stalls))

    for case, cause in zip(
        Suite(Npu).cases["SHARE-001"],
        ("bank_conflict", "bank_conflict", "ddr_traffic"),
        strict=True,
    ):
        stalls.clear()
        case.play(NpuProbe(npu_bench(monitors=False, observe=observe).begin()))
        assert max(getattr(each, cause) for each in stalls) > 1000, case.name
