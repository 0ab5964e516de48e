"""examples/same-core, as `init` copies it: the firmware as a library, plain C, and the fuzzing."""

import subprocess

import numpy as np
import pytest

from driver_bugs import BUGS, build, hunt
from ringcheck.convert.artifact.conversion import Conversion, ProfileChoice
from ringcheck.convert.profile import load_profile
from ringcheck.convert.sample_network import sample_input
from ringcheck_protocol.commands import COMMANDS
from ringcheck_protocol.constants import BOOT_CYCLES, WATCHDOG_CYCLES, Feature
from same_core import MODELS, copy_example, make, make_golden, make_with
from support.c_driver import DRIVER_FOLDER
from support.command_line import ringcheck
from support.firmware import GCC, edit, needs_gcc
from support.manual import ROOT
from support.random_layers import draw_shape, tightest_profile
from support.small_models import split_network
from support.tflite_builder import Network, run_tflite_micro, to_tflite

campaign = pytest.mark.campaign
needs_models = pytest.mark.skipif(not MODELS.is_dir(), reason=f"{MODELS} is absent")
OLD = ROOT / "fixtures/converted-v1.tflite"


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    return copy_example(tmp_path_factory.mktemp("example"))


def run(example):
    ran = ringcheck("run", example / "same-core.elf", "--platform", example / "chip.toml", "--json")
    return ran.status, ran.json["console"].splitlines()


def assert_right_both_ways(example):
    status, lines = run(example)
    assert (status, lines[-1]) == (0, "Both outputs are the expected one."), lines
    return lines


def test_plain_make_gives_an_image_that_runs_with_no_host(example):
    make(example)
    status, (on_npu, in_plain_c, _, verdict) = run(example)
    assert (status, verdict) == (0, "The outputs are equal.")
    assert 5 * int(on_npu.split()[1]) < int(in_plain_c.split()[2])


@needs_models
@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("kws_ref_model", 0),
        *(pytest.param("kws_ref_model", case, marks=campaign) for case in range(1, 6)),
        *(
            pytest.param(name, 1, marks=campaign)
            for name in ("ad01_int8", "pretrainedResnet_quant", "vww_96_int8", "seanet_conv0_int16")
        ),
    ],
)
def test_a_public_model_gives_its_golden_output_both_ways(example, name, case):
    make_golden(example, name, case)
    expected = np.load(MODELS / f"{name}.golden.npz")["output0"][case].ravel()[:16].tolist()
    for line in assert_right_both_ways(example)[:2]:
        assert [*map(int, line.partition("output")[2].strip(" .").split())] == expected


def test_plain_c_has_every_compute_command():
    source = (ROOT / "examples/same-core/plain.c").read_text()
    names = [each.opcode.name for each in COMMANDS.values() if Feature.COMPUTE in each.feature]
    assert [
        n for n in names if f"({n}," not in source and f"case RC_OPCODE_{n}:" not in source
    ] == []


@campaign
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("seed", range(4))
def test_random_layers_of_every_kind_equal_tflite_micro_both_ways(example, dtype, seed):
    from convert import test_against_tflite_micro as layers
    from convert import test_elementwise as elementwise
    from convert import test_moves as moves

    network = Network(seed, dtype)
    for _ in range(4):
        for add_layer in (*layers.INT16_LAYERS, *[layers.add_softmax] * (dtype == "int8")):
            add_layer(network)
        for name in (*elementwise.LAYERS, *elementwise.FUNCTIONS * (dtype == "int8")):
            elementwise.LAYERS.get(name, elementwise.add_unary)(network, name)
        for add_move in (moves.transpose, moves.strided_slice, moves.resize):
            add_move(network, network.input(draw_shape(network, 4)))
    for channels in (1, 11):  # The quick depthwise paths, with a last group that is not whole.
        network.depthwise(network.input((1, 6, 7, channels)), depth_multiplier=11 // channels)
    model, inputs = network.model(), network.random_inputs()
    profile = tightest_profile(network, 2048) if seed % 2 else load_profile()
    conversion = Conversion(to_tflite(model), "m", ProfileChoice(None, profile))
    (example / "m.tflite").write_bytes(conversion.artifact())
    make_with(example, "m.tflite", inputs, run_tflite_micro(model, inputs))
    assert_right_both_ways(example)


@campaign
def test_a_file_of_the_release_runs_and_a_wrong_output_fails(example):
    right = np.array([[-128, 127, -128, -128]], np.int8)
    make_with(example, OLD, [sample_input("horizontal")], [right])
    status, lines = run(example)
    assert (status, lines[-1]) == (1, "The outputs differ from the expected one at byte 0")
    assert np.argmax([*map(int, lines[0].partition("output")[2].split())]) == 0


@campaign
@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        ("MODEL=absent.tflite", "absent.tflite"),
        ("MODEL=chip.toml", "chip.toml"),
        ("MODEL=split.tflite", "split.tflite: has operators that are not on the NPU: 1"),
        ("INPUT=short.npy", "short.npy: is int8 [3], and stripes.tflite needs int8 [1, 16, 16, 1]"),
        ("EXPECTED=short.npy short.npy", "EXPECTED: names 2 files, and stripes.tflite needs 1"),
    ],
)
def test_a_wrong_variable_stops_make_with_its_cause(example, variable, cause, capfd):
    (example / "split.tflite").write_bytes(to_tflite(split_network().model()))
    np.save(example / "short.npy", np.zeros(3, np.int8))
    with pytest.raises(subprocess.CalledProcessError):
        make(example, variable)
    printed = capfd.readouterr().err
    assert (f"error: {cause}" in printed, "Traceback" in printed) == (True, False), printed


@campaign
@needs_gcc
def test_gcc_builds_it_from_a_changed_copy_of_the_firmware(tmp_path):
    example = copy_example(tmp_path)
    words = f"COMPILER={GCC} -march=rv32imc_zicsr_zifencei -mabi=ilp32", "FIRMWARE=mine"
    ringcheck("init", example / "mine")
    make(example, *words)
    assert run(example)[0] == 0
    edit(example / "mine", "include/device.h", " RC_FEATURE_COMPUTE |", "")
    make(example, *words)
    assert run(example) == (
        1,
        ["npu_load: the firmware or this driver lacks a feature that the model needs"],
    )


@campaign
def test_an_application_may_poll_and_stay_away_for_longer_than_the_watchdog(tmp_path):
    example = copy_example(tmp_path)
    polling = """
        require("npu_submit", npu_submit(&model));
        for (int polls = 0; npu_wait(&model, 0) == NPU_ERROR_TIMEOUT; polls++) {
            for (volatile int left = polls == 3 ? 4000000 : 0; left != 0; left--) {}
        }
        require("npu_wait", npu_wait(&model, 0));
    """
    edit(example, "main.c", 'require("npu_run", npu_run(&model, NPU_FOREVER));', polling)
    make(example)
    status, lines = run(example)
    assert (status, lines[-1]) == (0, "The outputs are equal.")
    assert int(lines[0].split()[1]) > WATCHDOG_CYCLES + BOOT_CYCLES


def test_each_planted_bug_still_applies():
    source = (DRIVER_FOLDER / "npu_files.c").read_text()
    assert {source.count(bug["old"]) for bug in BUGS.values()} == {1}


@campaign
def test_fuzzing_finds_nothing_in_the_driver(example):
    assert hunt(build(None, example), seed=1, max_cases=400) == (400, None)


@campaign
def test_the_sanitizers_alone_find_a_missing_check(tmp_path):
    example = copy_example(tmp_path)
    edit(example, "fuzz.py", "if result not in allowed:", "if False:")
    _, failure = hunt(build("rank", example), seed=1)
    assert failure.requirement in ("OVERRUN", "UNDEFINED-BEHAVIOUR")
    _, failure = hunt(build("constants_span", example), seed=1)
    assert failure.requirement == "OVERRUN"
