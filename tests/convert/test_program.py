"""The layout of a lowered program, and its check of inputs."""

import numpy as np
import pytest

from ringcheck.convert import lower
from ringcheck.convert.requantization import split_scale
from ringcheck.convert.sample_network import sample_input, sample_model
from ringcheck.convert.transfers import copy_bytes
from ringcheck.host.program import ARENA_BINDING
from ringcheck_protocol.commands import COMMANDS, CommandHeader, Copy
from ringcheck_protocol.constants import MAX_TRANSFER_BYTES, TENSOR_SHARE_ALIGNMENT
from ringcheck_protocol.errors import InputError
from support.tflite_builder import Network

TENSOR_BYTES = 256 << 10


def records_of(program):
    position, records = 0, []
    while position < len(program.commands):
        header = CommandHeader.unpack(program.commands, position)
        records.append(COMMANDS[header.opcode].unpack(program.commands, position + 4))
        position += header.length_bytes
    return records


def test_each_record_maps_to_the_layer_that_it_serves():
    program = lower(sample_model(), TENSOR_BYTES)
    records = records_of(program)
    served = {}
    for count, record in enumerate(records, 1):
        name = program.layer_of_record(count).operator_name
        served.setdefault(name, []).append(record.opcode.name)
    assert served == {
        "CONV_2D": ["COPY", "COPY", "CONV_2D"],
        "DEPTHWISE_CONV_2D": ["COPY", "DEPTHWISE_CONV_2D"],
        "AVERAGE_POOL_2D": ["AVERAGE_POOL_2D"],
        "RESHAPE": ["COPY"],
        "FULLY_CONNECTED": ["COPY", "FULLY_CONNECTED"],
        "SOFTMAX": ["COPY", "SOFTMAX", "COPY"],
    }
    assert program.layer_of_record(0) is program.layer_of_record(len(records) + 1) is None


@pytest.mark.parametrize(("keep_layers", "stores"), [(False, 1), (True, 6)])
def test_layers_reach_the_arena_only_when_kept(keep_layers, stores):
    program = lower(sample_model(), TENSOR_BYTES, keep_layers)
    copies = [each for each in records_of(program) if isinstance(each, Copy)]
    written = [each.destination_offset for each in copies if each.destination == ARENA_BINDING]
    assert written == [layer.output.offset for layer in program.layers[-stores:]]
    assert min(written) >= program.inputs[0].offset + sample_input().size


@pytest.mark.parametrize("seed", range(10))
def test_a_chain_never_spills_in_the_share_that_its_largest_layer_needs(seed):
    network = Network(seed)
    tensor = network.input((3, 40))
    for channels in network.random.integers(1, 90, 12):
        tensor = network.fully_connected(tensor, channels)
    program = lower(network.model(), TENSOR_BYTES)
    assert [layer.output.offset for layer in program.layers[:-1]] == [None] * 11
    assert program.tensor_bytes % TENSOR_SHARE_ALIGNMENT == 0
    assert lower(network.model(), program.tensor_bytes) == program
    short = program.tensor_bytes - 1
    with pytest.raises(InputError) as refusal:
        lower(network.model(), short)
    assert refusal.value.message.endswith(
        f"(FULLY_CONNECTED): needs {short + 1:,} bytes of tensor TCM, but there are {short:,}"
    )


def test_a_model_without_constants_runs(run_program):
    network = Network()
    network.reshape(network.input((3, 5)), (15,))
    inputs = network.random_inputs()
    (output,) = run_program(lower(network.model(), 64), inputs).outputs
    np.testing.assert_array_equal(output, inputs[0].ravel(), strict=True)


def test_a_long_copy_is_split():
    copies = copy_bytes(1, 10, 2, 20, MAX_TRANSFER_BYTES + 3)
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
        ([], "inputs: expected 1, found 0\n  input 0 ('image') is int8 of shape [1, 16, 16, 1]"),
        ([sample_input()] * 2, "inputs: expected 1, found 2"),
        (
            [sample_input()[0]],
            "a.npy: input 0 ('image'): expected int8 of shape [1, 16, 16, 1], "
            "found int8 of shape [16, 16, 1]\n  hint: the axes are batch, height",
        ),
        ([sample_input().astype(np.uint8)], "found uint8 of shape [1, 16, 16, 1]"),
        ([sample_input() / 128], "hint: quantize it as round(x / 0.0078125) + 0"),
    ],
)
def test_wrong_inputs_are_refused(arrays, expected):
    program = lower(sample_model(), TENSOR_BYTES)
    with pytest.raises(InputError) as refusal:
        program.check_inputs(arrays, ["a.npy"] * len(arrays))
    assert expected in str(refusal.value)
