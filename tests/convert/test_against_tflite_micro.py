"""Seeded networks, written as files, read back, lowered and run, must equal TFLite Micro."""

import numpy as np
import pytest

from ringcheck.convert import scheduling, tiling
from ringcheck.convert.lowering import lower_model
from ringcheck.convert.model import Options, Quantization
from ringcheck.convert.reader import parse_model
from ringcheck.targets.npu.runtime.session import Session
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.jobs import DmaJob
from support.job_times import hidden_share_of_copying, record_jobs
from support.random_layers import (
    ACTIVATIONS,
    PROFILE,
    SEEDS,
    draw,
    draw_shape,
    every_value,
    tightest_profile,
)
from support.tflite_builder import Network, run_tflite_micro, to_tflite

LAYERS_PER_SEED = 8


def draw_pair(network, high):
    return draw(network, 1, high), draw(network, 1, high)


def draw_window(network, max_dilation=3):
    """An input, a kernel that suits it, and options."""
    kernel, dilation = draw_pair(network, 5), draw_pair(network, max_dilation)
    padding = ("SAME", "VALID")[draw(network, 0, 1)]
    sizes = [
        draw(network, 1, 9) + (padding == "VALID") * (taps - 1) * step
        for taps, step in zip(kernel, dilation, strict=True)
    ]
    source = network.input((draw(network, 1, 3), *sizes, draw(network, 1, 19)))
    options = {"padding": padding, "stride": draw_pair(network, 4), "dilation": dilation}
    return source, kernel, options | {"activation": ACTIVATIONS[draw(network, 0, 3)]}


def draw_weight_kinds(network):
    bias = (False, "int32", "widest", "widest")[draw(network, 0, 3)]
    return {"per_channel": bool(draw(network, 0, 1)), "bias": bias}


def add_convolution(network):
    source, kernel, options = draw_window(network)
    channels = draw(network, 1, 35)
    network.convolution(source, channels, kernel, **options, **draw_weight_kinds(network))


def add_depthwise(network):
    source, kernel, options = draw_window(network)
    options["depth_multiplier"] = draw(network, 1, 4)
    kinds = draw_weight_kinds(network)
    # With int16 activations, TFLite Micro reads this operator's bias as int64 whatever it is.
    network.depthwise(source, kernel, **options, **kinds | {"bias": bool(kinds["bias"])})


def add_average_pool(network):
    source, kernel, options = draw_window(network, max_dilation=1)
    network.average_pool(source, window=kernel, **options)


def add_fully_connected(network):
    leading = draw_pair(network, 4)[: draw(network, 1, 2)]
    network.fully_connected(
        network.input((*leading, draw(network, 1, 90))),
        draw(network, 1, 50),
        activation=ACTIVATIONS[draw(network, 0, 3)],
        **draw_weight_kinds(network),
    )


def add_softmax(network):
    shape = (*draw_pair(network, 9)[: draw(network, 0, 2)], draw(network, 1, 40))
    source = network.input(shape, scale=10 ** network.random.uniform(-3, 0.5))
    network.softmax(source, beta=(1.0, 0.3, 2.5)[draw(network, 0, 2)])
    # Few classes give results across the whole range.
    network.softmax(network.input((draw(network, 1, 9), 3), scale=0.02))


def add_max_pool(network):
    source, kernel, options = draw_window(network, max_dilation=1)
    network.max_pool(source, window=kernel, **options)


def add_sum(network):
    """Either input may repeat along any axes, or be a constant."""
    shape = draw_shape(network, draw(network, 2, 4))
    first, second = ([size if draw(network, 0, 3) else 1 for size in shape] for _ in range(2))
    inputs = [network.input(first), network.input(second[draw(network, 0, 1) :])]
    if not draw(network, 0, 3):
        values = network.random_values(network.tensors[inputs[1]].shape)
        network.change_tensor(network.inputs.pop(), data=values.tobytes())
    network.add(*inputs[:: draw(network, 0, 1) or -1], activation=ACTIVATIONS[draw(network, 0, 3)])


def add_mean(network):
    rank = draw(network, 2, 4)
    first = draw(network, 0, rank - 1)
    axes = [axis - rank * draw(network, 0, 1) for axis in range(first, rank)[: draw(network, 1, 2)]]
    keep_axes = bool(draw(network, 0, 1)) or len(axes) == rank
    source = network.input(draw_shape(network, rank))
    network.mean(source, axes, keep_axes, rescale=bool(draw(network, 0, 2)))


def add_pad(network):
    shape = draw_shape(network, draw(network, 2, 4))
    amounts = [[draw(network, 0, min(size, 3)) for _ in range(2)] for size in shape]
    network.pad(network.input(shape), amounts)


def add_concatenation(network):
    shape = draw_shape(network, draw(network, 2, 4))
    axis, sources = draw(network, -len(shape), len(shape) - 1), []
    for _ in range(draw(network, 1, 5)):
        shape[axis] = draw(network, 1, 6)
        sources.append(network.input(shape, 0.05, 7 * (network.dtype == "int8")))
    network.concatenate(sources, axis)


def add_relu(network):
    source = network.input(draw_shape(network, draw(network, 2, 4)))
    network.relu(source, ("RELU", "RELU6")[draw(network, 0, 1)])


INT16_LAYERS = [
    add_convolution,
    add_depthwise,
    add_average_pool,
    add_max_pool,
    add_fully_connected,
    add_sum,
    add_mean,
    add_pad,
    add_concatenation,
    add_relu,
]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("add_layer", "dtype"),
    [(each, dtype) for each in INT16_LAYERS for dtype in ("int8", "int16")]
    + [(add_softmax, "int8")],
)
def test_random_shapes_and_options_whole_and_in_tiles(compare, add_layer, dtype, seed):
    network = Network(seed, dtype)
    for _ in range(LAYERS_PER_SEED):
        add_layer(network)
    whole, expected = compare(network)
    values = np.concatenate([each.ravel() for each in expected])
    assert len(np.unique(values)) > 40, "saturated results would hide a wrong scale"

    layer_bytes = max(each.nbytes for each in expected)
    profile = tightest_profile(network, at_least=layer_bytes * 2 // 3).fit(
        compute_cores=seed % 4 + 1
    )
    tiled, _ = compare(network, profile=profile)
    assert tiled.layers[-1].end_record > whole.layers[-1].end_record


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_tiles_cut_rows_columns_and_channels_at_once(compare, dtype):
    network = Network(dtype=dtype)
    source = network.input((2, 2, 5, 4))
    network.convolution(source, 3, (2, 3), dilation=(1, 2))
    network.depthwise(source, (3, 2), stride=(2, 2), depth_multiplier=3)
    network.depthwise(network.input((1, 3, 3, 1)), depth_multiplier=9)
    network.max_pool(network.input((1, 4, 4, 40)), window=(3, 3), stride=(2, 2))
    network.pad(network.input((1, 1, 2, 90)), [(0, 1), (1, 0), (0, 1), (150, 1)])
    network.concatenate([network.input((2, size), 0.1, 0) for size in (300, 10, 200)], axis=1)
    program, _ = compare(network, profile=tightest_profile(network))
    assert min(layer.tiles for layer in program.layers) >= 3


def test_a_layer_that_streams_is_double_buffered(open_chip):
    network = Network()
    network.convolution(network.input((1, 64, 48, 24)), 24)
    inputs = network.random_inputs()
    with open_chip("32K", 1, monitors=False) as (device, profile):
        session, jobs = Session(device, lower_model(network.model(), profile)), record_jobs(device)
        result = session.run(*inputs)
    np.testing.assert_array_equal(result.outputs, run_tflite_micro(network.model(), inputs))
    assert hidden_share_of_copying(jobs) > 0.6
    computing = sum(end - start for job, start, end in jobs if not isinstance(job, DmaJob))
    assert computing > 0.85 * result.cycles


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_any_tiling_that_fits_is_right_whatever_it_costs(compare, monkeypatch, dtype, seed):
    """Real costs seldom choose many cores, or double buffers, for layers as small as these."""
    network = Network(seed + 100, dtype)
    for add_layer in INT16_LAYERS:
        add_layer(network)

    def arbitrary_cost(step, plan, profile):
        return draw(network, 0, 10**6) + max(plan.tiles - 24, 0) * 10**6

    monkeypatch.setattr(tiling, "tiling_cost", arbitrary_cost)
    monkeypatch.setattr(scheduling, "tiling_cost", arbitrary_cost)
    compare(network, profile=PROFILE.fit(4096, compute_cores=4))


def test_axes_longer_than_a_command_can_hold(compare):
    network = Network()
    long = network.input((1, 70_000))
    network.add(long, network.relu(long))
    network.max_pool(network.input((1, 70_000, 1, 1)), window=(3, 1))
    network.softmax(network.input((66_000, 1)))
    network.fully_connected(network.input((1, 2)), 66_000)
    compare(network)


def test_more_multiplies_than_a_command_can_hold(run_program):
    network = Network()
    network.convolution(network.input((1, 64, 64, 16)), 16, (9, 9))
    program = lower_model(network.model(), PROFILE.fit(compute_cores=1))
    assert program.layers[0].tiles == 2
    inputs = network.random_inputs()
    expected = run_tflite_micro(network.model(), inputs)
    np.testing.assert_array_equal(run_program(program, inputs).outputs, expected)


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_sums_means_and_rescalings_that_fall_on_a_half(compare, dtype):
    network, values, inputs = Network(dtype=dtype), every_value(dtype), []
    for scale in (0.25, 0.5, 0.3, 1, 1 / 3):
        column, row = network.input((256, 1), scale, 0), network.input((1, 256), 0.5, 0)
        network.change_tensor(column, shape=(256, 256))
        network.operator("ADD", (column, row), network.activation((256, 256), 1), Options())
        network.operator("RELU", (row,), network.activation((1, 256), 0.5 / scale))
        inputs += [np.repeat(values, 256).reshape(256, 256), values.reshape(1, 256)]
    for terms in (2, 3, 4, 6, 10, 49):
        source = network.input((256, 1, terms, 1))
        network.mean(source, (1, 2), rescale=False)
        network.mean(source, (1, 2), keep_axes=True)
        inputs.append(np.zeros((256, 1, terms, 1), dtype))
        inputs[-1][:, 0, 0, 0] = values
        source = network.input((1, 256, terms, 1))
        network.average_pool(source, window=(1, terms), padding="VALID")
        inputs.append(inputs[-1].reshape(1, 256, terms, 1))
    compare(network, inputs)


@pytest.mark.parametrize("name", ["RELU", "RELU6"])
def test_a_relu_of_every_int16_value(compare, name):
    network = Network(dtype="int16")
    for _ in range(3):
        network.relu(network.input((256, 256)), name)
    compare(network, [np.arange(-32768, 32768).astype(np.int16).reshape(256, 256)] * 3)


def test_relu_n1_to_1_equals_litert_since_tflite_micro_lacks_it(run_program):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    network, values = Network(), every_value("int8")
    for _ in range(8):
        network.relu(network.input((256,)), "RELU_N1_TO_1")
    model = network.model(*(each.outputs[0] for each in network.operators))
    interpreter = litert.Interpreter(
        model_content=to_tflite(model),
        experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
    )
    interpreter.allocate_tensors()
    for index in model.inputs:
        interpreter.set_tensor(index, values)
    interpreter.invoke()
    expected = [interpreter.get_tensor(index) for index in model.outputs]
    found = run_program(lower_model(model, PROFILE), [values] * 8).outputs
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("scale", [2e-8, 1e-5, 1 / 256, 1 / 16, 0.1234, 0.25, 1, 15.9, 16, 40, 1e9])
def test_softmax_at_every_distance_from_the_largest(compare, scale):
    network = Network()
    network.softmax(network.input((256, 2), scale))
    pairs = np.stack([np.full(256, 127), np.arange(-128, 128)], axis=1)
    compare(network, [pairs.astype(np.int8)])


@pytest.mark.parametrize("dtype", ["int8", "int16"])
@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("name", ["CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"])
def test_multipliers_are_exact_to_the_last_bits(compare, name, per_channel, dtype):
    """Sums near 2^30 that straddle a rounding boundary show an error of one part in 10^8."""
    network = Network(1, dtype)
    channels = 8
    shape, weights_shape, output_shape, axis = {
        "CONV_2D": ((1, 256, 1, 1), (channels, 1, 1, 1), (1, 256, 1, channels), 0),
        "DEPTHWISE_CONV_2D": ((1, 256, 1, 1), (1, 1, 1, channels), (1, 256, 1, channels), 3),
        "FULLY_CONNECTED": ((256, 1), (channels, 1), (256, channels), 0),
    }[name]
    for _ in range(8):
        source = network.input(shape, network.random.uniform(0.01, 0.1), 0)
        output = network.activation(output_shape, 1, 0)
        scales = network.random.uniform(1e-5, 2e-5, channels if per_channel else 1)
        weights = network.constant(np.ones(weights_shape, np.int8), scales, axis)
        scales = np.array(network.tensors[weights].quantization.scales)
        scales *= network.tensors[source].quantization.scales[0]
        boundaries = np.arange(100.5, 100.5 + channels) / scales
        if dtype == "int16":
            # A 64-bit sum is scaled by just the top 15 bits of the multiplier.
            fractions, exponents = np.frexp(scales)
            boundaries *= scales / np.ldexp(np.round(fractions * 2**15), exponents - 15)
        bias = network.constant(boundaries.astype("int32" if dtype == "int8" else "int64"), scales)
        network.operator(name, (source, weights, bias), output, Options(depth_multiplier=channels))
    _, expected = compare(network, [np.arange(-128, 128).astype(dtype).reshape(shape)] * 8)
    assert all(np.ptp(each.reshape(256, channels), axis=0).all() for each in expected)


@pytest.mark.parametrize("weight_scale", [1e-12, 2.0**-32, 2.0**-31, 0.5, 1, 1 - 2.0**-24, 3.7])
def test_very_small_and_large_scales(compare, weight_scale):
    network = Network()
    source = network.input((256, 1), scale=1)
    weights = network.constant(np.array([[1], [-2], [127]], np.int8), [weight_scale])
    network.operator("FULLY_CONNECTED", (source, weights, None), network.activation((256, 3), 1))
    compare(network)


@pytest.mark.parametrize(("activation", "bound"), [("RELU6", 6), ("RELU_N1_TO_1", 1)])
def test_activation_limits_that_fall_on_a_half(compare, activation, bound):
    network = Network()
    for steps in range(2, 26):
        source = network.input((1, 1, 2, 1), scale=bound / (steps + 0.5), zero_point=3)
        network.average_pool(source, activation=activation)
    compare(network, [np.array([-128, 127], np.int8).reshape(1, 1, 2, 1)] * 24)


@pytest.mark.parametrize(("scale", "zero_point"), [(0.100002, 5), (0.1, 6)])
def test_both_refuse_a_pool_that_would_rescale(compare, scale, zero_point):
    network = Network()
    source, output = (
        network.input((1, 4, 4, 3), 0.1, 5),
        network.activation((1, 4, 4, 3), 0.1000005, 5),
    )
    network.operator("AVERAGE_POOL_2D", (source,), output, Options(window=(2, 2)))
    compare(network)
    network.change_tensor(output, quantization=Quantization((scale,), (zero_point,)))
    with pytest.raises(RuntimeError):
        run_tflite_micro(network.model(), network.random_inputs())
    with pytest.raises(InputError, match=r"operator 0 \(AVERAGE_POOL_2D\): output has scale"):
        lower_model(network.model(), PROFILE)


def test_fully_connected_flattens_its_input(compare):
    network = Network()
    source = network.input((2, 12))
    network.fully_connected(source, 5)
    network.change_tensor(source, shape=(2, 2, 2, 3))
    compare(network)


def branching_network(seed):
    """Later layers read any earlier tensor, so many are live at once."""
    network = Network(seed)
    live = [network.input((1, 6, 6, 8)), network.input((2, 5, 5, 3))]
    for _ in range(24):
        source = live[draw(network, 0, len(live) - 1)]
        batch, height, width, channels = shape = network.tensors[source].shape
        alike = [each for each in live if network.tensors[each].shape == shape]
        match draw(network, 0, 5):
            case 0:
                live.append(network.reshape(source, (batch, width, height, channels)))
            case 1 | 2:
                live.append(network.add(source, alike[draw(network, 0, len(alike) - 1)]))
            case _:
                live.append(network.convolution(source, draw(network, 4, 6), (1, 2)))
    return network, [live[0], *live[-4:]]


@pytest.mark.parametrize("seed", SEEDS)
def test_branches_in_a_roomy_share_and_in_tight_ones(compare, seed):
    network, outputs = branching_network(seed)
    roomy, _ = compare(network, outputs=outputs)
    kept = [layer.output.index for layer in roomy.layers if layer.output.offset is not None]
    assert kept == outputs[1:]
    for tensor_bytes in (1536, 896, 448):
        tight, _ = compare(network, outputs=outputs, profile=PROFILE.fit(tensor_bytes))
    assert tight.bytes_moved > roomy.bytes_moved, "the tight share must have spilled"


def test_an_int16_depthwise_with_an_int32_bias_equals_the_same_convolution(run_program):
    """TFLite Micro's own depthwise kernel misreads that bias, so it cannot be the reference."""
    network = Network(dtype="int16")
    network.depthwise(network.input((1, 5, 4, 1)), depth_multiplier=6, bias="int32")
    inputs = network.random_inputs()
    program = lower_model(parse_model(to_tflite(network.model())), PROFILE)

    weights = network.tensors[index := network.operators[0].inputs[1]]
    values = np.frombuffer(weights.data, np.int8).reshape(weights.shape).transpose(3, 1, 2, 0)
    by_first_axis = Quantization(weights.quantization.scales, weights.quantization.zero_points, 0)
    network.change_tensor(index, shape=values.shape, data=values.tobytes())
    network.change_tensor(index, quantization=by_first_axis)
    network.change_operator(0, name="CONV_2D")
    (expected,) = run_tflite_micro(network.model(), inputs)
    np.testing.assert_array_equal(run_program(program, inputs).outputs[0], expected, strict=True)
