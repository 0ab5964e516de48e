"""Models of our own for the runtime's tests, as files."""

from support.tflite_builder import Network, run_tflite_micro, to_tflite


class Sample:
    """A model on disk, an input, and TFLite Micro's answer."""

    def __init__(self, network, path):
        self.model, self.path = network.model(), path
        path.write_bytes(to_tflite(self.model))
        (self.input,) = network.random_inputs()

    @property
    def expected(self):
        return run_tflite_micro(self.model, [self.input])[0]


def plain_network(seed=1):
    network = Network(seed)
    features = network.depthwise(network.convolution(network.input((1, 12, 12, 4)), 8))
    network.convolution(features, 4, stride=(2, 2))
    return network


def split_network(seed=2, middle="ELU"):
    """Its operator 1 is for the CPU."""
    network = Network(seed)
    first = network.convolution(network.input((1, 8, 8, 4)), 8)
    gate = network.operator(middle, (first,), network.activation((1, 8, 8, 8)))
    network.convolution(gate, 4)
    return network


def float_network(seed=3):
    """Float outside and int8 inside, as TFLite's converter makes by default."""
    network = Network(seed)
    source = network.input((1, 16))
    inner = network.operator("QUANTIZE", (source,), network.activation((1, 16)))
    scores = network.fully_connected(inner, 4)
    result = network.operator("DEQUANTIZE", (scores,), network.activation((1, 4)))
    for index in (source, result):
        network.change_tensor(index, dtype="float32", quantization=None)
    return network
