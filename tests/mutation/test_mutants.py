"""Which mutants an image has, and that each differs from it only as it says."""

from dataclasses import replace

import pytest

from ringcheck.debug.instructions import decode
from ringcheck.machine.image import Segment, parse_image
from ringcheck.mutation.changes import Change, InstructionBits, changes_of, respelled
from ringcheck.mutation.mutants import ImageCode, patched_setup
from ringcheck.mutation.trial import CasePlayer, TrialOrder, TrialRunner
from ringcheck.target.interface import Target
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.image import ImageHeader, is_intact, page_table, read_header
from support.npu import npu_setup

SETUP = npu_setup()


@pytest.fixture(scope="module")
def code():
    return ImageCode(SETUP)


def text(encoding):
    return str(decode(encoding.data, 0x1000, SETUP.platform.cpu))


@pytest.mark.parametrize(
    ("bits", "original", "mutants"),
    [
        (0x00B50463, "beq a0, a1, 0x1008", "bne a0, a1, 0x1008; beqz zero, 0x1008; nop"),
        (
            0xFEB56EE3,
            "bltu a0, a1, 0xffc",
            "bgeu a0, a1, 0xffc; beqz zero, 0xffc; nop; bgeu a1, a0, 0xffc",
        ),
        (0xD101, "c.beqz a0, 0xf00", "c.bnez a0, 0xf00; c.j 0xf00; c.nop"),
        (0xED7D, "c.bnez a0, 0x10fe", "c.beqz a0, 0x10fe; c.j 0x10fe; c.nop"),
        (0x00B50023, "sb a1, 0(a0)", "nop"),
        (0xC10C, "c.sw a1, 0(a0)", "c.nop"),
        (0x880C, "c.sb a1, 0(s0)", "c.nop"),
        (0x008000EF, "jal 0x1008", "nop"),
        (0x9502, "c.jalr a0", "c.nop"),
        (0x00030067, "jr t1", "ret"),
        (0x0FF0000F, "fence", "nop"),
        (0x0000100F, "fence.i", "nop"),
        (0x7FF00513, "addi a0, zero, 0x7ff", "addi a0, zero, 0x7fe"),
        (0x41F55513, "srai a0, a0, 0x1f", "srai a0, a0, 0x1e"),
        (0x557D, "c.li a0, -1", "c.li a0, 0; c.li a0, -2"),
        (0x0506, "c.slli a0, 1", "c.slli a0, 2; c.nop"),
        (0x60051513, "clz a0, a0", ""),
        (0x1141, "c.addi sp, -0x10", ""),
        (0x00058513, "mv a0, a1", ""),
        (0x4108, "c.lw a0, 0(a0)", ""),
        (0x9002, "c.ebreak", ""),
        (0x8082, "c.jr ra", ""),
        (0xA021, "c.j 0x1008", ""),
    ],
)
def test_the_changes_of_an_instruction(bits, original, mutants):
    assert text(InstructionBits(bits)) == original
    assert "; ".join(text(new) for _, new in changes_of(InstructionBits(bits), False)) == mutants


def test_only_operands_that_commute_are_swapped():
    assert text(respelled(InstructionBits(0x00C58533))) == "add a0, a2, a1"
    assert [respelled(InstructionBits(bits)) for bits in (0x40C58533, 0x00C59533, 0xFEB56EE3)] == [
        None
    ] * 3


def test_data_and_saves_of_registers_are_left_alone(code):
    assert [site.address for site in code.sites[:2]] == [0, ImageHeader.size_bytes]
    dropped = [each.site for each in code.mutants if each.change is Change.DROP_STORE]
    saving_ra = {site.function for site in dropped if text(site.encoding).startswith("c.swsp ra")}
    assert len(dropped) > 500
    assert not saving_ra


def test_a_seed_fixes_the_sample_and_a_larger_one_extends_it(code):
    assert code.sample(20, 1) == code.sample(50, 1)[:20] != code.sample(20, 2)
    assert len({each.name for each in code.sample(10**6, 1)}) == len(code.mutants)


def test_a_mutant_is_a_whole_image_with_its_checksums_right(code):
    image = patched_setup(SETUP, code.harmless_patches()).image
    flat = image.flatten(0)
    assert flat == parse_image(image.data, "mutant").flatten(0) != SETUP.image.flatten(0)
    assert all(is_intact(page, flat) for page in page_table(read_header(flat, "mutant"), flat))


def test_a_mutant_in_a_page_is_caught_only_by_a_case_that_shows_it(code):
    player = CasePlayer(SETUP, ())
    numbers = {player.name(number): number for number in range(len(player.cases))}
    cases = numbers["RING-002 one_completion_each"], numbers["COMP-011 additions"]
    flips = (each for each in code.mutants if each.change is Change.FLIP_BRANCH)
    patches = (next(each for each in flips if each.site.function == "combine").patch,)
    trials = TrialRunner((), frozenset())
    assert trials.run(SETUP, TrialOrder(patches, cases[:1])).catch is None
    assert trials.run(SETUP, TrialOrder(patches, cases)).catch.case == "COMP-011 additions"


def test_a_repair_outside_the_image_is_refused():
    class Astray(Target):
        repair_checksums = classmethod(lambda *_: [Segment(0x7000_0000, b"1234", "sum")])
        name, messages, open_session = "ring", {}, None

    with pytest.raises(InputError, match=r"segment sum .* is not within"):
        patched_setup(replace(SETUP, target=Astray), ())
