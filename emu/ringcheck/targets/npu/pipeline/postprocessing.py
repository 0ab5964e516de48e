"""What the host makes of a model's outputs."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from ringcheck.convert.network import DYNAMIC_SHAPE
from ringcheck.convert.program import TensorSpec
from ringcheck.targets.npu.runtime.tensor_files import read_tensor
from ringcheck.tomlfile import Table

Outputs = Sequence[NDArray[Any]]


class Postprocess(ABC):
    name: ClassVar[str]

    def __init__(self, table: Table, specs: Sequence[TensorSpec]) -> None:
        self._table, self._specs = table, specs

    @abstractmethod
    def apply(self, outputs: Outputs) -> list[Any]:
        """Plain data, fit for JSON."""

    def _position(self, key: str, default: int | None = None) -> int:
        position = self._table.integer(key, default, maximum=len(self._specs) - 1)
        spec = self._specs[position]
        if spec.shape == DYNAMIC_SHAPE or not spec.dtype.startswith(("int", "uint", "float")):
            raise self._table.error(key, f"output {position} is not numbers of a fixed shape")
        return position

    def _real(self, outputs: Outputs, position: int) -> NDArray[np.float64]:
        spec, values = self._specs[position], outputs[position].astype(np.float64)
        return (values - spec.zero_point) * spec.scale if spec.scale else values

    def _read_labels(self, classes: int) -> None:
        self._labels = self._table.strings("labels", ())
        if len(self._labels) not in (0, classes):
            raise self._table.error("labels", f"has {len(self._labels):,}, for {classes:,} classes")

    def _class(self, index: int, score: float) -> dict[str, Any]:
        label = self._labels[index] if self._labels else None
        return {"class": int(index), "label": label, "score": float(score)}


class Dequantize(Postprocess):
    name = "dequantize"

    def __init__(self, table: Table, specs: Sequence[TensorSpec]) -> None:
        super().__init__(table, specs)
        self._output = self._position("output", 0)

    def apply(self, outputs: Outputs) -> list[Any]:
        return list(np.atleast_1d(self._real(outputs, self._output)).tolist())


class TopK(Postprocess):
    name = "top_k"

    def __init__(self, table: Table, specs: Sequence[TensorSpec]) -> None:
        super().__init__(table, specs)
        self._output, self._k = self._position("output", 0), table.integer("k", 5, minimum=1)
        self._read_labels(math.prod(specs[self._output].shape))

    def apply(self, outputs: Outputs) -> list[Any]:
        scores = self._real(outputs, self._output).ravel()
        return [self._class(at, scores[at]) for at in np.argsort(-scores, stable=True)[: self._k]]


class Boxes(Postprocess):
    """Of a single-shot detector: offsets from anchors, and then non-maximum suppression."""

    name = "boxes"

    def __init__(self, table: Table, specs: Sequence[TensorSpec]) -> None:
        super().__init__(table, specs)
        self._offsets, self._scores = self._position("offsets"), self._position("scores")
        path = table.file("anchors").parent / table.string("anchors")
        self._anchors = anchors = read_tensor(str(path))
        count = math.prod(specs[self._offsets].shape) / 4
        if anchors.dtype.kind != "f" or anchors.shape != (count, 4):
            found = f"{anchors.dtype} of shape {list(anchors.shape)}"
            raise table.error("anchors", f"expected floats of shape [{count:g}, 4], found {found}")
        is_sound = np.isfinite(anchors).all(axis=1) & (anchors[:, 2:] > 0).all(axis=1)
        if not is_sound.all():
            cause = f"row {is_sound.argmin():,} must be finite, with a height and a width above 0"
            raise table.error("anchors", cause)
        shape = specs[self._scores].shape
        if math.prod(shape[:-1]) != count or not math.prod(shape):
            raise table.error("scores", f"has the shape {list(shape)}, for {count:g} anchors")
        self._scales = table.numbers("scales", (10, 10, 5, 5))
        if len(self._scales) != 4 or min(self._scales) <= 0:
            raise table.error("scales", "must be four numbers above 0")
        self._background = table.integer("background", 0, maximum=shape[-1] - 1)
        self._min_score = table.number("min_score", 0.5)
        self._max_overlap = table.number("max_overlap", 0.5)
        if not 0 <= self._max_overlap <= 1:
            raise table.error("max_overlap", f"must be from 0 to 1, not {self._max_overlap:g}")
        self._limit = table.integer("limit", 10, minimum=1)
        self._read_labels(shape[-1] - self._background)

    def apply(self, outputs: Outputs) -> list[Any]:
        anchors = self._anchors
        offsets = self._real(outputs, self._offsets).reshape(-1, 4) / self._scales
        scores = self._real(outputs, self._scores).reshape(len(anchors), -1)[:, self._background :]
        centres = anchors[:, :2] + offsets[:, :2] * anchors[:, 2:]
        sides = anchors[:, 2:] * np.exp(offsets[:, 2:].clip(max=64))
        lows, highs, areas = centres - sides / 2, centres + sides / 2, sides.prod(axis=1)
        best, found = scores.max(axis=1), list[Any]()
        left = np.argsort(-best, stable=True)[: np.count_nonzero(best >= self._min_score)]
        while len(left) and len(found) < self._limit:
            at, left = left[0], left[1:]
            box = [*lows[at].tolist(), *highs[at].tolist()]
            found.append({**self._class(scores[at].argmax(), best[at]), "box": box})
            meeting = np.minimum(highs[left], highs[at]) - np.maximum(lows[left], lows[at])
            shared = meeting.clip(0).prod(axis=1)
            left = left[shared <= self._max_overlap * (areas[left] + areas[at] - shared)]
        return found


_KINDS = {kind.name: kind for kind in (Dequantize, TopK, Boxes)}


def parse_postprocess(table: Table, specs: Sequence[TensorSpec]) -> Postprocess:
    step = _KINDS[table.choice("kind", _KINDS)](table, specs)
    table.finish()
    return step
