"""Whatever goes wrong under the delegate reaches the caller as an exception that says why."""

import os
import signal
import struct
import subprocess
import sys
import warnings
from unittest import mock

import pytest
from numpy.testing import assert_array_equal

from ringcheck.checks.reporter import Breach
from ringcheck.convert.artifact import npu_operator
from ringcheck.targets.npu import target
from ringcheck.targets.npu.delegate.loading import OPTIONS
from ringcheck_firmware.reference import IMAGE_PATH
from ringcheck_models.compute_core.model import ComputeCore
from ringcheck_protocol.image import ImageHeader, image_crc
from support.delegated import converted, interpreter_of, invoke, load, outputs_of
from support.firmware import platform_file
from support.manual import table_rows
from support.small_models import Sample
from support.tflite_builder import Network, tflite_schema

JUMP_OVER_HEADER, STORE_TO_ZERO = 0x0400006F, 0x00002023

BLANK_CORE = """
from ringcheck_models.compute_core.model import ComputeCore

class BlankCore(ComputeCore):
    def prepare(self, job):
        right = ComputeCore.prepare(self, job)
        return right._replace(data=bytes(len(right.data)))

DEVICES = {"compute_core": BlankCore}
"""

LIVE_AT_EXIT = """
import atexit, sys, threading
import ringcheck
from ai_edge_litert.interpreter import Interpreter, load_delegate

def interpreter():
    made = Interpreter(sys.argv[1], experimental_delegates=[delegate])
    made.allocate_tensors()
    made.invoke()
    return made

def work():
    own = interpreter()
    started.set()
    while True:
        own.invoke()

atexit.register(lambda: print(cycle[0].invoke(), "at exit"))
delegate, started = load_delegate(ringcheck.delegate_path()), threading.Event()
cycle = [interpreter(), delegate]
cycle.append(cycle)
unused = load_delegate(ringcheck.delegate_path())
view = interpreter().tensor(0)()
"""
# From Python 3.13, importing `construct` keeps `__main__` so, until `ctypes` has been torn down.
LATE_TEARDOWN = "sys.kept = sys.modules['__main__']"
STILL_INVOKING = "threading.Thread(target=work, daemon=True).start(); started.wait()"


def wrong_result(core, job, right=ComputeCore.prepare):
    work = right(core, job)
    return work._replace(data=bytes(len(work.data)))


def failing_engine(core, job, right=ComputeCore.prepare):
    core.inject("hang", 0)
    return right(core, job)


def own_bug(core, job):
    raise KeyError("100%s \0 é" + "x" * 3000 + " the end")


def control_c(core, job):
    signal.raise_signal(signal.SIGINT)


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        (wrong_result, RuntimeError, r"Ringcheck: .*COMP-001(?s:.*)image +\S*reference.elf"),
        (failing_engine, RuntimeError, r"Ringcheck: operator \d .* ended with ENGINE_TIMEOUT"),
        (own_bug, RuntimeError, r"(?s)Traceback.*in own_bug.*100%s .* éx{3000} the end"),
        (control_c, KeyboardInterrupt, None),
    ],
)
def test_a_failure_raises_and_leaves_no_result_and_the_next_run_is_right(
    alternating, delegate, monkeypatch, fault, error, message
):
    interpreter = interpreter_of(alternating.converted, delegate)
    invoke(interpreter, alternating.input)
    with monkeypatch.context() as patch:
        patch.setattr(ComputeCore, "prepare", fault)
        with pytest.raises(error, match=message):
            interpreter.invoke()
    (left,) = outputs_of(interpreter)
    assert not left.any() if error is RuntimeError else (left != alternating.expected).any()
    assert_array_equal(invoke(interpreter, alternating.input)[0], alternating.expected)


def test_a_check_that_waits_for_the_end_of_a_run_fails_the_invoke(plain):
    def objection():
        raise Breach("TRACE-004", "a right record", "a wrong one")

    def attach(reporter, *arguments, right=target.attach_monitors):
        right(reporter, *arguments)
        reporter.check_at_end(objection)

    with mock.patch.object(target, "attach_monitors", attach):
        interpreter = interpreter_of(plain.converted, load())
    with pytest.raises(RuntimeError, match="TRACE-004"):
        invoke(interpreter, plain.input)


def test_options_bring_in_a_device_and_turn_the_check_of_results_off(plain, tmp_path):
    (module := tmp_path / "delegated_core.py").write_text(BLANK_CORE)
    with pytest.raises(RuntimeError, match="COMP-001"):
        invoke(interpreter_of(plain.converted, load(device_module=module)), plain.input)
    unchecked = load(device_module=module, check=False)
    assert not invoke(interpreter_of(plain.converted, unchecked), plain.input)[0].any()


def test_an_image_that_does_not_boot_is_reported_by_load_delegate(tmp_path):
    code = struct.pack("<I", STORE_TO_ZERO)
    size_bytes = ImageHeader.size_bytes + len(code)
    sizes = {"image_bytes": size_bytes, "resident_bytes": size_bytes}
    stack = {"stack_low": 0x40C00, "stack_high": 0x41000}
    header = ImageHeader(jump=JUMP_OVER_HEADER, format_version=1, **sizes, **stack)
    header = header.replace(crc=image_crc(header, header.pack() + code))
    (image := tmp_path / "dead.bin").write_bytes(header.pack() + code)
    with pytest.raises(ValueError, match=r"(?s)CODE-001.*store access fault.*image +\S*dead\.bin"):
        load(image=image)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"imag": "x"}, "option 'imag': is unknown\n  hint: the options are image, platform"),
        ({"image": "no such é.elf"}, "no such é.elf: "),
        ({"load": f"{IMAGE_PATH}{os.pathsep}absent.bin@0"}, "absent.bin: "),
        ({"platform": "rpmsg"}, 'target: is "rpmsg"'),
        ({"sanitize": "maybe"}, "option sanitize: must be true or false, not 'maybe'"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(ValueError, match=f"Ringcheck: .*{message}"):
        load(**options)


def test_the_manual_lists_the_options():
    assert (
        tuple(row[0].strip("`") for row in table_rows("delegate.md", "Option", "Meaning"))
        == OPTIONS
    )


def test_a_model_for_a_larger_chip_is_refused(tmp_path):
    network = Network()
    network.convolution(network.input((1, 48, 48, 16)), 16)
    model = converted(Sample(network, tmp_path / "large.tflite").path, tmp_path)
    small = load(platform=platform_file(tmp_path, 'memories.tensor.size = "32K"'))
    with pytest.raises(RuntimeError, match=r"is for another chip.*\n  hint: .* --platform"):
        interpreter_of(model, small)


def test_an_unconverted_model_says_that_nothing_was_offloaded(plain, delegate):
    source = plain.path.read_bytes()
    with pytest.warns(RuntimeWarning, match="nothing was offloaded") as warned:
        interpreter = interpreter_of(source, delegate)
    assert [each.filename for each in warned] == [interpreter_of.__code__.co_filename]
    assert_array_equal(
        invoke(interpreter, plain.input), invoke(interpreter_of(source), plain.input)
    )
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeError, match="offloaded"):
        interpreter_of(source, delegate)


def flip(position):
    def edit(graph):
        options = graph.operators[2].customOptions = graph.operators[2].customOptions.copy()
        options[position] ^= 0x40

    return edit


def change_node(**fields):
    return lambda graph: vars(graph.operators[2]).update(fields)


def change_output(**fields):
    return lambda graph: vars(graph.tensors[graph.operators[2].outputs[0]]).update(fields)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (flip(0), "node 2 .* is not an NPU operator"),
        (flip(8), "is a converted model of format"),
        (flip(npu_operator.HEADER.size + 5), "description of node 2 .* has the wrong hash"),
        (flip(-40), "of node 2 .* ha(s|ve) the wrong hash"),
        (change_node(customOptions=None), "is not an NPU operator"),
        (change_node(inputs=[0]), "has the wrong number of tensors"),
        (change_node(inputs=[-1, -1]), "type or quantization"),
        (change_output(type=7), "type or quantization"),
        (change_output(quantization=None), "type or quantization"),
        (change_output(shape=[1, 6, 6, 1]), r"of shape \[1, 6, 6, 8\], not \[1, 6, 6, 1\]"),
    ],
)
def test_a_damaged_model_is_refused(alternating, delegate, edit, message):
    import flatbuffers

    root = tflite_schema().ModelT.InitFromPackedBuf(alternating.converted)
    edit(root.subgraphs[0])
    builder = flatbuffers.Builder()
    builder.Finish(root.Pack(builder), b"TFL3")
    with pytest.raises(RuntimeError, match=f"Ringcheck: the model: .*{message}"):
        interpreter_of(bytes(builder.Output()), delegate, kernels="BUILTIN_REF")


@pytest.mark.parametrize(
    "ending", [LATE_TEARDOWN, pytest.param(STILL_INVOKING, marks=pytest.mark.campaign)]
)
def test_exit_with_live_interpreters_is_silent(plain, tmp_path, ending):
    (model := tmp_path / "m.tflite").write_bytes(plain.converted)
    command = [sys.executable, "-c", LIVE_AT_EXIT + ending, model]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "None at exit\n", "")
