"""Stateful models, frame by frame against one interpreter that runs the whole model."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ringcheck import InputError, StatusError, open_session
from ringcheck.convert.model import Operator
from ringcheck.targets.npu.runtime.notes import ProgramSubmitted
from support.command_line import assert_refused, ringcheck
from support.litert_models import ModelFile, run_micro_frames
from support.tflite_builder import Network, tflite_schema, to_tflite

pytestmark = pytest.mark.filterwarnings("ignore:.*run on the CPU")

SHAPE = (1, 4, 4, 2)


def with_resource_variable(initial_shape=SHAPE, feedback="MAXIMUM", initial_type="INT8"):
    """One partition reads the variable, the NPU mixes it with the frame, and another writes it."""
    schema, network = tflite_schema(), Network(5)
    frame, handle = network.input(SHAPE), network.activation(())
    network.change_tensor(handle, dtype="resource", quantization=None)
    network.operators.append(Operator("CALL_ONCE", (), ()))
    network.operator("VAR_HANDLE", (), handle)
    old = network.operator("READ_VARIABLE", (handle,), network.activation(SHAPE, 0.05, 3))
    total = network.add(frame, old)
    network.change_tensor(total, quantization=network.tensors[old].quantization)
    new = network.operator(feedback, (total, total), network.activation(SHAPE, 0.05, 3))
    network.operators.append(Operator("ASSIGN_VARIABLE", (handle, new), ()))
    network.convolution(new, 4)

    def edit(root):
        once, name, *_, assign, _ = root.subgraphs[0].operators
        once.builtinOptionsType = schema.BuiltinOptions.CallOnceOptions
        once.builtinOptions = schema.CallOnceOptionsT(initSubgraphIndex=1)
        name.builtinOptionsType = schema.BuiltinOptions.VarHandleOptions
        name.builtinOptions = schema.VarHandleOptionsT(sharedName="history")
        root.buffers.append(schema.BufferT(data=network.random_bytes(SHAPE).view(np.uint8).ravel()))
        kind = getattr(schema.TensorType, initial_type)
        value = schema.TensorT(initial_shape, kind, len(root.buffers) - 1)
        tensors = [schema.TensorT([], schema.TensorType.RESOURCE), value]
        operators = [
            schema.OperatorT(
                name.opcodeIndex, [], [0], name.builtinOptionsType, name.builtinOptions
            ),
            schema.OperatorT(assign.opcodeIndex, [0, 1], []),
        ]
        root.subgraphs.append(schema.SubGraphT(tensors, [], [], operators))

    return to_tflite(network.model(), edit)


def with_variable_tensor():
    """Two RNN cells share their hidden state, with the NPU between and after them."""
    schema, network = tflite_schema(), Network(6)

    def floats(**changes):
        index = network.activation((1, 8))
        network.change_tensor(index, dtype="float32", quantization=None, **changes)
        return index

    def weights(*shape):
        return network.constant(network.random.uniform(-0.3, 0.3, shape).astype(np.float32))

    features, hidden = network.input((1, 8), 0.02, 0), floats()
    for _ in range(2):
        source = network.operator("DEQUANTIZE", (features,), floats())
        operands = (source, weights(8, 8), weights(8, 8), weights(8), hidden)
        cell = network.operator("RNN", operands, floats())
        features = network.operator("QUANTIZE", (cell,), network.activation((1, 8), 0.01, 0))
        features = network.add(features, features)
        network.change_tensor(features, quantization=network.tensors[0].quantization)

    def edit(root):
        root.subgraphs[0].tensors[hidden].isVariable = True
        for cell in root.subgraphs[0].operators[1::4]:
            cell.builtinOptionsType = schema.BuiltinOptions.RNNOptions
            cell.builtinOptions = schema.RNNOptionsT(schema.ActivationFunctionType.TANH)

    return to_tflite(network.model(), edit)


class Stream:
    def __init__(self, path):
        self.path = path
        shape = self._interpreter().get_input_details()[0]["shape"]
        self.frames = list(np.random.default_rng(7).integers(-128, 128, (5, *shape), np.int8))

    def expected(self, frames, tensor=None):
        interpreter, outputs = self._interpreter(), []
        for frame in frames:
            interpreter.set_tensor(interpreter.get_input_details()[0]["index"], frame)
            interpreter.invoke()
            index = tensor or interpreter.get_output_details()[0]["index"]
            outputs.append(interpreter.get_tensor(index))
        return outputs

    def _interpreter(self):
        litert = pytest.importorskip("ai_edge_litert.interpreter")
        interpreter = litert.Interpreter(
            str(self.path),
            experimental_op_resolver_type=litert.OpResolverType.BUILTIN_REF,
            experimental_preserve_all_tensors=True,
        )
        interpreter.allocate_tensors()
        return interpreter


@pytest.fixture(params=[with_variable_tensor, with_resource_variable])
def stream(request, tmp_path):
    (path := tmp_path / "stream.tflite").write_bytes(request.param())
    return Stream(path)


def outputs(jobs):
    return [job.wait().outputs[0] for job in jobs]


def submit_up_to_last_partition(device, session, frame):
    """Both CPU partitions have then changed the state, and the NPU has work left."""
    started = []
    device.bench.machine.subscribe(ProgramSubmitted, started.append)
    job = session.submit(frame)
    device.wait_until(lambda: len(started) == 2, 10_000_000)
    assert (len(started), job.is_done) == (2, False)
    return job


@pytest.mark.parametrize("is_converted", [False, True])
def test_state_lasts_across_frames_and_partitions(device, stream, is_converted):
    path, frames = stream.path, stream.frames
    if is_converted:
        path = path.with_name("made.tflite")
        assert ringcheck("convert", stream.path, "-o", path).status == 0
    expected = stream.expected(frames)
    assert not np.array_equal(expected[1], stream.expected(frames[1:])[0])
    with open_session(device, path, layers=True) as session:
        assert session.describe()["partitions"] == ["cpu", "npu", "cpu", "npu"]
        inferences = [session.run(frame) for frame in frames]
        layers = {
            each["index"] for row in session.describe()["operators"] for each in row["outputs"]
        }
    assert_array_equal([each.outputs[0] for each in inferences], expected)
    assert set(inferences[-1].layers) <= layers


def test_a_reset_takes_its_place_among_inferences_in_flight(device, stream):
    session, frames = open_session(device, stream.path), stream.frames
    jobs = [session.submit(frame) for frame in frames[:3]]
    session.reset_state()
    assert session.submit(frames[0]).cancel()  # The reset does not go with it.
    jobs += [session.submit(frame) for frame in frames[3:]]
    assert_array_equal(outputs(jobs), stream.expected(frames[:3]) + stream.expected(frames[3:]))


def test_sessions_share_no_state(device, stream):
    sessions = [open_session(device, stream.path, tensor_bytes=32 << 10) for _ in range(2)]
    jobs = [sessions[number % 2].submit(frame) for number, frame in enumerate(stream.frames)]
    for first in range(2):
        assert_array_equal(outputs(jobs[first::2]), stream.expected(stream.frames[first::2]))


def test_a_retry_after_a_reset_of_the_device_advances_the_state_once(device, stream):
    session, frames = open_session(device, stream.path), stream.frames
    session.run(frames[0])
    jobs = [submit_up_to_last_partition(device, session, frames[1]), session.submit(frames[2])]
    device.reset()
    assert_array_equal(outputs(jobs), stream.expected(frames[:3])[1:])
    assert jobs[0].wait().retries == 1


@pytest.mark.parametrize("lost", [0, 2])
def test_a_cancelled_inference_leaves_no_trace(device, stream, lost):
    session, frames = open_session(device, stream.path), stream.frames
    results = [session.run(frame).outputs[0] for frame in frames[:lost]]
    job = submit_up_to_last_partition(device, session, frames[lost])
    behind = [session.submit(frame) for frame in frames[lost + 1 :]]
    assert job.cancel()
    with pytest.raises(StatusError):
        job.wait()
    kept = frames[:lost] + frames[lost + 1 :]
    assert_array_equal(results + outputs(behind), stream.expected(kept))


def test_a_variable_may_change_its_shape(device, tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(with_resource_variable(initial_shape=(32,)))
    stream, session = Stream(path), open_session(device, path)
    assert_array_equal(outputs(map(session.submit, stream.frames)), stream.expected(stream.frames))


def test_a_variable_of_two_types_is_refused_by_name(tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(with_resource_variable(initial_type="UINT8"))
    assert_refused(ringcheck("convert", path), "m.tflite: variable 'history'", "int8 and uint8")


def test_an_operator_that_litert_refuses_is_named_among_variables(device, tmp_path):
    (path := tmp_path / "m.tflite").write_bytes(with_resource_variable(feedback="LOGICAL_OR"))
    with pytest.raises(InputError, match=r"m.tflite: operator 4 \(LOGICAL_OR\): needs the CPU"):
        open_session(device, path)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.campaign) for seed in range(1, 16))]
)
def test_an_int8_lstm_equals_tflite_micro(device, tmp_path, seed):
    file = ModelFile()
    main, random, is_time_major = file.main, file.random, bool(seed & 1)
    shape, batch, units = (3, 2, 5), (3, 2)[is_time_major], 24
    quantization = 0.0078, seed - 5
    inputs = [main.input("int8", shape, 0.05, 9)]
    for depth in [5] * 4 + [units] * 4:
        values = random.integers(-127, 128, (units, depth))
        inputs.append(main.constant(values, "int8", random.uniform(0.001, 0.01)))
    biases = [main.constant(random.integers(-4000, 4000, units), "int32", 1.0) for _ in range(4)]
    hidden = main.tensor("int8", (batch, units), *quantization, isVariable=True)
    cell = main.tensor("int16", (batch, units), 2.0 ** -(10 + seed // 4), isVariable=True)
    inputs += [-1] * 3 + biases + [-1, -1, hidden, cell] + [-1] * 4
    result = main.tensor("int8", (*shape[:2], units), *quantization)
    options = {"fusedActivationFunction": 4, "timeMajor": is_time_major, "cellClip": ~seed & 2}
    main.operator(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, result, "UnidirectionalSequenceLSTM", **options
    )
    main.table.operators[0].intermediates = [main.tensor("int8", (0,), *quantization)] * 5
    main.output(result)
    (path := tmp_path / "m.tflite").write_bytes(file.pack())
    session, frames = open_session(device, path), random.integers(-128, 128, (10, *shape), np.int8)
    expected = [output for (output,) in run_micro_frames(file.pack(), frames)]
    assert_array_equal(outputs(map(session.submit, frames)), expected)
