"""Converted models under a stock LiteRT interpreter."""

import pytest

from ringcheck import delegate_path
from support.command_line import ringcheck
from support.tflite_builder import Network

litert = pytest.importorskip("ai_edge_litert.interpreter")


def load(**options):
    return litert.load_delegate(delegate_path(), options)


def converted(source, folder, *options):
    path = folder / f"converted {source.name}"
    made = ringcheck("convert", source, "-o", path, *options)
    assert made.status == 0, made.err
    return path.read_bytes()


def interpreter_of(model, *delegates, kernels="AUTO"):
    interpreter = litert.Interpreter(
        model_content=model,
        experimental_delegates=list(delegates),
        experimental_op_resolver_type=litert.OpResolverType[kernels],
    )
    interpreter.allocate_tensors()
    return interpreter


def outputs_of(interpreter):
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def invoke(interpreter, *inputs):
    for tensor, values in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(tensor["index"], values.reshape(tensor["shape"]))
    interpreter.invoke()
    return outputs_of(interpreter)


def alternating_network(seed=4):
    """Three partitions for the NPU, each followed by one for the CPU. The later two read two."""
    network = Network(seed)
    first = latest = network.convolution(network.input((1, 6, 6, 4)), 8)
    for step in range(3):
        if step:
            latest = network.add(network.depthwise(latest), first)
        floor = network.constant(network.random_values((8,)))
        result = network.activation((1, 6, 6, 8))
        for index in (floor, result):
            network.change_tensor(index, quantization=network.tensors[latest].quantization)
        latest = network.operator("MAXIMUM", (latest, floor), result)
    return network
