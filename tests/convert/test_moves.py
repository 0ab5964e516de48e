"""Slices, splits, transposes and resizes, which the data mover does, must equal TFLite Micro."""

import numpy as np
import pytest

from ringcheck.convert import moves
from ringcheck.convert.lowering import lower_model
from ringcheck.convert.model import Options
from ringcheck.convert.routing import route
from ringcheck.convert.transfers import TransferRows, in_share
from ringcheck_protocol.errors import InputError
from support.random_layers import PROFILE, SEEDS, draw, draw_shape
from support.tflite_builder import Network, run_litert


def shape_of(network, index):
    return network.tensors[index].shape


def transpose(network, source, order=None):
    shape = shape_of(network, source)
    order = network.random.permutation(len(shape)) if order is None else order
    return network.rearrange("TRANSPOSE", source, [order], [[shape[axis] for axis in order]])


def plain_slice(network, source):
    shape = shape_of(network, source)
    starts = [draw(network, 0, size - 1) * draw(network, 0, 1) for size in shape]
    rest = np.subtract(shape, starts)
    sizes = [draw(network, 0, each) or -1 for each in rest]
    return network.rearrange(
        "SLICE", source, [starts, sizes], [np.where(np.less(sizes, 0), rest, sizes)]
    )


def strided_slice(network, source):
    shape = shape_of(network, source)
    while True:
        begin, end = ([draw(network, -size - 1, size + 1) for size in shape] for _ in range(2))
        strides = network.random.choice((1, 1, 1, 2, 3, -1, -2), len(shape))
        begin_mask, end_mask, shrink = (draw(network, 0, 2 ** len(shape) - 1) for _ in range(3))
        shrink &= draw(network, 0, 2 ** (len(shape) - 1) - 1)
        key = []
        for axis, size in enumerate(shape):
            first = None if begin_mask >> axis & 1 else begin[axis]
            if shrink >> axis & 1:
                begin[axis], strides[axis] = draw(network, -size, size - 1), 1
                key.append(0)
            else:
                key.append(slice(first, None if end_mask >> axis & 1 else end[axis], strides[axis]))
        if (result := np.empty(shape)[tuple(key)]).size:
            options = Options(begin_mask=begin_mask, end_mask=end_mask, shrink_axis_mask=shrink)
            parameters = [begin, end, strides]
            return network.rearrange("STRIDED_SLICE", source, parameters, [result.shape], options)


def split(network, source):
    shape = shape_of(network, source)
    axis = draw(network, -len(shape), len(shape) - 1)
    size, whole = shape[axis], np.empty(shape)
    kind = draw(network, 0, 2 if len(shape) > 1 and size < 9 else 1)
    if kind == 0:
        parts = np.split(whole, next(n for n in (3, 2, 1) if size % n == 0), axis)
        return network.rearrange("SPLIT", source, [axis], map(np.shape, parts), Options())
    if kind == 1:
        parts = np.array_split(whole, min(size, 3), axis)
        sizes = [-1, *(each.shape[axis] for each in parts[1:])]
        return network.rearrange("SPLIT_V", source, [sizes, axis], map(np.shape, parts), Options())
    shapes = [whole.take(0, axis).shape] * size
    return network.rearrange("UNPACK", source, [], shapes, Options(axis=axis))


def resize(network, source, sizes=None, mode=None):
    images, *old, channels = shape_of(network, source)
    sizes = sizes or [draw(network, 0, 3) * size or draw(network, 1, 19) for size in old]
    mode = draw(network, 0, 3) if mode is None else mode
    options = Options(align_corners=bool(mode & 1), half_pixel_centers=bool(mode & 2))
    shape = (images, *sizes, channels)
    return network.rearrange("RESIZE_NEAREST_NEIGHBOR", source, [sizes], [shape], options)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("add_layer", [transpose, plain_slice, strided_slice, split, resize])
def test_random_shapes(compare, add_layer, dtype, seed):
    network = Network(seed, dtype)
    for _ in range(8):
        rank = 4 if add_layer is resize else draw(network, 2, 4)
        add_layer(network, network.input(draw_shape(network, rank)))
    program, _ = compare(network)
    assert program.tensor_bytes == 0 or add_layer is resize, "DDR to DDR needs no tensor TCM"
    assert not any(layer.tiles for layer in program.layers)


@pytest.mark.parametrize("seed", SEEDS)
def test_among_other_layers_in_a_roomy_share_and_in_tight_ones(compare, seed):
    network = Network(seed)
    live = [network.input((1, 6, 8, 6))]
    for _ in range(20):
        source = live[draw(network, max(len(live) - 4, 0), len(live) - 1)]
        add_layer = (transpose, split, transpose, strided_slice)[draw(network, 0, 3)]
        if not draw(network, 0, 2) or np.prod(shape_of(network, source)) < 20:
            source = network.reshape(live[0], (1, 8, 6, 6))
            live.append(network.convolution(*resize(network, source, (8, 12)), 4, (1, 2)))
        else:
            live += [network.relu(each) for each in add_layer(network, source)[:2]]
    for tensor_bytes in (65536, 1024, 256):
        compare(network, outputs=live[-5:], profile=PROFILE.fit(tensor_bytes))


def test_resizes_whose_nearest_input_falls_on_a_boundary(compare):
    network = Network()
    for size, new_size in ((3, 7), (14, 46), (26, 22), (33, 65), (5, 1), (1, 5), (49, 7), (6, 74)):
        source = network.input((1, 2, size, 3))
        for mode in range(4):
            resize(network, source, (2, new_size), mode)
    compare(network)


def test_common_layers_take_few_copies(compare):
    network = Network()
    image = network.input((1, 20, 24, 16))
    transpose(network, image, (0, 3, 1, 2))
    resize(network, image, (40, 48), 2)
    program, _ = compare(network)
    assert [layer.bytes_moved / (20 * 24 * 16) for layer in program.layers] == [1, 2 + 4]
    assert program.layers[0].end_record == 1
    assert program.layers[1].end_record <= 1 + 4 + 2  # With barriers.


def test_axes_and_sizes_beyond_one_copy(compare, monkeypatch):
    network = Network()
    transpose(network, network.input((2, 70_000)), (1, 0))
    compare(network)
    monkeypatch.setattr(moves, "MAX_TRANSFER_BYTES", 50)
    network = Network(dtype="int16")
    for order in ((0, 1, 2), (1, 0, 2), (2, 1, 0)):
        transpose(network, network.input((3, 4, 30)), order)
    program, _ = compare(network)
    assert program.layers[0].end_record == 15


def test_a_backward_copy_reads_the_bytes_below_its_start():
    rows = TransferRows(
        in_share(100), row_bytes=4, rows=3, row_stride=-10, planes=2, plane_stride=50
    )
    assert (rows.span.start, rows.span.end) == (80, 154)


def test_what_tflite_micro_lacks_equals_litert(compare):
    network = Network()
    source = network.input((2, 3, 4, 3, 5))
    transpose(network, source, (4, -2, 0, 2, 1))
    bounds = [[1, 2], [2, 0], [1, -1]]
    network.rearrange("STRIDED_SLICE", source, bounds, [(1, 2, 4, 3, 5)], Options())
    compare(network, oracle=run_litert)


def test_keeping_layers_keeps_each_part_of_a_split(run_program):
    network = Network()
    parts = network.rearrange("SPLIT", network.input((2, 6)), [1], [(2, 2)] * 3, Options())
    network.relu(parts[1])
    (values,) = network.random_inputs()
    layers = run_program(lower_model(network.model(), PROFILE, keep_layers=True), [values]).layers
    np.testing.assert_array_equal(np.hstack([layers[index] for index in parts]), values)


@pytest.mark.parametrize(
    ("name", "parameters", "shapes", "words"),
    [
        ("TRANSPOSE", [[1, 1]], [(6, 6)], "names an axis twice"),
        ("TRANSPOSE", [[0, 2]], [(4, 6)], "names axis 2, but the input has 2 dimensions"),
        ("TRANSPOSE", [[0]], [(4, 6)], "has 1 elements; expected 2"),
        ("TRANSPOSE", [[1, 0]], [(4, 6)], r"expected \[6, 4\]"),
        ("SLICE", [[2, 0], [3, 6]], [(3, 6)], r"cannot take \[3, 6\] at \[2, 0\]"),
        ("STRIDED_SLICE", [[0, 0], [4, 6], [1, 0]], [(4, 6)], "a stride of 0 on axis 1"),
        ("SPLIT", [0], [(1, 6)] * 3, "cannot cut axis 0"),
        ("SPLIT_V", [[7, -1], 1], [(4, 7), (4, 1)], r"expected \[4, -1\]"),
        ("RESIZE_NEAREST_NEIGHBOR", [[4, 6]], [(4, 6)], "expected 4 dimensions"),
    ],
)
def test_a_malformed_operator_is_refused(name, parameters, shapes, words):
    network = Network()
    network.rearrange(name, network.input((4, 6)), parameters, shapes, Options())
    with pytest.raises(InputError, match=rf"operator 0 \({name}\): .*{words}"):
        route(network.model(), PROFILE)


def test_what_the_data_mover_cannot_do_is_left_to_the_cpu():
    network = Network()
    source, bounds = network.input((4, 6)), [[0, 0], [4, 6], [1, 1]]
    network.rearrange("STRIDED_SLICE", source, bounds, [(4, 6)], Options(ellipsis_mask=1))
    transpose(network, network.input((3,) * 11), range(10, -1, -1))
    found = route(network.model(), PROFILE).operators
    assert [each.violations[0].rule for each in found] == ["axes", "size"]
