"""The C driver on a host of its own. The monitors check the firmware and the host's duties."""

import subprocess
from ctypes import byref, c_char_p, c_size_t

import numpy as np
import pytest

from ringcheck.convert.sample_network import LABELS, sample_input, sample_model
from ringcheck_firmware.reference import SOURCE_FOLDER
from ringcheck_protocol.constants import Status
from ringcheck_protocol.control import StatusPage
from support.c_driver import (
    DEVICE_ADDRESS,
    DRIVER_FOLDER,
    FOREVER,
    MODEL_ADDRESS,
    ROOM_BYTES,
    Host,
    Result,
    Tensor,
    storage,
)
from support.firmware import GCC, needs_gcc, platform_file
from support.manual import ROOT, table_rows
from support.model_keys import KeyFiles, convert_to
from support.tflite_builder import run_tflite_micro, to_tflite

SAMPLE = (ROOT / "fixtures/converted-v2.tflite").read_bytes()
SCORES = np.zeros(len(LABELS), np.int8)


def ready(host, label="vertical", place=0):
    model = host.model(SAMPLE, place)
    assert host.give(model, sample_input(label)) == Result.OK
    return model


def label_of(host, model):
    return LABELS[np.argmax([*host.take(model, SCORES)])]


def test_it_gives_what_tflite_micro_does_through_laps_of_the_rings(host):
    model = ready(host)
    for label in (*LABELS, LABELS[0]):
        assert (host.give(model, sample_input(label)), host.run(model, FOREVER)) == (0, 0)
        (expected,) = run_tflite_micro(sample_model(), [sample_input(label)])
        assert host.take(model, SCORES) == expected.ravel().tolist()


def test_it_runs_a_compressed_signed_model_and_refuses_an_encrypted_one(host, tmp_path):
    keys, source = KeyFiles(tmp_path), tmp_path / "source.tflite"
    source.write_bytes(to_tflite(sample_model()))
    signed = convert_to(tmp_path / "signed.tflite", source, "--compress", "--sign", keys.pem)
    model = host.model(signed.read_bytes(), 0)
    assert (host.give(model, sample_input("vertical")), host.run(model, FOREVER)) == (0, 0)
    assert label_of(host, model) == "vertical"
    encrypted = convert_to(tmp_path / "encrypted.tflite", source, "--encrypt", keys.key)
    host.model(encrypted.read_bytes(), 1, Result.FEATURE)


def test_models_run_side_by_side_and_give_their_room_back(host):
    models = [ready(host, LABELS[place % 4], place) for place in range(8)]
    host.model(SAMPLE, 8, Result.NO_RESOURCES)
    assert [host.submit(model) for model in models] == [Result.OK] * 8
    assert host.unload(models[0]) == Result.OK
    models[0] = ready(host, LABELS[0])
    assert host.submit(models[0]) == Result.OK
    assert [host.wait(model, FOREVER) for model in reversed(models)] == [Result.OK] * 8
    assert [label_of(host, model) for model in models] == [*LABELS, *LABELS]


def test_calls_out_of_turn_are_refused_and_no_output_is_stale(host):
    model = ready(host)
    assert (host.wait(model, 0), host.take(model, SCORES)) == (Result.STATE,) * 2
    assert (host.submit(model), host.wait(model, 0)) == (Result.OK, Result.TIMEOUT)
    busy = host.submit(model), host.give(model, sample_input()), host.take(model, SCORES)
    assert busy == (Result.STATE,) * 3
    assert [host.wait(model, FOREVER), host.wait(model, 0)] == [Result.OK] * 2
    assert (host.run(model, 5000), host.cancel(model)) == (Result.TIMEOUT, Result.OK)
    assert (host.wait(model, 0), host.take(model, SCORES)) == (Result.STATE,) * 2
    assert (host.run(model, FOREVER), label_of(host, model)) == (Result.OK, "vertical")
    assert (host.give(model, sample_input()), host.take(model, SCORES)) == (0, Result.STATE)

    file = host.file(SAMPLE)[1]
    assert host.load(host.device, model, file, MODEL_ADDRESS * 2, ROOM_BYTES) == Result.STATE
    assert [host.unload(model), host.unload(model), host.submit(model)] == [0, *[Result.STATE] * 2]
    model = ready(host)
    host.close(host.device)
    assert (host.submit(model), host.recover(host.device)) == (Result.STATE,) * 2
    host.model(SAMPLE, expect=Result.STATE)
    assert host.boot() == Result.OK
    assert host.run(ready(host), FOREVER) == Result.OK


def test_wrong_arguments_are_refused(host):
    model, (_, file), size = ready(host), host.file(SAMPLE), c_size_t(256)
    assert {
        host.give(model, sample_input(), 1),
        host.give(model, sample_input()[:, 1:]),
        host.take(model, SCORES, 1),
        host.take(model, SCORES[1:]),
        host.write_input(model, 0, None, size),
        host.submit(None),
        host.recover(None),
        host.input(file, 1, byref(Tensor())),
        host.read_file(file, None, size),
        host.load(host.device, storage(), host.file(b"junk")[1], MODEL_ADDRESS, ROOM_BYTES),
        host.open(storage(), storage(), None, c_size_t(0), DEVICE_ADDRESS, ROOM_BYTES),
    } == {Result.ARGUMENT}


@pytest.mark.parametrize(
    ("address", "length_bytes"),
    [
        (MODEL_ADDRESS, ROOM_BYTES),
        (DEVICE_ADDRESS + 4096, ROOM_BYTES),
        (MODEL_ADDRESS + ROOM_BYTES + 64, ROOM_BYTES),
        (MODEL_ADDRESS + ROOM_BYTES, 1000),
        (0x4400_0000, ROOM_BYTES),
        (0x0100_0000, ROOM_BYTES),
        (0xFFFF_F000, 0xFFFF_FFFF),
    ],
)
def test_memory_that_will_not_do_is_refused(host, address, length_bytes):
    ready(host)
    file = host.file(SAMPLE)[1]
    assert host.load(host.device, storage(), file, address, length_bytes) == Result.MEMORY


def test_a_chip_with_too_little_tensor_memory_refuses_and_goes_on(library, tmp_path):
    host = Host(library, platform=platform_file(tmp_path, 'memories.tensor.size = "4K"'))
    assert host.boot() == Result.OK
    first = ready(host)
    host.model(SAMPLE, 1, Result.NO_RESOURCES)
    assert (host.device[0] & 0xFFFF, host.unload(first)) == (Status.NO_RESOURCES, Result.OK)
    assert (host.run(ready(host, place=1), FOREVER), host.finish()) == (Result.OK, [])


def test_a_bad_image_never_reaches_the_chip(library):
    host = Host(library)
    for image in (host.image[:-1], host.image[:200] + b"\xff" + host.image[201:], SAMPLE, b""):
        assert host.boot(image) == Result.IMAGE
    assert host.boot(length_bytes=len(host.image)) == Result.MEMORY
    assert host.transport.now == 0


@pytest.mark.parametrize(
    ("block", "fault", "result"),
    [
        ("core0", "error", Result.ENGINE),
        ("dma0", "hang", Result.ENGINE),
        ("core0", "stuck", Result.RESET),
        ("dma0", "stuck_until_cold", Result.RESET),
        ("reset", "warm_reset", Result.RESET),
        ("reset", "cold_reset", Result.RESET),
        ("cpu", "livelock", Result.RESET),
        ("cpu", "stall", Result.RESET),
    ],
)
def test_it_recovers_with_every_model_and_input(host, block, fault, result):
    finished, idle, lost = (ready(host, LABELS[place], place) for place in range(3))
    assert host.submit(finished) == Result.OK
    host.bench.chip.emulated.run(200_000, until_host_interrupt=False)
    assert host.submit(lost) == Result.OK
    host.inject(block, fault, 0)
    assert (host.wait(lost, FOREVER), host.take(lost, SCORES)) == (result, Result.STATE)
    if result == Result.RESET:
        assert (host.submit(lost), host.submit(idle), host.unload(idle)) == (result,) * 3
    assert host.recover(host.device) == Result.OK
    assert (host.wait(lost, 0), host.wait(finished, 0)) == (result, Result.OK)
    assert [host.run(lost, FOREVER), host.run(idle, FOREVER)] == [Result.OK] * 2
    assert [label_of(host, each) for each in (finished, idle, lost)] == [*LABELS[:3]]


def test_no_epoch_is_used_twice(host):
    epochs = []
    for restart in (host.boot, lambda: host.recover(host.device)) * 2:
        host.inject("reset", "cold_reset", 0)
        assert restart() == Result.OK
        epochs.append(StatusPage.unpack(host.transport.read(DEVICE_ADDRESS, 512)).epoch)
    assert epochs == [2, 3, 4, 5]


def test_a_silent_device_is_reported_and_then_reset(library):
    host = Host(library)
    assert host.boot() == Result.OK
    model = ready(host)
    host.bench.machine.hold_cpu()
    host.bench.machine.blocks["reset"].reset(None)  # Its watchdog is dead too.
    host.transport.reporter.pause("the test has stopped the core")
    assert [host.run(model, FOREVER), host.cancel(model)] == [Result.UNRESPONSIVE] * 2
    assert (host.recover(host.device), host.wait(model, 0)) == (Result.OK, Result.RESET)
    assert (host.run(model, FOREVER), label_of(host, model)) == (Result.OK, "vertical")


def lifetime_with_a_reset(library, fault, cycle):
    """Whether the reset came. Each call is repeated until it has been made with no reset in it."""
    host = Host(library)
    transport, due = host.transport, [cycle]

    def wait(cycles):
        if due and transport.now >= due[0]:
            due.clear()
            host.inject("reset", fault, 0)
        transport.wait_for_interrupt(min(cycles, due[0] - transport.now) if due else cycles)

    def insist(call):
        if (result := call()) == Result.RESET:
            assert host.recover(host.device) == Result.OK
            result = call()
        assert result == Result.OK

    host.wait_for = wait
    assert host.boot() == Result.OK
    model, (_, file) = storage(), host.file(SAMPLE)
    insist(lambda: host.load(host.device, model, file, MODEL_ADDRESS, ROOM_BYTES))
    insist(lambda: host.give(model, sample_input("vertical")))
    insist(lambda: host.run(model, FOREVER))
    assert label_of(host, model) == "vertical"
    insist(lambda: host.unload(model))
    assert host.finish() == []
    return not due


@pytest.mark.parametrize("fault", ["warm_reset", "cold_reset"])
@pytest.mark.parametrize("stride", [16_001, pytest.param(503, marks=pytest.mark.campaign)])
def test_a_reset_at_any_moment_does_no_harm(library, fault, stride):
    cycle = stride
    while lifetime_with_a_reset(library, fault, cycle):
        cycle += stride
    assert cycle > 80_000


def test_the_error_codes_are_those_of_the_manual(library):
    stated = {
        name.strip("`").removeprefix("NPU_").removeprefix("ERROR_"): int(number)
        for number, name, _ in table_rows("c-driver.md", "Number", "Name", "Meaning")
    }
    assert stated == {each.name: each.value for each in Result}
    library.npu_result_text.restype = c_char_p
    texts = [library.npu_result_text(number) for number in (*Result, len(Result), -1)]
    assert (len(set(texts)), texts[-2:]) == (len(Result) + 1, [b"an unknown result"] * 2)


@needs_gcc
def test_it_is_freestanding_and_has_no_state_of_its_own(tmp_path):
    flags = "-march=rv32imc -mabi=ilp32 -std=c11 -pedantic -Os -Wall -Wextra -Wconversion -Werror"
    sources = [f"-I{SOURCE_FOLDER / 'include'}", *DRIVER_FOLDER.glob("*.c")]
    command = [GCC, *flags.split(), "-ffreestanding", "-nostdlib", "-r", *sources, "-o", "all.o"]
    subprocess.run([*command, "-msmall-data-limit=0"], cwd=tmp_path, check=True, timeout=100)
    listing = subprocess.check_output([GCC.replace("gcc", "nm"), tmp_path / "all.o"], text=True)
    symbols = [line.split()[-2:] for line in listing.splitlines()]
    assert {name for kind, name in symbols if kind == "U"} <= {"memcpy", "memset"}
    assert [name for kind, name in symbols if kind in "bBdDsSgGC"] == []
    assert {name[:4] for kind, name in symbols if kind == "T"} == {"npu_"}
