"""A pipeline on an emulated device, for Python callers."""

import os
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ringcheck.convert.network import Network
from ringcheck.files import StrPath
from ringcheck.targets.npu.emulated_device import EmulatedDevice
from ringcheck.targets.npu.pipeline.description import PipelineDescription, load_description
from ringcheck.targets.npu.pipeline.planner import (
    PipelinePlan,
    PipelineResult,
    check_pipeline,
    plan_pipeline,
    with_cycles,
)
from ringcheck.targets.npu.runtime.layer_timing import LayerTiming
from ringcheck.targets.npu.runtime.loading import open_session
from ringcheck.targets.npu.runtime.session import Session
from ringcheck_protocol.errors import InputError

_Given = StrPath | bytes | NDArray[Any]


class Pipeline:
    """It is planned again whenever a source has another size or format than the last."""

    def __init__(
        self, description: PipelineDescription, session: Session, free_ddr_bytes: int
    ) -> None:
        assert isinstance(session.device, EmulatedDevice)
        self._description, self._session = description, session
        self._model: Network = session.network
        description.require_contract(session.network, "a picture or a sound")
        self._steps = description.steps(session.network.outputs)
        self._loaded: Network | None = session.network
        self._free_ddr_bytes = free_ddr_bytes
        """Before the model was loaded."""
        self._timing = LayerTiming(session.device.bench.machine)
        self._timing.stop()
        self._has_run = self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        self._is_closed = True
        self._session.__exit__(error_type)

    def describe(self, source: _Given) -> list[dict[str, Any]]:
        """Each stage's processor and sharing for this source, as plain data. It runs nothing."""
        return self._plan(source).describe()

    def run(self, source: _Given) -> PipelineResult:
        """Takes a file's path, or the bytes or array of a raw frame or sound."""
        if self._is_closed:
            raise InputError(f"{self._model.source}: the pipeline is closed")
        plan = self._plan(source)
        if plan.network != self._loaded:
            if self._has_run and self._model.state:
                raise InputError(f"{self._model.source}: has state, so its sources must be alike")
            self._loaded = None  # If this fails, the next run loads its own.
            self._session = self._session.replaced_by(plan.network)
            self._loaded = plan.network
        self._timing.start()
        try:
            result = plan.run(self._session)
        finally:
            self._timing.stop()
        self._has_run = True
        return with_cycles(result, self._timing.cycles(plan.network, result.inference))

    def close(self) -> None:
        self._is_closed = True
        self._session.close()

    def _plan(self, source: _Given) -> PipelinePlan:
        description = self._description
        if isinstance(source, str | os.PathLike):
            inputs, name = [description.read_input(source)], str(source)
        elif description.raw_format and isinstance(source, bytes | np.ndarray):
            inputs, name = [description.raw_format.source(source, "source")], "source"
        else:
            raise InputError(
                f"source: must be the path of a file, not {type(source).__name__}",
                "hint: for bytes or an array, give its format in the pipeline's [source]",
            )
        work = check_pipeline(description, self._model, inputs, [name])
        room = self._session.device.features, self._free_ddr_bytes
        return plan_pipeline(self._model, inputs, work, self._steps, *room)


def open_pipeline(device: EmulatedDevice, path: StrPath, **options: Any) -> Pipeline:
    """Load a pipeline file, or a model that has a contract. Options are those of `open_session`."""
    description, free_ddr_bytes = load_description(path), device.raw.memory.longest_free_bytes
    session = open_session(device, description.model, **options)
    try:
        return Pipeline(description, session, free_ddr_bytes)
    except InputError:
        session.close()
        raise
