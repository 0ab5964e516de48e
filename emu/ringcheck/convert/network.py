"""A whole model, as the stages that the NPU and the CPU run in turn."""

import dataclasses
import hmac
import math
from collections.abc import Sequence
from dataclasses import field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ringcheck.convert.contract import Contract
from ringcheck.convert.encryption import MissingKey, WeightKey
from ringcheck.convert.program import Program, TensorSpec
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

DYNAMIC_SHAPE = (-1,)
"""That of a tensor whose rank and sizes are known only after a run. It is never on the NPU."""


@frozen
class Fallback:
    """Why an operator is not on the NPU."""

    rule: str
    cause: str
    remedy: str


@frozen
class CpuLayer:
    operator_index: int
    operator_name: str
    outputs: tuple[TensorSpec, ...]
    violations: tuple[Fallback, ...]


@frozen
class CpuStage:
    """Operators that LiteRT runs."""

    model: bytes = field(repr=False)
    """A TFLite file of them, with these inputs and outputs, and `state` after each of the two."""
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    layers: tuple[CpuLayer, ...]
    state: tuple[TensorSpec, ...] = ()
    """The variables that it may read and change. They last from one inference to the next."""
    first_node: int | None = 0
    """Where the first layer stands among the file's operators, unless a layer became several."""


Stage = Program | CpuStage


@frozen
class Network:
    """Stages pass tensors to each other by their indices in the source model."""

    source: str
    """What messages call it: usually its path."""
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    stages: tuple[Stage, ...]
    profile: str | None = None
    key: WeightKey | None = None
    """Set by `unlocked`."""
    contract: Contract | None = field(default=None, kw_only=True)

    @classmethod
    def of_program(cls, program: Program) -> Self:
        return cls("the network", program.inputs, program.outputs, (program,))

    @property
    def programs(self) -> list[Program]:
        return [stage for stage in self.stages if isinstance(stage, Program)]

    @property
    def cpu_stages(self) -> list[CpuStage]:
        return [stage for stage in self.stages if isinstance(stage, CpuStage)]

    @property
    def state(self) -> dict[int, TensorSpec]:
        """Its variables, by index. None is on the NPU, so a reset of the device loses nothing."""
        return {spec.index: spec for stage in self.cpu_stages for spec in stage.state}

    @property
    def cpu_operators(self) -> int:
        return sum(len(stage.layers) for stage in self.cpu_stages)

    @property
    def tensor_bytes(self) -> int:
        return max((program.tensor_bytes for program in self.programs), default=0)

    @property
    def features(self) -> Feature:
        needed = Feature(0)
        for program in self.programs:
            needed |= program.features
        return needed

    @property
    def is_encrypted(self) -> bool:
        return any(program.lock for program in self.programs)

    def unlocked(self, key: WeightKey | None) -> Self:
        """Ready to run, if it needs no key or this is its key."""
        if not self.is_encrypted:
            return self
        if key is None:
            raise MissingKey(
                f"{self.source}: is encrypted, and no key was given",
                "hint: give its key file, with `infer --key` or as the option `key`",
            )
        # A program with no lock would share tensor TCM with those that have one.
        for program in self.programs:
            due, found = key.lock(program.commands, program.constants), program.lock
            if found is not None and found.check != due.check:
                raise InputError(f"{key.source}: is the wrong key for {self.source}")
            if found is None or not hmac.compare_digest(ascii(found.tag), ascii(due.tag)):
                raise InputError(f"{self.source}: was changed after it was encrypted")
        return dataclasses.replace(self, key=key)

    def describe(self) -> dict[str, Any]:
        """A summary in plain data, fit for JSON."""
        programs = self.programs
        return {
            "profile": self.profile,
            "contract": self.contract and dataclasses.asdict(self.contract),
            "inputs": list(map(_describe_tensor, self.inputs)),
            "outputs": list(map(_describe_tensor, self.outputs)),
            "operators": [
                {"partition": position, **row}
                for position, stage in enumerate(self.stages)
                for row in _describe_layers(stage)
            ],
            "partitions": ["npu" if isinstance(each, Program) else "cpu" for each in self.stages],
            "cpu_operators": self.cpu_operators,
            "features": [feature.name for feature in self.features],
            "peak_tensor_bytes": self.tensor_bytes,
            "weight_bytes": sum(len(program.constants) for program in programs),
            "encrypted": self.is_encrypted,
            "bytes_moved": sum(program.bytes_moved for program in programs),
            "estimated_cycles": sum(program.estimated_cycles for program in programs),
        }

    def check_inputs(
        self, arrays: Sequence[NDArray[Any]], names: Sequence[str] | None = None
    ) -> None:
        """Refuse a wrong count, shape or type. `names` say where each array came from."""
        if len(arrays) != len(self.inputs):
            raise InputError(
                f"{self.source}: inputs: expected {len(self.inputs)}, found {len(arrays)}",
                *_input_notes(self.inputs),
            )
        for position, array in enumerate(arrays):
            self.check_input(position, array, names[position] if names else self.source)

    def check_input(self, position: int, array: object, origin: str) -> None:
        spec, notes = self.inputs[position], []
        found = f"a {type(array).__name__}, not a NumPy array"
        if isinstance(array, np.ndarray):
            if array.shape == spec.shape and _has_type(array, spec.dtype):
                return
            found = f"{array.dtype} of shape {list(array.shape)}"
            if array.dtype.kind == "f" and spec.scale:
                notes.append(
                    f"hint: quantize it as round(x / {spec.scale:.9g}) + {spec.zero_point}, "
                    f"clipped to {spec.dtype}"
                )
            if array.shape != spec.shape and len(spec.shape) == 4:
                notes.append("hint: the axes are batch, height, width and channels")
        raise InputError(
            f"{origin}: input {position} ({spec.name!r}): expected {form_of(spec)}, found {found}",
            *notes,
        )


def check_input_shapes(
    source: str, inputs: Sequence[TensorSpec], shapes: Sequence[tuple[int, ...]]
) -> None:
    """Refuse shapes that were asked for, and that the model could not take."""
    if shapes and list(shapes) != [spec.shape for spec in inputs]:
        raise InputError(
            f"{source}: cannot take inputs of shape {', '.join(str([*each]) for each in shapes)}",
            *_input_notes(inputs),
            "hint: give a shape for each input; only a source model's open axes can change",
        )


def _input_notes(inputs: Sequence[TensorSpec]) -> list[str]:
    return [f"input {at} ({spec.name!r}) is {form_of(spec)}" for at, spec in enumerate(inputs)]


def _has_type(array: NDArray[Any], dtype: str) -> bool:
    if dtype == "string":
        return all(isinstance(each, bytes | str) for each in array.flat)
    return bool(array.dtype == dtype)


def copy_of_input(array: NDArray[Any]) -> NDArray[Any]:
    """Strings become `bytes` objects, and text is encoded as UTF-8."""
    if array.dtype.kind not in "OSTU":
        return array.copy()
    strings = [
        each.encode(errors="surrogatepass") if isinstance(each, str) else bytes(each)
        for each in array.flat
    ]
    return np.array(strings, object).reshape(array.shape)


def size_bytes_of(spec: TensorSpec) -> int:
    """For strings, of the references to them."""
    return math.prod(spec.shape) * np.dtype(spec.dtype.replace("string", "O")).itemsize


def initial_value(spec: TensorSpec) -> NDArray[Any]:
    """Of a variable. TFLite applies the zero point to int8 alone."""
    if spec.dtype == "string":
        return np.full(spec.shape, b"", object)
    byte = spec.zero_point & 0xFF if spec.dtype == "int8" else 0
    return np.full(size_bytes_of(spec), byte, np.uint8).view(spec.dtype).reshape(spec.shape)


def name_of(spec: TensorSpec) -> str:
    """A resource variable has no index in the model."""
    return f"variable {spec.name!r}" if spec.index < 0 else f"tensor {spec.index}"


def layout_of(spec: TensorSpec) -> str:
    return "NHWC" if len(spec.shape) == 4 else "row-major"


def form_of(spec: TensorSpec) -> str:
    if spec.shape == DYNAMIC_SHAPE:
        return f"{spec.dtype} of a dynamic shape"
    return f"{layout_of(spec)} {spec.dtype} of shape {list(spec.shape)}"


def _describe_tensor(spec: TensorSpec) -> dict[str, Any]:
    return {
        "index": spec.index,
        "name": spec.name,
        "shape": None if spec.shape == DYNAMIC_SHAPE else list(spec.shape),
        "layout": layout_of(spec),
        "dtype": spec.dtype,
        "scale": spec.scale or None,
        "zero_point": spec.zero_point if spec.scale else None,
    }


def _describe_layers(stage: Stage) -> list[dict[str, Any]]:
    if isinstance(stage, CpuStage):
        return [
            {
                "index": layer.operator_index,
                "name": layer.operator_name,
                "processor": "cpu",
                "violations": list(map(dataclasses.asdict, layer.violations)),
                "outputs": list(map(_describe_tensor, layer.outputs)),
                **dict.fromkeys(("commands", "tiles", "bytes_moved", "estimated_cycles"), 0),
            }
            for layer in stage.layers
        ]
    return [
        {
            "index": layer.operator_index,
            "name": layer.operator_name,
            "processor": "npu",
            "violations": [],
            "outputs": [_describe_tensor(layer.output)],
            "commands": layer.end_record - layer.first_record,
            "tiles": layer.tiles,
            "bytes_moved": layer.bytes_moved,
            "estimated_cycles": layer.estimated_cycles,
        }
        for layer in stage.layers
    ]
