"""The layout of a lowered program, and the check of its inputs."""

from dataclasses import replace

import numpy as np
import pytest

from ringcheck.convert import network as host
from ringcheck.convert.lowering import lower_model
from ringcheck.convert.profile import load_profile
from ringcheck.convert.program import ARENA_BINDING
from ringcheck.convert.requantization import split_scale
from ringcheck.convert.sample_network import sample_input, sample_model
from ringcheck.convert.transfers import Address, copy_bytes
from ringcheck_protocol.commands import Barrier, CommandFlag, Copy
from ringcheck_protocol.constants import MAX_TRANSFER_BYTES, Feature
from ringcheck_protocol.errors import InputError
from support.races import races_in, records_of
from support.tflite_builder import Network

PROFILE = load_profile()


def test_each_record_maps_to_the_layer_that_it_serves():
    program = lower_model(sample_model(), PROFILE)
    served = {layer.operator_name: [] for layer in program.layers}
    for count, (record, _) in enumerate(records_of(program), 1):
        layer = program.layer_of_record(count)
        assert layer.first_record < count <= layer.end_record
        served[layer.operator_name].append(record.opcode.name)
    assert served == {
        "CONV_2D": ["COPY", "COPY", "CONV_2D"],
        "DEPTHWISE_CONV_2D": ["DEPTHWISE_CONV_2D"],
        "AVERAGE_POOL_2D": ["AVERAGE_POOL_2D"],
        "RESHAPE": [],
        "FULLY_CONNECTED": ["FULLY_CONNECTED"],
        "SOFTMAX": ["SOFTMAX", "COPY"],
    }
    assert program.layer_of_record(0) is program.layer_of_record(count + 1) is None


@pytest.mark.parametrize(("keep_layers", "kept"), [(False, 1), (True, 6)])
def test_layers_reach_the_arena_only_when_kept(keep_layers, kept):
    program = lower_model(sample_model(), PROFILE, keep_layers)
    copies = [each for each, _ in records_of(program) if isinstance(each, Copy)]
    written = {each.destination_offset for each in copies if each.destination == ARENA_BINDING}
    assert written == {layer.output.offset for layer in program.layers[-kept:]}
    assert min(written) >= program.inputs[0].offset + sample_input().size


@pytest.mark.parametrize("tensor_bytes", [256 << 10, 2048])
def test_a_chain_needs_no_more_memory_for_being_longer(tensor_bytes):
    def chain(length):
        network = Network()
        tensor = network.input((1, 32, 32, 4))
        for _ in range(length):
            tensor = network.max_pool(tensor, window=(2, 2))
        return lower_model(network.model(), PROFILE.fit(tensor_bytes))

    short, long = chain(3), chain(30)
    assert (long.tensor_bytes, long.arena_bytes) == (short.tensor_bytes, short.arena_bytes)
    assert long.tensor_bytes <= min(tensor_bytes, 2 * 4096)


def test_the_race_check_notices_each_missing_barrier():
    network = Network()
    tensor = network.input((1, 32, 32, 16))
    for _ in range(4):
        tensor = network.convolution(tensor, 16)
    program = lower_model(network.model(), PROFILE)
    records = [each.encode(CommandFlag.ASYNC * is_async) for each, is_async in records_of(program)]
    barriers = [at for at, each in enumerate(records) if each == Barrier().encode()]
    assert len(barriers) == 4
    assert not races_in(program)
    for at in barriers:
        assert races_in(replace(program, commands=b"".join(records[:at] + records[at + 1 :])))


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_only_int16_needs_its_feature(dtype):
    network = Network(dtype=dtype)
    network.relu(network.input((4,)))
    features = lower_model(network.model(), PROFILE).features
    assert (Feature.INT16 in features) == (dtype == "int16")


def test_a_model_that_only_reshapes_runs(run_program):
    network = Network()
    network.reshape(network.input((3, 5)), (15,))
    inputs = network.random_inputs()
    (output,) = run_program(lower_model(network.model(), PROFILE.fit(64)), inputs).outputs
    np.testing.assert_array_equal(output, inputs[0].ravel(), strict=True)


def test_a_reshaped_constant_can_be_an_output(run_program):
    network = Network()
    values = network.random_bytes((3, 5))
    flat = network.reshape(network.constant(values, [0.5]), (15,))
    program = lower_model(network.model(network.reshape(flat, (5, 3))), PROFILE)
    np.testing.assert_array_equal(run_program(program, []).outputs[0], values.reshape(5, 3))


def test_a_long_copy_is_split():
    jobs = copy_bytes(Address(1, 10), Address(2, 20), MAX_TRANSFER_BYTES + 3)
    copies = [job.command for job in jobs]
    assert [(each.source_offset, each.destination_offset, each.row_bytes) for each in copies] == [
        (10, 20, MAX_TRANSFER_BYTES),
        (10 + MAX_TRANSFER_BYTES, 20 + MAX_TRANSFER_BYTES, 3),
    ]


@pytest.mark.parametrize(
    ("scale", "expected"),
    [
        (0.75, (3 << 29, 0)),
        (0.5 + 2**-32, (2**30 + 1, 0)),
        (1 - 2**-33, (2**30, 1)),
        (2**-32, (2**30, -31)),
        (2**-33, (0, 0)),
    ],
)
def test_a_scale_splits_into_multiplier_and_shift(scale, expected):
    assert split_scale(scale) == expected


@pytest.mark.parametrize(
    ("arrays", "expected"),
    [
        (
            [],
            "inputs: expected 1, found 0\n  input 0 ('image') is NHWC int8 of shape [1, 16, 16, 1]",
        ),
        ([sample_input()] * 2, "inputs: expected 1, found 2"),
        (
            [sample_input()[0]],
            "a.npy: input 0 ('image'): expected NHWC int8 of shape [1, 16, 16, 1], "
            "found int8 of shape [16, 16, 1]\n  hint: the axes are batch, height",
        ),
        ([sample_input().astype(np.uint8)], "found uint8 of shape [1, 16, 16, 1]"),
        ([sample_input() / 128], "hint: quantize it as round(x / 0.0078125) + 0"),
    ],
)
def test_wrong_inputs_are_refused(arrays, expected):
    program = lower_model(sample_model(), PROFILE)
    with pytest.raises(InputError) as refusal:
        host.Network.of_program(program).check_inputs(arrays, ["a.npy"] * len(arrays))
    assert expected in str(refusal.value)
