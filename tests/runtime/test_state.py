"""Stateful models, frame by frame against one LiteRT interpreter that runs the whole model."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ringcheck import InputError, StatusError, open_session
from ringcheck.convert.model import Operator
from ringcheck.targets.npu.runtime.notes import ProgramSubmitted
from support.command_line import assert_refused, ringcheck
from support.tflite_builder import Network, tflite_schema, to_tflite

pytestmark = pytest.mark.filterwarnings("ignore:.*run on the CPU")

MORE_MODELS = Path(__file__).parents[3] / "shared/more-models"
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


# LiteRT rounds the FULLY_CONNECTED after the first one's LSTMs differently, so those are compared.
@pytest.mark.skipif(not MORE_MODELS.exists(), reason="../shared/more-models is absent")
@pytest.mark.parametrize(("name", "tensor"), [("dtln_noise_suppression", 42), ("okay_nabu", 88)])
def test_a_public_streaming_model_equals_litert(device, name, tensor):
    stream = Stream(MORE_MODELS / f"{name}.tflite")
    with open_session(device, stream.path, layers=True) as session:
        results = [session.run(frame).layers[tensor] for frame in stream.frames]
    assert_array_equal(results, stream.expected(stream.frames, tensor))
