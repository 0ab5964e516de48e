"""The DWARF reader: what it reads, how little of it, and against pyelftools' own decoding."""

import io
import itertools
import posixpath

import pytest
from elftools.elf.elffile import ELFFile

from ringcheck.debug.post_mortem import PostMortem
from ringcheck.machine import debug_info, dwarf, dwarf_frames, dwarf_lines
from ringcheck.machine.crash_state import keep_crash_state
from ringcheck.machine.debug_info import DebugInfo
from ringcheck.machine.image import load_image
from ringcheck_firmware.reference import IMAGE_PATH
from support import debugged
from support.debugged import WITH_CFI, line_of, program_image
from support.firmware import needs_gcc
from support.kernel_pages import page_address
from support.npu import npu_bench, sample_scenario


def spy(monkeypatch, owner, name):
    """The objects on which a method is called."""
    callers, method = [], getattr(owner, name)
    monkeypatch.setattr(
        owner, name, lambda self, *rest: (callers.append(self), method(self, *rest))[1]
    )
    return callers


def test_a_report_reads_only_the_units_and_frames_that_it_shows(monkeypatch):
    tables = spy(monkeypatch, dwarf_lines.LineTable, "sequences")
    units = spy(monkeypatch, dwarf.Unit, "_entries")
    frames = spy(monkeypatch, dwarf_frames.FrameDescription, "_decoded")
    image = load_image(IMAGE_PATH)
    bench = npu_bench(image)
    machine, run = bench.machine, bench.machine.run_directly

    def run_to_kernel(*limits):
        stop = run(*limits)
        if machine.pc == page_address("conv_2d") and stop.reason.name == "BREAKPOINT":
            raise KeyboardInterrupt
        return stop

    machine.debug.set_breakpoints([page_address("conv_2d")])
    machine.debug.run_instead = run_to_kernel
    with pytest.raises(KeyboardInterrupt):
        bench.play(sample_scenario())
    backtrace = [
        each for each in PostMortem(keep_crash_state(machine)).backtrace if not each.inlined
    ]

    def names(of_units):
        return sorted(posixpath.basename(each._text(each._top[dwarf._NAME])) for each in of_units)

    shown = sorted({posixpath.basename(each.file) for each in backtrace})
    assert "conv_2d.c" in shown
    assert names(units) == shown
    assert len(shown) <= len(tables) <= len(shown) + 2 < len(image.debug_info._dwarf.units) / 3
    assert 2 < len(frames) <= len(backtrace)


def rows_by_pyelftools(data):
    found = ELFFile(io.BytesIO(data)).get_dwarf_info(relocate_dwarf_sections=False)
    for unit in found.iter_CUs():
        program = found.line_program_for_CU(unit)
        files = [None] * (program["version"] < 5) + [each.name for each in program["file_entry"]]
        rows = (entry.state for entry in program.get_entries() if entry.state)
        for row, after in itertools.pairwise(rows):
            if row.line and not row.end_sequence and 1 << 31 <= row.address < after.address:
                yield row.address, after.address, files[row.file].decode(), row.line


@pytest.mark.parametrize(
    ("compiler", "version"),
    [("zig", 4), ("zig", 5), *(pytest.param("gcc", n, marks=needs_gcc) for n in (2, 5))],
)
def test_lines_are_those_that_pyelftools_decodes(compiler, version):
    image = program_image(compiler, f"{WITH_CFI} -O2 -gdwarf-{version}")
    ours = [(e.start, e.end, posixpath.basename(e.file), e.line) for e in image.line_ranges()]
    assert len(ours) > 50
    assert ours == sorted(rows_by_pyelftools(image.data))


def described(image):
    """Without the folder that it was built in."""
    info = image.debug_info
    code = range(image.entry, image.segments[0].end, 2)
    return [([*map(str, info.inline_chain(pc))], info.frame_rule(pc)) for pc in code]


@needs_gcc
@pytest.mark.parametrize("flag", ["-gdwarf-4", "-gdwarf64", "-gz", "-gz=zlib-gnu"])
def test_each_encoding_says_the_same(flag):
    plain = f"{WITH_CFI} -O2 -gdwarf-5"
    assert described(program_image("gcc", f"{plain} {flag}")) == described(
        program_image("gcc", plain)
    )


@needs_gcc
def test_code_at_address_zero_is_told_from_discarded_code():
    image = program_image("gcc", f"{WITH_CFI} -O2 -gdwarf-5", base=0)
    assert str(image.locate(0)) == "_start (start.S:5)"
    assert "discarded" not in {each.name for each in image.debug_info.functions}


@needs_gcc
def test_a_function_that_another_unit_declares_has_its_file():
    image = program_image("gcc", f"{WITH_CFI} -O2 -flto -Wl,-u,on_trap,-u,main")
    (serve,) = (each for each in image.debug_info.functions if each.name == "serve")
    assert (posixpath.basename(serve.file), serve.line) == ("program.c", line_of("serve") - 1)


def test_an_eh_frame_section_gives_the_rules_of_debug_frame(tmp_path, monkeypatch):
    monkeypatch.setattr(
        debugged, "LINKER_SCRIPT", debugged.LINKER_SCRIPT.replace("*(.eh_frame*)", "")
    )
    elf = debugged.build_in(tmp_path, "zig", "-g -O2 -fasynchronous-unwind-tables", cfi=False)
    rules = [
        [rule for _, rule in described(image) if rule]
        for image in (load_image(elf), program_image("zig", f"{WITH_CFI} -O2 -gdwarf-5"))
    ]
    assert any(rule.saved for rule in rules[0])
    assert rules[0] == rules[1]


def test_data_that_keeps_the_reader_busy_reads_as_absent(monkeypatch):
    monkeypatch.setattr(debug_info, "PARSE_CPU_SECONDS", 0.1)
    monkeypatch.setattr(debug_info, "PARSE_CPU_SECONDS_PER_MIB", 0)
    monkeypatch.setattr(dwarf, "read_abbreviations", lambda *_: itertools.repeat((0, None)))
    info = DebugInfo(IMAGE_PATH.read_bytes())
    assert str(info.locate(page_address("conv_2d"))) == "kernel_conv_2d"
    assert info.line_ranges == ()
