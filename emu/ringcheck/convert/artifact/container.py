"""A converted model's file: a TFLite flatbuffer, a load table, a manifest, and a seal over all.

The manifest says where the custom operators' options lie, so that a model which is wholly on the
NPU loads with no flatbuffer library. The load table is for the C driver, and format 1 has none.
"""

import functools
import hashlib
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, field, replace
from typing import Any

from ringcheck.convert.artifact import npu_operator
from ringcheck.convert.artifact.cpu_partition import CpuPartition
from ringcheck.convert.artifact.graph import Custom, Graph
from ringcheck.convert.artifact.load_table import pack_load_table
from ringcheck.convert.artifact.npu_operator import ModelOrigin, NpuOperator
from ringcheck.convert.artifact.records import Damaged, decode, encode
from ringcheck.convert.artifact.signing import FileParts
from ringcheck.convert.artifact.soundness import check_network, check_stages
from ringcheck.convert.contract import Contract
from ringcheck.convert.network import CpuStage, Network, Stage
from ringcheck.convert.program import TensorSpec
from ringcheck.convert.reader import MAX_MODEL_BYTES, is_model
from ringcheck_protocol.constants import ABI_MAJOR
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.model_file import MODEL_FORMAT_VERSION

MAGIC = b"\x89RCEND\r\n"
SEAL = struct.Struct("<I32sI8s")
"""The manifest's length, the SHA-256 of all before that hash, the version and the magic."""

_UNHASHED_BYTES = SEAL.size - 4


@frozen
class _Span:
    offset: int
    length_bytes: int


@frozen
class _Entry:
    """A partition, of one kind or the other."""

    npu: _Span | None
    cpu: CpuPartition | None


@frozen
class _Manifest:
    origin: ModelOrigin
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    source_tensors: tuple[int, ...]
    """For each tensor of the flatbuffer, its index in the source model."""
    partitions: tuple[_Entry, ...]
    contract: Contract | None


@frozen
class Artifact:
    """A converted model whose hashes and ABI have been checked."""

    source: str
    origin: ModelOrigin
    sha256: str
    version: int
    signer: str | None
    """The public key that it claims. Only a load with a trusted key checks that."""
    _manifest: _Manifest = field(repr=False)
    _partitions: tuple[NpuOperator | CpuPartition, ...] = field(repr=False)
    _flatbuffer: bytes = field(repr=False)

    def network(self, keep_layers: bool = False) -> Network:
        stages: list[Stage] = []
        position = 0
        with _refusing(self.source):
            for each in self._partitions:
                if isinstance(each, CpuPartition):
                    stages.append(self._cpu_stage(each, position, keep_layers))
                    position += len(each.layers)
                elif program := each.layers_program if keep_layers else each.program:
                    stages.append(program)
                    position += 1
                else:
                    raise InputError(f"{self.source}: is too large to keep every layer's output")
            return self._checked_network(stages)

    def describe(self) -> dict[str, Any]:
        """A summary in plain data, fit for JSON. It needs no LiteRT."""
        with _refusing(self.source):
            outline = self._checked_network(
                [
                    each.program
                    if isinstance(each, NpuOperator)
                    else CpuStage(b"", each.inputs, each.outputs, each.layers)
                    for each in self._partitions
                ]
            )
        minors = (each.abi_minor for each in self._partitions if isinstance(each, NpuOperator))
        return {
            "format_version": self.version,
            "abi": f"{ABI_MAJOR}.{max(minors, default=0)}",
            "sha256": self.sha256,
            "signer": self.signer,
            **asdict(self.origin),
            **outline.describe(),
        }

    def upgraded(self) -> bytes:
        """A file of format 1 in the latest format. That takes no LiteRT, and compiles nothing."""
        self.describe()  # For its checks.
        return _packed(self._flatbuffer, self._manifest, self._partitions, self.source)

    def _checked_network(self, stages: Sequence[Stage]) -> Network:
        inputs, outputs = self._manifest.inputs, self._manifest.outputs
        network = Network(self.source, inputs, outputs, tuple(stages), self.origin.profile)
        check_network(network)
        if contract := self._manifest.contract:
            contract.require_fit(inputs, f"{self.source}: its contract")
        return replace(network, contract=contract)

    @functools.cached_property
    def _graph(self) -> Graph:
        return Graph(self._flatbuffer, self.source)

    def _cpu_stage(self, partition: CpuPartition, first: int, keep_layers: bool) -> CpuStage:
        found = self._graph.model.operators[first : first + len(partition.layers)]
        if [each.name for each in found] != [each.operator_name for each in partition.layers]:
            raise Damaged("its operators are not those of its manifest")
        tensors = self._manifest.source_tensors
        if len(tensors) != len(self._graph.model.tensors):
            raise Damaged("its tensors are not those of its manifest")
        try:
            operators = range(first, first + len(found))
            return partition.stage(self._graph, operators, tensors, keep_layers)
        except KeyError as error:
            raise Damaged(f"it lacks tensor {error}") from None


def is_artifact(data: bytes) -> bool:
    """True of a damaged one too, while either mark survives."""
    return data.endswith(MAGIC) or (is_model(data) and npu_operator.MAGIC in data)


def pack_artifact(
    graph: Graph,
    origin: ModelOrigin,
    network: Network,
    partitions: Sequence[NpuOperator | CpuPartition],
) -> bytes:
    def indices(specs: Sequence[TensorSpec]) -> tuple[int, ...]:
        return tuple(spec.index for spec in specs)

    operators: list[int | Custom] = []
    options: dict[int, bytes] = {}
    for position, each in enumerate(partitions):
        if isinstance(each, NpuOperator):
            options[position] = npu_operator.pack_operator(each, origin)
            ends = indices(each.program.inputs), indices(each.program.outputs)
            operators.append(Custom(options[position], *ends))
        else:
            operators += [layer.operator_index for layer in each.layers]
    flatbuffer, tensors = graph.rewrite(
        operators, indices(network.inputs), indices(network.outputs), is_whole=True
    )
    entries = tuple(
        _Entry(None, each)
        if isinstance(each, CpuPartition)
        else _Entry(_Span(flatbuffer.index(options[position]), len(options[position])), None)
        for position, each in enumerate(partitions)
    )
    manifest = _Manifest(
        origin, network.inputs, network.outputs, tuple(tensors), entries, network.contract
    )
    return _packed(flatbuffer, manifest, partitions, network.source)


def _packed(
    flatbuffer: bytes,
    manifest: _Manifest,
    partitions: Sequence[NpuOperator | CpuPartition],
    source: str,
) -> bytes:
    with _refusing(source):
        table = pack_load_table(flatbuffer, manifest.inputs, manifest.outputs, partitions)
    data = sealed(flatbuffer + table, encode(manifest))
    if len(data) > MAX_MODEL_BYTES:
        raise InputError(f"{source}: converts to more than {MAX_MODEL_BYTES:,} bytes")
    return data


def sealed(flatbuffer: bytes, manifest: bytes, version: int = MODEL_FORMAT_VERSION) -> bytes:
    content = flatbuffer + manifest
    digest = hashlib.sha256(content + len(manifest).to_bytes(4, "little")).digest()
    return content + SEAL.pack(len(manifest), digest, version, MAGIC)


def unsealed(data: bytes, source: str) -> FileParts:
    """Checks the seal, and parses nothing."""
    with _refusing(source):
        if len(data) < SEAL.size or not data.endswith(MAGIC):
            raise Damaged("it does not end with its seal, so it was cut short or rewritten")
        manifest_bytes, digest, version, _ = SEAL.unpack(data[-SEAL.size :])
        npu_operator.require_version(version, source, MODEL_FORMAT_VERSION)
        if hashlib.sha256(memoryview(data)[:-_UNHASHED_BYTES]).digest() != digest:
            raise Damaged("it has the wrong hash")
        end = len(data) - SEAL.size
        start = max(end - manifest_bytes, 0)
    return FileParts(data[:start], data[start:end], version)


def parse_artifact(data: bytes, source: str) -> Artifact:
    body, text, version = parts = unsealed(data, source)
    with _refusing(source):
        manifest = decode(_Manifest, text, "manifest")
        if sum(each.npu.length_bytes for each in manifest.partitions if each.npu) > len(body):
            raise Damaged("its partitions overlap")
        partitions = tuple(
            _partition(entry, body, manifest.origin, source, f"partition {position}")
            for position, entry in enumerate(manifest.partitions)
        )
        # Or else C and Python would run different models from one file.
        if version > 1 and not body.endswith(
            pack_load_table(body, manifest.inputs, manifest.outputs, partitions)
        ):
            raise Damaged("its load table is not that of its manifest")
    sha256 = hashlib.sha256(data).hexdigest()
    return Artifact(
        source, manifest.origin, sha256, version, parts.signer, manifest, partitions, body
    )


def parse_partition(options: bytes, source: str, place: str) -> Network:
    """One NPU partition, for a caller that has its operator's options and not the file."""
    with _refusing(source):
        program = npu_operator.parse_operator(options, None, source, place).program
        network = Network(source, program.inputs, program.outputs, (program,))
        check_stages(network)
    return network


def _partition(
    entry: _Entry, data: bytes, origin: ModelOrigin, source: str, place: str
) -> NpuOperator | CpuPartition:
    if entry.npu is not None and entry.cpu is None and entry.npu.length_bytes > 0:
        options = data[entry.npu.offset : entry.npu.offset + entry.npu.length_bytes]
        return npu_operator.parse_operator(options, origin, source, place)
    if entry.cpu is not None and entry.npu is None:
        return entry.cpu
    raise Damaged(f"{place} is for neither the NPU nor the CPU")


@contextmanager
def _refusing(source: str) -> Iterator[None]:
    try:
        yield
    except Damaged as error:
        raise InputError(
            f"{source}: is a damaged converted model: {error}",
            "hint: convert the source model again",
        ) from None
