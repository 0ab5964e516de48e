"""Real gdb, connected by the command that the server suggests."""

import re
from pathlib import Path

import numpy as np
import pytest

from ringcheck_firmware.reference import SOURCE_FOLDER
from support.command_line import ringcheck
from support.debugger import needs_gdb, serving, virt_elf
from support.firmware import built_elf
from support.kernel_pages import page_address
from support.qemu import assemble

pytestmark = needs_gdb

KWS = Path(__file__).parents[3] / "shared/models/kws_ref_model.tflite"
STRAY_STORE = "if (queue->sequence == 1) queue->generation += 4;"
BROKEN = (
    "resident/ring.c",
    "    queue->work.is_started = true;\n",
    f"    queue->work.is_started = true;\n    {STRAY_STORE}\n",
)


def instruction(counts):
    return int(re.match(r"instruction ([\d,]+),", counts)[1].replace(",", ""))


def test_gdb_runs_back_from_a_failed_invariant_to_the_store_that_caused_it(tmp_path):
    image = tmp_path / "broken fw.elf"
    image.write_bytes(built_elf(BROKEN))
    plain = ringcheck("run", image, "--json")
    failure = plain.json["failure"]
    with serving("run", image, "--json") as server:
        stop, at, failed, stack, _, found, store, stored, again, _, end = server.gdb(
            "continue",
            "x/i $pc",
            "monitor counts",
            "backtrace",
            "watch -l queues[1].generation",
            "reverse-continue",
            "x/i $pc",
            "monitor counts",
            "continue",
            "delete",
            "continue",
        )
        ran = server.finish()
    assert f"FAILED {failure['requirement']}" in stop
    assert failure["observed"] in stop
    assert "SIGABRT" in stop
    assert failure["location"] in failed
    assert re.search(r"\bs[bhw]\b", at)
    assert re.search(r"#0 .*ring_complete.*firmware_main", stack, re.DOTALL)
    line = (SOURCE_FOLDER / BROKEN[0]).read_text().splitlines(True).index(BROKEN[1]) + 2
    assert re.search(rf"Old value = 5\nNew value = 1\n.*ring_take_descriptor.*ring.c:{line}", found)
    assert re.search(r"\bsh\b", store)
    assert instruction(stored) < instruction(failed) - 100
    assert "Old value = 1\nNew value = 5" in again
    assert "SIGABRT" in end
    assert (ran.status, ran.json) == (1, plain.json)


def test_paged_code_is_debugged_like_any_other():
    page = page_address("conv_2d")
    commands = {
        "x/2i kernel_conv_2d": r"<kernel_conv_2d>:\s+add",
        "monitor pages": rf"{page:#010x}  - +kernel_conv_2d",
        "tbreak kernel_conv_2d": "paged/conv_2d.c",
        "continue": r"kernel_conv_2d \(.*\n\d+\s+.*conv",
        "monitor  pages": rf"{page:#010x}  resident +kernel_conv_2d",
        "monitor queues": r"\n0 +ACTIVE +1 +1 +0 ",
        "monitor log": "epoch 1, after a cold reset",
        "monitor devices remap": rf"SLOT\S* +{page | 1:#010x}",
        "info registers mcause priv": r"mcause +0x1\s.*\n.*Machine",
        "print/x *(unsigned *)0x10003000 == $mcycle": "= 0x1",
        "reverse-finish": r" in run .* at paged/command/dispatch.c",
        "monitor   pages": rf"{page:#010x}  - +kernel_conv_2d",
        "step": r"kernel_conv_2d \(",
        "backtrace": r"#1 .* run_record.*\n#2 .*command_take_record",
        "finish": "Value returned is .* RC_STATUS_OK",
        "reverse-step": r"kernel_conv_2d \(",
        "fin": "command_take_record",
        "next": r"^(?!.*trap)",
        "rwatch -l retention.epoch": "read watchpoint",
        "cont": "Value = 1",
        "delete": "",
        "break reset_entry": "",
        "c": "Breakpoint 3, reset_entry",
        "reverse-stepi": "image_header",
        "rsi": r"^(?!.*image_header)",
        "reverse-continue": "Breakpoint 3, reset_entry",
        "monitor counts": "instruction 1,",
        "rc": "No more reverse-execution history",
    }
    with serving("run") as server:
        answers = server.gdb(*commands)
        ran = server.finish()
    for (command, expected), answer in zip(commands.items(), answers, strict=True):
        assert re.search(expected, answer), (command, answer)
    assert (ran.status, ran.out) == (0, ringcheck("run").out)


def test_a_guest_s_failure_stops_at_its_store_and_a_write_makes_a_new_future(tmp_path):
    image = tmp_path / "guest.elf"
    image.write_bytes(virt_elf(code=7))
    with serving("run", image, "--platform", "virt") as server:
        stop, at, _, _, _, _, undone, _, redone, _, end = server.gdb(
            "continue",
            "x/i $pc",
            "break call_out",
            "reverse-continue",
            "set var code = 0",
            "reverse-stepi",
            "print code",
            "stepi",
            "print code",
            "delete",
            "continue",
        )
        ran = server.finish()
    assert "failure code 7" in stop
    assert re.search(r"\bsw\b", at)
    assert (undone, redone) == ("$1 = 7", "$2 = 0")
    assert "exited normally" in end
    assert ran.status == 0
    assert ran.out.startswith("begin\nend\nend\n")


@pytest.mark.skipif(not KWS.exists(), reason="../shared/models is absent")
def test_an_inference_is_the_same_after_going_back(tmp_path):
    np.save(tmp_path / "in.npy", np.load(KWS.with_suffix(".golden.npz"))["input0"][0])
    command = ("infer", KWS, "--input", tmp_path / "in.npy")
    with serving(*command) as server:
        _, last, _, earlier, _, end = server.gdb(
            *("break kernel_softmax", "continue", "break kernel_conv_2d", "reverse-continue"),
            *("delete", "continue"),
        )
        ran = server.finish()
    assert "Breakpoint 1, kernel_softmax" in last
    assert "Breakpoint 2, kernel_conv_2d" in earlier
    assert "exited normally" in end
    assert (ran.status, ran.out) == (0, ringcheck(*command).out)


@pytest.mark.parametrize(
    ("isa", "width", "member", "third"),
    [("rv32imafc", "s", "", "0x3eaaaaaa"), ("rv32gc", "d", ".double", "0x3fd5555555555555")],
)
def test_floating_point_registers_are_read_written_and_rewound(tmp_path, isa, width, member, third):
    (tmp_path / "a.S").write_text(
        f".globl _start\n_start: li t0, 0x2000; csrs mstatus, t0; li t0, 3\n"
        f"fcvt.{width}.w ft11, t0; divide: fdiv.{width} fa0, ft0, ft11; 1: j 1b"
    )
    (chip := tmp_path / "chip.toml").write_text(
        f'format = "ringcheck-platform"\nversion = 1\nextends = "virt"\ncpu.isa = "{isa}"\n'
    )
    elf = assemble(tmp_path / "a.S", tmp_path, "+f" + "+d" * (width == "d"))
    with serving("run", elf, "--platform", chip) as server:
        _, _, divisor, _, _, _, quotient, after, _, before, dividend, _ = server.gdb(
            *("break *divide", "continue", f"output $ft11{member}"),
            *(f"set $ft0{member} = 1", "set $fcsr = 0x28", "stepi"),
            *("info registers fa0", "output/x $fcsr"),
            *("reverse-stepi", "output/x $fcsr", f"output $ft0{member}", "kill"),
        )
    assert (divisor, dividend, before, after) == ("3", "1", "0x28", "0x29")
    assert f"(raw {third})" in quotient  # Rounded towards zero.
