"""Moving through a run, against a record of the same run with no debugger."""

import contextlib
import random

import numpy as np
import pytest

from ringcheck.debug.gdb import checkpoints, timeline
from ringcheck.debug.gdb.motion import Motion, Stopped
from ringcheck.debug.gdb.output import OutputPosition
from ringcheck.debug.gdb.probes import NO_PROBES, Probes, WatchHit, WatchKind, Watchpoint
from ringcheck.debug.gdb.timeline import Moment, Timeline
from ringcheck.machine.image import load_image, parse_image
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform
from ringcheck_firmware.reference import IMAGE_PATH
from support.debugger import virt_elf
from support.firmware import built_image
from support.kernel_pages import page_address
from support.npu import npu_bench, sample_scenario
from support.programs import RAM, boot
from support.virt import NO_STEPS, hostless_bench


def sample(image=None):
    bench = npu_bench(image or load_image(IMAGE_PATH))
    scenario = sample_scenario()
    return bench.machine, lambda: bench.play(scenario)


def free(machine, max_instructions=None):
    bench = hostless_bench(machine.image, machine.platform, max_instructions)
    return bench.machine, lambda: bench.play(NO_STEPS)


def guest():
    machine = Machine(load_platform("virt"))
    machine.load(parse_image(virt_elf(), "guest.elf"))
    return free(machine)


@contextlib.contextmanager
def debugging(machine, work):
    with contextlib.closing(Timeline(machine, work, OutputPosition())) as line:
        line.begin()
        yield machine, Motion(line)


def record(machine, work):
    """The outcome, each retired instruction, and the count at each trap."""
    batches = []
    machine.debug.trace(batches.append)
    outcome = work()
    entries = np.concatenate(batches)
    is_retired = entries["length"] != 0
    return outcome, entries[is_retired], np.cumsum(is_retired)[~is_retired]


@pytest.mark.parametrize("make", [sample, guest])
def test_any_moment_is_reached_in_any_order_and_the_result_is_the_same(make, monkeypatch):
    monkeypatch.setattr(timeline, "CHUNK_SECONDS", 0.001)
    monkeypatch.setattr(timeline, "WORK_PER_SNAPSHOT", 2)
    monkeypatch.setattr(checkpoints, "MAX_CHECKPOINTS", 6)
    outcome, retired, _ = record(*make())
    with debugging(*make()) as (machine, motion):
        for count in random.Random(1).sample(range(1, len(retired)), 15):
            motion.timeline.seek(Moment(count))
            last = retired[count - 1]
            found = (machine.instructions, machine.now, machine.registers[2])
            assert found == (count, last["cycle"] + 1, last["sp"])
        assert motion.timeline.finish() == outcome
        assert machine.instructions == len(retired)


def test_breakpoints_are_met_in_both_directions_across_page_ins_and_resets():
    _, retired, _ = record(*sample())
    addresses = {0, page_address("conv_2d"), page_address("fully_connected")}
    expected = [count for count in np.flatnonzero(np.isin(retired["pc"], [*addresses])) if count]
    assert {int(retired["pc"][count]) for count in expected} == addresses
    probes = Probes(frozenset(addresses))
    with debugging(*sample()) as (machine, motion):
        for count in expected:
            assert (motion.resume(probes), machine.instructions) == (Stopped.BREAKPOINT, count)
        for count in reversed([0, *expected[:-1]]):
            assert (motion.resume_back(probes), machine.instructions) == (Stopped.BREAKPOINT, count)
            assert machine.pc == retired["pc"][count]
        assert motion.resume_back(probes) is Stopped.AT_FIRST_MOMENT


@pytest.mark.parametrize("make", [sample, guest])
def test_steps_pass_over_interrupts_and_page_faults_both_ways(make):
    _, retired, traps = record(*make())
    with debugging(*make()) as (machine, motion):
        for trap in map(int, traps[:4]):
            motion.timeline.seek(Moment(trap - 2))
            path = []
            for _ in range(4):
                path.append(machine.pc)
                assert motion.step(NO_PROBES) is Stopped.STEPPED
            assert retired["pc"][trap] not in path
            assert machine.instructions > trap + 10
            for pc in reversed(path):
                assert (motion.step_back(NO_PROBES), machine.pc) == (Stopped.STEPPED, pc)
            assert machine.instructions == trap - 2


def test_steps_can_visit_every_instruction_of_a_handler():
    _, retired, traps = record(*guest())
    counts = range(traps[0] - 2, traps[0] + 40)
    with debugging(*guest()) as (machine, motion):
        motion.enters_handlers = True
        motion.timeline.seek(Moment(int(counts[0])))
        visited = set()
        while machine.instructions <= counts[-1]:
            visited.add((machine.instructions, machine.pc))
            motion.step(NO_PROBES)
        assert visited >= {(count, retired["pc"][count]) for count in counts}
        while machine.instructions > counts[0]:
            motion.step_back(NO_PROBES)
            visited.remove((machine.instructions, machine.pc))
        assert not visited


def test_a_breakpoint_in_a_handler_stops_a_step_either_way():
    _, retired, traps = record(*guest())
    trap = int(traps[0])
    probes = Probes(frozenset({int(retired["pc"][trap + 3])}))
    with debugging(*guest()) as (machine, motion):
        motion.timeline.seek(Moment(trap))
        assert (motion.step(probes), machine.instructions) == (Stopped.BREAKPOINT, trap + 3)
        motion.timeline.seek(Moment(trap))
        motion.step(NO_PROBES)
        motion.step_back(probes)
        assert (motion.step_back(probes), machine.instructions) == (Stopped.BREAKPOINT, trap + 3)


@pytest.mark.parametrize(
    ("kind", "counts"),
    [(WatchKind.WRITE, [2, 5]), (WatchKind.READ, [3]), (WatchKind.ACCESS, [2, 3, 5])],
)
def test_a_watchpoint_stops_before_its_access_in_the_direction_of_travel(kind, counts):
    program = "li a0, RAM; sw a0, 0(a0); lbu a1, 2(a0); sb a0, 1(a0); sh a0, 2(a0); nop; nop; halt"
    probes = Probes(watchpoints=frozenset({Watchpoint(kind, RAM + 2, 1)}))
    with debugging(*free(boot(program))) as (machine, motion):
        for count in counts:
            hit = motion.resume(probes)
            assert (hit, machine.instructions) == (WatchHit(kind, RAM + 2, machine.pc), count)
            assert (motion.step(probes), machine.instructions) == (hit, count)
            motion.step(NO_PROBES)
        for count in reversed(counts):
            hit = motion.resume_back(probes)
            assert (hit.kind, machine.instructions) == (kind, count + 1)
            assert (motion.step_back(probes), machine.instructions) == (hit, count + 1)
            motion.step_back(NO_PROBES)
        assert motion.resume_back(probes) is Stopped.AT_FIRST_MOMENT


def test_a_trap_with_no_handler_stops_at_the_instruction_that_took_it():
    with debugging(*free(boot("li a0, 0x3000000; csrw mtvec, a0; nop; lw a0, 0(a0)"))) as pair:
        machine, motion = pair
        assert (motion.resume(NO_PROBES), machine.instructions) == (Stopped.FAILED, 4)
        assert machine.debug.read_csr(0x342) == 0
        assert motion.step(NO_PROBES) is Stopped.AT_LAST_MOMENT
        assert machine.debug.read_csr(0x342) != 0
        assert motion.resume(NO_PROBES) is Stopped.EXITED


def test_a_violation_stops_before_the_register_write_that_it_names():
    image = built_image(("resident/engine.c", "    cpu_fence();\n", ""))
    failure = sample(image)[1]().failure
    with debugging(*sample(image)) as (machine, motion):
        assert motion.resume(NO_PROBES) is Stopped.FAILED
        assert (machine.instructions, machine.location()) == (
            failure.instructions,
            failure.location,
        )


def test_a_write_stays_in_the_run_when_the_host_is_started_again():
    with debugging(*sample()) as (machine, motion):
        line, unused = motion.timeline, RAM + 0x7FF0
        line.seek(Moment(200_000))
        line.edit(lambda: machine.debug.poke(unused, b"\x55"))
        for count, byte in ((300_000, b"\x55"), (0, b"\0"), (199_999, b"\0"), (200_000, b"\x55")):
            line.seek(Moment(count))
            assert machine.debug.peek(unused, 1) == byte
