"""From a source model to a network that can run, and to a converted model's bytes."""

import functools
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Self

from ringcheck.convert.artifact.container import is_artifact, pack_artifact
from ringcheck.convert.artifact.cpu_partition import CpuPartition, tensor_spec
from ringcheck.convert.artifact.graph import Graph
from ringcheck.convert.artifact.npu_operator import CUSTOM_CODE, ModelOrigin, NpuOperator
from ringcheck.convert.artifact.records import Damaged
from ringcheck.convert.artifact.shapes import resolve_shapes
from ringcheck.convert.artifact.soundness import check_network
from ringcheck.convert.contract import Contract
from ringcheck.convert.lowering import lower
from ringcheck.convert.model import Shape
from ringcheck.convert.network import CpuLayer, Fallback, Network, Stage
from ringcheck.convert.packing import Packing
from ringcheck.convert.profile import Profile, load_profile
from ringcheck.convert.program import Program, TensorSpec
from ringcheck.convert.reader import MAX_RANK, parse_subgraphs
from ringcheck.convert.routing import Partition, Processor, route
from ringcheck.files import StrPath
from ringcheck.machine.platform import Platform
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen


@frozen
class ProfileChoice:
    """A profile as it was named, and as it is fitted to the chip in hand."""

    named: Profile | None
    fitted: Profile
    may_compress: bool = True
    """Whether 4-bit weights stay packed in DDR without being asked to."""

    @classmethod
    def of(
        cls, name: StrPath | None, tensor_bytes: int, compute_cores: int, dma_channels: int
    ) -> Self:
        """With no name, the reference rules and all of the chip. Else the lesser of each figure."""
        if name is None:
            return cls(None, load_profile().fit(tensor_bytes, compute_cores, dma_channels))
        named = load_profile(name)
        fitted = named.fit(
            min(named.tensor_bytes, tensor_bytes),
            min(named.compute_cores, compute_cores),
            min(named.dma_channels, dma_channels),
        )
        return cls(named, fitted)

    @classmethod
    def on_platform(cls, name: StrPath | None, platform: Platform | None) -> Self:
        if platform is None:
            profile = load_profile() if name is None else load_profile(name)
            return cls(profile, profile)
        chip = load_profile().fit_platform(platform)
        return cls.of(name, chip.tensor_bytes, chip.compute_cores, chip.dma_channels)

    def granting(self, features: Feature) -> Self:
        """For a device that has granted these."""
        fitted = replace(self.fitted, lacks_elementwise=Feature.ELEMENTWISE not in features)
        return replace(self, fitted=fitted, may_compress=Feature.COMPRESSION in features)


class Conversion:
    """Routes a source model at once. It compiles only for `network` or `artifact`."""

    def __init__(
        self,
        data: bytes,
        source: str,
        choice: ProfileChoice,
        input_shapes: Sequence[Shape] = (),
        subgraph: int = 0,
        packing: Packing | None = None,
    ) -> None:
        if subgraph == 0 and is_artifact(data):  # Its other subgraphs are as the source had them.
            raise InputError(f"{source}: is already converted", "hint: give the source model")
        stored = Graph(data, source, subgraph)
        for index, operator in enumerate(stored.model.operators):
            if operator.name == f"CUSTOM:{CUSTOM_CODE}":
                raise InputError(f"{stored.model.place(index)}: is of a damaged converted model")
        self._graph = resolve_shapes(stored, input_shapes)
        self._model = model = self._graph.model
        self._profile = profile = choice.fitted
        self.inputs = self._specs(model.inputs)
        self.folded = {index: model.operators[index].name for index in sorted(model.folded)}
        self.route = route(model, profile)
        self.origin = ModelOrigin(
            source_sha256=hashlib.sha256(data).hexdigest(),
            profile=profile.name,
            profile_sha256=(choice.named or load_profile()).digest,
            tensor_bytes=profile.tensor_bytes,
            compute_cores=profile.compute_cores,
            dma_channels=profile.dma_channels,
        )
        has_int4 = any(each.dtype == "int4" for each in model.tensors)
        self.packing = packing = packing or (
            Packing() if has_int4 and choice.may_compress else None
        )
        self._lower = functools.cache(
            functools.partial(lower, model, profile=profile, packing=packing)
        )

    def network(self, keep_layers: bool = False) -> Network:
        model, tensors = self._model, range(len(self._model.tensors))
        stages: list[Stage] = [
            self._lower(each, keep_layers=keep_layers)
            if each.processor is Processor.NPU
            else self._cpu_partition(each).stage(self._graph, each.operators, tensors, keep_layers)
            for each in self.route.partitions
        ]
        outputs = self._specs(model.outputs)
        network = Network(model.source, self.inputs, outputs, tuple(stages), self._profile.name)
        try:
            check_network(network)
        except Damaged as error:
            raise InputError(f"{model.source}: {error}") from None
        return network

    def artifact(self, contract: Contract | None = None) -> bytes:
        network = replace(self.network(), contract=contract)
        partitions = [
            NpuOperator(stage, self._layers_program(each))
            if isinstance(stage, Program)
            else self._cpu_partition(each)
            for each, stage in zip(self.route.partitions, network.stages, strict=True)
        ]
        data = pack_artifact(self._graph, self.origin, network, partitions)
        if self.packing and self.packing.key:
            _require_all_encrypted(data, network)
        return data

    def _layers_program(self, partition: Partition) -> Program | None:
        try:
            return self._lower(partition, keep_layers=True)
        except InputError:  # Keeping them all passes a limit, which the model itself does not.
            return None

    def _cpu_partition(self, partition: Partition) -> CpuPartition:
        model, routes = self._model, {each.index: each for each in self.route.operators}
        layers = tuple(
            CpuLayer(
                each.index,
                each.name,
                self._specs(model.operators[each.index].outputs),
                tuple(Fallback(why.rule, why.cause, why.remedy) for why in each.violations),
            )
            for each in (routes[index] for index in partition.operators)
        )
        # A variable tensor comes with the session's state, and a handle is made where it is used.
        handles = self._graph.handles
        inputs = (at for at in partition.inputs if model.tensors[at].storage != "variable")
        return CpuPartition(
            self._specs(at for at in inputs if at not in handles),
            self._specs(at for at in partition.outputs if at not in handles),
            layers,
        )

    def _specs(self, indices: Iterable[int]) -> tuple[TensorSpec, ...]:
        return tuple(tensor_spec(self._model.tensors[index], index) for index in indices)


def _require_all_encrypted(data: bytes, network: Network) -> None:
    """Only single numbers, and lists of axes or sizes, may stay plain."""
    if not network.programs:
        raise InputError(f"{network.source}: has no operator on the NPU, and so nothing to encrypt")
    for subgraph in parse_subgraphs(data, network.source):
        for tensor in subgraph.tensors:
            most_elements = MAX_RANK if tensor.dtype in ("int32", "int64") else 1
            if tensor.data and tensor.elements > most_elements:
                raise InputError(
                    f"{network.source}: cannot be encrypted: the constant {tensor.name!r} "
                    "is needed outside the NPU, and would stay plain",
                    "hint: only the first subgraph's operators on the NPU can have weights",
                )
