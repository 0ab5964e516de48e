"""A network as a small typed graph, in TFLite's terms but free of its file format."""

import math
from collections import Counter
from dataclasses import field
from typing import Any

from ringcheck_protocol.frozen import frozen

Shape = tuple[int, ...]

NUMBER_TYPES = frozenset(
    {"bool", "float16", "float32", "float64", "complex64", "complex128"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)
HOST_TYPES = NUMBER_TYPES | {"string"}
"""Those that a NumPy array can hold, and so that can pass between partitions."""


@frozen
class Quantization:
    """One scale and zero point for the tensor, or one for each index of `axis`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int = 0


@frozen
class Tensor:
    name: str
    shape: tuple[int, ...]
    dtype: str
    """TFLite's name for the type, in lower case."""
    quantization: Quantization | None = None
    data: bytes | None = field(default=None, repr=False)
    """The values of a constant."""
    dynamic: bool = False
    """The shape is not known until the model runs."""
    storage: str | None = None
    """How the tensor is stored, if not as a plain dense array: "sparse", for one."""
    open_axes: tuple[int, ...] = ()
    """Those whose size the model leaves to its caller."""

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def is_stored(self) -> bool:
        """No operator need compute it."""
        return self.data is not None or self.storage is not None

    def accepts(self, shape: Shape) -> bool:
        return len(shape) == len(self.shape) and all(
            size == self.shape[axis] or (axis in self.open_axes and 0 <= size < 1 << 31)
            for axis, size in enumerate(shape)
        )


@frozen
class Options:
    """An operator's settings. Pairs are (height, width), and names are TFLite's."""

    activation: str = "NONE"
    padding: str = "SAME"
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    window: tuple[int, int] = (1, 1)
    """Of a pool."""
    depth_multiplier: int = 1
    weights_format: str = "DEFAULT"
    beta: float = 1.0
    axis: int = 0
    """Of a concatenation or an UNPACK."""
    keep_dims: bool = False
    """Of a MEAN."""
    keep_num_dims: bool = False
    """Of a fully connected layer."""
    alpha: float = 0.0
    align_corners: bool = False
    half_pixel_centers: bool = False
    begin_mask: int = 0
    """Of a strided slice, as are all that follow."""
    end_mask: int = 0
    shrink_axis_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    offset: bool = False


@frozen
class Operator:
    name: str
    """TFLite's name, such as CONV_2D. A custom operator's is CUSTOM:, then its own."""
    inputs: tuple[int | None, ...]
    """Tensor indices, with None for an optional input that is left out."""
    outputs: tuple[int, ...]
    options: Options | None = None
    """None if the file has no options of a kind that Ringcheck reads for this operator."""


@frozen
class Model:
    """One subgraph, with its operators in the order in which they run."""

    source: str
    """What messages call the model: usually its path."""
    tensors: tuple[Tensor, ...]
    operators: tuple[Operator, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    folded: frozenset[int] = frozenset()
    """The operators that never run, since their outputs have become constants."""
    prepared: frozenset[int] = frozenset()
    """Operators that LiteRT is known to accept."""
    has_hash_tables: bool = False
    """In any subgraph."""

    @property
    def live_operators(self) -> dict[int, Operator]:
        return {at: each for at, each in enumerate(self.operators) if at not in self.folded}

    def place(self, operator_index: int) -> str:
        """The start of a message about an operator."""
        return f"{self.source}: operator {operator_index} ({self.operators[operator_index].name})"

    def describe(self) -> dict[str, Any]:
        """A summary in plain data, fit for JSON."""
        constants = {tensor.data for tensor in self.tensors if tensor.data}
        return {
            "inputs": [self._describe_tensor(index) for index in self.inputs],
            "outputs": [self._describe_tensor(index) for index in self.outputs],
            "operators": [
                {
                    "index": position,
                    "name": operator.name,
                    "inputs": list(operator.inputs),
                    "outputs": [self._describe_tensor(index) for index in operator.outputs],
                }
                for position, operator in enumerate(self.operators)
            ],
            "operator_counts": dict(Counter(operator.name for operator in self.operators)),
            "tensors": len(self.tensors),
            "constant_bytes": sum(map(len, constants)),
        }

    def _describe_tensor(self, index: int) -> dict[str, Any]:
        tensor = self.tensors[index]
        scale = zero_point = None
        if (found := tensor.quantization) and len(found.scales) == len(found.zero_points) == 1:
            # JSON has no infinity and no NaN.
            scale = found.scales[0] if math.isfinite(found.scales[0]) else None
            zero_point = found.zero_points[0]
        return {
            "index": index,
            "name": tensor.name,
            "shape": list(tensor.shape),
            "dtype": tensor.dtype,
            "scale": scale,
            "zero_point": zero_point,
        }
