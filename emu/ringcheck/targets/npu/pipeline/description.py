"""Pipeline files: a source, its preprocessing, a model and its postprocessing."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from numpy.typing import NDArray

from ringcheck.convert.contract import Contract, parse_contract
from ringcheck.convert.network import Network
from ringcheck.convert.program import TensorSpec
from ringcheck.files import StrPath, read_file
from ringcheck.targets.npu.pipeline.postprocessing import Postprocess, parse_postprocess
from ringcheck.targets.npu.pipeline.preprocessing import Crop
from ringcheck.targets.npu.pipeline.sources import (
    RawFormat,
    Source,
    decode,
    is_media,
    parse_raw_format,
)
from ringcheck.targets.npu.runtime.tensor_files import MAX_TENSOR_FILE_BYTES, is_npy, parse_tensor
from ringcheck.tomlfile import Table, load_toml
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

PIPELINE_FORMAT = "ringcheck-pipeline"
PIPELINE_VERSION = 1

PipelineInput = NDArray[Any] | Source
"""An array is ready for the model."""


@frozen
class PipelineDescription:
    """A model by itself is a pipeline too."""

    model: str
    path: str | None = None
    raw_format: RawFormat | None = None
    crop: Crop | None = None
    contract: Contract | None = None
    postprocess: tuple[Table, ...] = ()

    def describe(self) -> dict[str, Any]:
        """As plain data. It does not read the model."""
        meaning = self.contract and (self.contract.picture or self.contract.sound)
        return {
            "model": self.model,
            "source": self.raw_format and asdict(self.raw_format),
            "crop": self.crop,
            "preprocess": meaning and asdict(meaning),
            "postprocess": [table.string("kind") for table in self.postprocess],
        }

    def read_input(self, path: StrPath) -> PipelineInput:
        data, name = read_file(path, MAX_TENSOR_FILE_BYTES), str(path)
        if self.raw_format is None:
            return decode(data, name) if is_media(data) else parse_tensor(data, name)
        return self.raw_format.source(parse_tensor(data, name) if is_npy(name) else data, name)

    def contract_for(
        self, inputs: Sequence[TensorSpec], stored: Contract | None = None
    ) -> Contract | None:
        if self.contract is not None:
            place = f"{self.path}: preprocess"
            if stored is not None:
                self.contract.require_same(stored, place, self.model)
            self.contract.require_fit(inputs, place)
        return self.contract or stored

    def require_contract(self, network: Network, origin: str) -> Contract:
        if (contract := self.contract_for(network.inputs, network.contract)) is None:
            raise InputError(
                f"{origin}: cannot go into {network.source}, which has no preprocessing contract",
                "hint: give a pipeline file with [preprocess], or a model converted from one",
            )
        if self.crop and contract.sound:
            raise InputError(f"{self.path}: source.crop: a sound cannot be cropped")
        return contract

    def steps(self, outputs: Sequence[TensorSpec]) -> list[Postprocess]:
        return [parse_postprocess(table.unread(), outputs) for table in self.postprocess]


def load_description(path: StrPath) -> PipelineDescription:
    if not str(path).lower().endswith(".toml"):
        return PipelineDescription(str(path))
    table = load_toml(path, PIPELINE_FORMAT, PIPELINE_VERSION)
    model, source = table.file("model").parent / table.string("model"), table.table("source")
    raw_format, crop = parse_raw_format(source), None
    if "crop" in source:
        match source.integers("crop"):
            case (left, top, width, height) if width and height:
                crop = left, top, width, height
            case _:
                raise source.error("crop", "must be [left, top, width, height], and not empty")
    source.finish()
    contract = parse_contract(table.table("preprocess")) if "preprocess" in table else None
    postprocess = tuple(table.tables("postprocess"))
    table.finish()
    return PipelineDescription(str(model), str(path), raw_format, crop, contract, postprocess)
