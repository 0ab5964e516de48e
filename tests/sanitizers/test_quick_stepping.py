"""The sanitizers' fast path must leave what the whole stepper leaves, tags included."""

import pytest

from ringcheck import Settings
from ringcheck.cpu.bindings import PAGE_BYTES
from ringcheck.fuzz.worker import Worker
from ringcheck.machine.machine import Machine
from ringcheck.target.bench import Bench
from support.memory_bugs import PROGRAM, build
from support.programs import MIXED, compile_program, small_platform


def state_of(machine):
    core = machine._core
    pages = {
        page: core.arena[page * PAGE_BYTES : (page + 1) * PAGE_BYTES]
        for page in core.written_pages()
    }
    return bytes(core.hart), machine.edges.tobytes(), core.executed_ranges(), pages


def assert_same_when_traced(run):
    """A trace keeps every instruction off the fast path."""
    quick, traced = run(lambda machine: None), run(lambda machine: machine.debug.trace(len))
    assert state_of(quick) == state_of(traced)


def test_fuzz_cases_on_the_reference_firmware():
    def run(prepare):
        worker = Worker(Settings().load(), 1)
        corpus, machine = worker.new_corpus(1), worker.runner.bench.machine
        prepare(machine)
        steps = [step for _ in range(3) for step in corpus.next_case(worker.runner.playable)]
        worker.runner.run(steps)
        return machine

    assert_same_when_traced(run)


@pytest.mark.parametrize("level", ["-O0", "-Os"])
def test_a_program_with_a_heap_and_unwritten_bytes(tmp_path, level):
    settings = Settings(image=build(tmp_path, PROGRAM, flags=level), platform="virt", sanitize=True)

    def run(prepare):
        bench = Bench(settings.load(needs_host=False))
        prepare(bench.machine)
        bench.begin().finish()
        return bench.machine

    assert_same_when_traced(run)


def test_a_loop_that_changes_its_own_instruction():
    assembly = """
        li t0, MIXED
        jr t0
    .section .mixed, "awx"
    .option norvc
        la s1, 1f
        li s2, 1 << 20
    1:  addi a0, a0, 0
        lw t0, 0(s1)
        add t0, t0, s2
        sw t0, 0(s1)
        j 1b
    """

    def run(prepare):
        machine = Machine(small_platform(), sanitized=True)
        machine.load(compile_program(assembly, ""))
        prepare(machine)
        machine.run(max_instructions=1000)
        assert MIXED <= machine.pc < MIXED + PAGE_BYTES
        return machine

    assert_same_when_traced(run)
