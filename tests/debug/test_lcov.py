"""The rules by which lcov 2 refuses a file. lcov 1 has none of them."""

import re

import pytest

from ringcheck.debug.coverage import lcov, measure
from ringcheck.machine.image import load_image
from ringcheck_firmware.reference import IMAGE_PATH
from support.debugged import COMPILERS, program_image
from support.firmware import needs_gcc
from support.virt import gcc, on_virt


def assert_consistent(text):
    records = text.split("end_of_record\n")[:-1]
    assert records
    for record in records:
        lines = {int(n): int(ran) for n, ran in re.findall(r"^DA:(\d+),(\d)$", record, re.M)}
        counts = {name: int(ran) for ran, name in re.findall(r"^FNDA:(\d),(.+)", record, re.M)}
        functions = [(int(n), name) for n, name in re.findall(r"^FN:(\d+),(.+)", record, re.M)]
        assert sorted(name for _, name in functions) == sorted(counts)
        assert f"FNF:{len(counts)}\nFNH:{sum(counts.values())}\n" in record
        assert f"LF:{len(lines)}\nLH:{sum(lines.values())}\n" in record
        starts = sorted({line for line, _ in functions})
        assert min(lines) > 0
        assert set(starts) <= set(lines)
        # A function reaches to the next one, and those that begin on one line count as one.
        for start, end in zip(starts, [*starts[1:], max(lines) + 1], strict=False):
            ran = any(counts[name] for line, name in functions if line == start)
            assert ran == any(lines.get(line) for line in range(start, end)), record


@pytest.mark.parametrize("compiler", [None, *COMPILERS])
def test_functions_agree_with_their_lines_whatever_ran(compiler):
    image = program_image(compiler, "-g -O2") if compiler else load_image(IMAGE_PATH)
    spans = [(span.start, span.end) for span in image.line_ranges()]
    for executed in ([], spans[::7], spans):
        assert_consistent(lcov(measure(image, executed)).decode())


@needs_gcc
def test_a_function_is_not_credited_with_other_code_among_its_lines(tmp_path):
    (tmp_path / "a.c").write_text(
        "void idle(void)\n{\n}\n"
        "void _start(void) {\n"
        "#line 2\n    *(volatile int *)0x100000 = 0x5555;\n#line 6\n}\n"
    )
    elf = gcc(tmp_path / "a.elf", "-Wl,-Ttext=0x80000000", tmp_path / "a.c")
    assert on_virt(elf, "--coverage", tmp_path / "a.info").status == 0
    assert_consistent(text := (tmp_path / "a.info").read_text())
    assert "FNDA:0,idle\n" in text
    assert "DA:2,1\n" in text
