"""A network, lowered to one command buffer and the layout of the memory that it uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ringcheck.convert.encryption import KeyLock
from ringcheck_protocol.constants import FIRST_BINDING_HANDLE, Feature
from ringcheck_protocol.frozen import frozen

CONSTANTS_BINDING = FIRST_BINDING_HANDLE
ARENA_BINDING = FIRST_BINDING_HANDLE + 1


@frozen
class TensorSpec:
    """A dense, row-major tensor. A stored value q stands for `scale * (q - zero_point)`."""

    name: str
    index: int
    """Of the tensor in the source model."""
    shape: tuple[int, ...]
    dtype: str
    """NumPy's name for the type."""
    scale: float
    zero_point: int
    offset: int | None
    """In the arena. None for a layer's output that never leaves tensor TCM."""

    def read(self, arena: bytes | bytearray | memoryview) -> NDArray[Any]:
        """A copy of this tensor, from the bytes of the whole arena."""
        assert self.offset is not None, f"tensor {self.index} is not in the arena"
        return np.ndarray(self.shape, self.dtype, arena, self.offset).copy()


@frozen
class Layer:
    """A source operator. Its records are those from `first_record` up to `end_record`, from 0.

    They may include loads for the next layer, and there are none if it needs no work.
    """

    operator_index: int
    operator_name: str
    output: TensorSpec
    first_record: int
    end_record: int
    """How many records have run when this layer ends."""
    tiles: int
    """How many compute jobs it is cut into."""
    bytes_moved: int
    """By the data mover. A stream counts as it is stored."""
    estimated_cycles: int


@frozen
class Program:
    """Run by one CALL of `commands`, with two bindings.

    Binding 0 is a read-only buffer that holds `constants`. Binding 1 is the arena, a readable and
    writable buffer in which the host puts the inputs and finds the outputs. A run changes no input
    and needs nothing that an earlier run left, so it can be repeated after a reset.
    """

    commands: bytes
    constants: bytes
    """Weights, scales and tables. Never empty, so that it can always fill a buffer."""
    tensor_bytes: int
    """Its peak use of tensor TCM, and so its share: a multiple of `TENSOR_SHARE_ALIGNMENT`."""
    arena_bytes: int
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    layers: tuple[Layer, ...]
    features: Feature
    """What the firmware must grant."""
    lock: KeyLock | None = None
    """If its constants are encrypted."""

    @property
    def bytes_moved(self) -> int:
        return sum(layer.bytes_moved for layer in self.layers)

    @property
    def estimated_cycles(self) -> int:
        """For the reference firmware on an idle reference chip with the profile's engines."""
        return sum(layer.estimated_cycles for layer in self.layers)

    def layer_of_record(self, records: int) -> Layer | None:
        """The layer of the last record that ran, given a completion's count of `records`."""
        return next((layer for layer in self.layers if 0 < records <= layer.end_record), None)
