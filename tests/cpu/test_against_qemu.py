"""Programs end with the same registers, data and record of traps on Ringcheck and on QEMU."""

import struct
from unittest import mock

import pytest

from ringcheck.cpu.engine import UnicornEngine
from ringcheck_models.block import ConsoleOutput, GuestExit
from support.instruction_streams import bit_fragment, float_fragment, random_program
from support.programs import collect
from support.qemu import PROGRAMS, assemble, needs_qemu, run_on_qemu, virt_machine

pytestmark = needs_qemu


def hex_words(data):
    return [f"{word:08x}" for (word,) in struct.iter_unpack("<I", data)]


def run_on_ringcheck(elf, manner):
    with mock.patch.object(UnicornEngine, "joins_translator", manner != "plain Unicorn"):
        machine = virt_machine(elf)
    exits, printed = collect(machine, GuestExit), collect(machine, ConsoleOutput)
    if manner == "stepped":
        machine.debug.trace(len)
    for _ in range(1000 * (manner == "stopped often")):
        machine.run(max_instructions=61)
    machine.run(max_instructions=2_000_000_000)
    assert [event.passed for event in exits] == [True], machine.location()
    return b"".join(event.data for event in printed)


def compare(source, folder, *build):
    elf = assemble(source, folder, *build)
    expected = hex_words(run_on_qemu(elf))
    assert len(expected) >= 34
    for manner in ("at once", "stepped", "stopped often", "plain Unicorn"):
        assert hex_words(run_on_ringcheck(elf, manner)) == expected, manner


def seeds(quick, total):
    marks = [[], [pytest.mark.campaign]]
    return [pytest.param(seed, marks=marks[seed >= quick]) for seed in range(total)]


@pytest.mark.parametrize("source", sorted(PROGRAMS.glob("*.S")), ids=lambda path: path.stem)
def test_a_feature_behaves_as_on_qemu(source, tmp_path):
    compare(source, tmp_path)


@pytest.mark.parametrize("seed", seeds(8, 300))
def test_a_random_stream_ends_as_on_qemu(seed, tmp_path):
    source = tmp_path / "stream.S"
    source.write_text(random_program(seed))
    compare(source, tmp_path)


@pytest.mark.parametrize("seed", seeds(3, 100))
@pytest.mark.parametrize("extended", [bit_fragment, float_fragment])
def test_a_random_stream_with_extensions_ends_as_on_qemu(extended, seed, tmp_path):
    source = tmp_path / "stream.S"
    source.write_text(random_program(seed, extended))
    compare(source, tmp_path)


@pytest.mark.campaign
def test_four_million_hard_operands_give_the_results_and_flags_of_qemu(tmp_path):
    compare(PROGRAMS / "float_arithmetic.S", tmp_path, "+c+d+zba+zbb", "-DDRAWS=20000")
