"""The core's fast paths must give what stepping gives."""

import pytest

from support.manners import assert_same_as_stepped
from support.programs import boot

IN_ONE_PAGE = """
    li t0, MIXED
    jr t0
.section .mixed, "awx"
.option norvc
"""


@pytest.mark.parametrize("pages", [1, 8])
@pytest.mark.parametrize("round_count", [200, 5000])
def test_a_stray_store_changes_the_next_instruction_of_a_hot_loop(pages, round_count):
    """The loop stores beside itself and elsewhere, and one round stores into itself."""
    assembly = f"""{IN_ONE_PAGE}
        li s0, {round_count}
        la s1, 3f
        la s2, 2f
        sub s2, s2, s1
        lw s3, 0(s1)
    1:  addi s0, s0, -1
        seqz t0, s0
        mul t0, t0, s2
        add t0, t0, s1
        sw s3, 0(t0)
    2:  addi a0, a0, 1
        andi t1, s0, {pages - 1}
        slli t1, t1, 12
        li t2, RAM
        add t1, t1, t2
        lw t2, 0(t1)
        add t2, t2, a0
        sw t2, 0(t1)
        j 1b
    3:  addi a0, a0, 100
    """
    assert_same_as_stepped(assembly, 14 * round_count + 500)


def test_a_fill_runs_over_its_own_loop():
    assembly = f"""{IN_ONE_PAGE}
        li a0, MIXED + 0x1000
    1:  sb zero, -1(a0)
        addi a0, a0, -1
        j 1b
    """
    assert_same_as_stepped(assembly, 13_000)


def test_code_that_was_written_as_data_beside_a_hot_loop_runs():
    assembly = f"""{IN_ONE_PAGE}
        la s1, 3f
    4:  li s0, 300
    1:  lw t0, 0(s1)
        li t1, 1 << 20
        add t0, t0, t1
        sw t0, 0(s1)
        addi s0, s0, -1
        bnez s0, 1b
        jal 3f
        j 4b
    3:  addi a0, a0, 0
        ret
    """
    assert_same_as_stepped(assembly, 100_000)


def test_edges_are_counted_again_after_they_are_cleared():
    machine = boot("1: addi a0, a0, 1; j 1b")
    machine.run(10_001)
    machine.clear_edges()
    machine.run(200)
    assert machine.edges.max() == 100


@pytest.mark.parametrize("loop", ["j .", "jal .", "beqz a0, ."])
@pytest.mark.parametrize("instructions", [20, 1000])
def test_a_jump_to_itself_is_counted_as_if_it_ran(loop, instructions):
    assert_same_as_stepped(f"nop; {loop}", instructions)


def test_a_jump_to_itself_is_skipped_and_recognised():
    machine = boot("spin; j .")
    machine.run(50)
    assert not machine.debug.spins_in_place
    assert machine.run(max_instructions=10**11).instructions == 10**11 + 50
    assert machine.debug.spins_in_place


@pytest.mark.parametrize(("progress", "repeats"), [("nop", 100), ("addi a0, a0, 1", 1)])
def test_a_fault_that_repeats_without_progress_is_counted(progress, repeats):
    machine = boot(f"handle_traps_at 1f; .half 0; .balign 4; 1: {progress}; mret")
    machine.run(max_instructions=4 + 2 * 100)
    assert machine.debug.repeated_faults == repeats
