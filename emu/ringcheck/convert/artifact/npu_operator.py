"""The options of the custom operator that stands for one NPU partition."""

import hashlib
import struct

from ringcheck.convert.artifact.records import Damaged, decode, encode
from ringcheck.convert.encryption import KeyLock
from ringcheck.convert.program import Layer, Program, TensorSpec
from ringcheck_protocol.constants import ABI_MAJOR, ABI_MINOR, Feature
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

CUSTOM_CODE = "RINGCHECK_NPU"
MAGIC = b"\x89RCNPU\r\n"
VERSION = 1
HEADER = struct.Struct("<8sII32s")
"""The magic, the version, and the length and SHA-256 of the description that follows."""

_ALIGNMENT = 16
_LAYOUT = "dense row-major little-endian"


@frozen
class ModelOrigin:
    """What a model was converted from, and for."""

    source_sha256: str
    profile: str
    profile_sha256: str
    tensor_bytes: int
    compute_cores: int
    dma_channels: int


@frozen
class NpuOperator:
    program: Program
    layers_program: Program | None
    """One that keeps every operator's output, unless that would pass a limit."""
    abi_minor: int = ABI_MINOR


@frozen
class _Section:
    offset: int
    """From the end of the description."""
    length_bytes: int
    sha256: str


@frozen
class _Relocation:
    """Records name memory by binding, so loading patches the CALL and never the commands."""

    binding: int
    target: str


_RELOCATIONS = (_Relocation(0, "constants"), _Relocation(1, "arena"))


@frozen
class _StoredProgram:
    commands: _Section
    constants: _Section
    relocations: tuple[_Relocation, ...]
    features: int
    tensor_bytes: int
    arena_bytes: int
    layout: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    layers: tuple[Layer, ...]
    lock: KeyLock | None


@frozen
class _Abi:
    abi_major: int
    abi_minor: int


@frozen
class _Description(_Abi):
    origin: ModelOrigin
    program: _StoredProgram
    layers_program: _StoredProgram | None


def pack_operator(operator: NpuOperator, origin: ModelOrigin) -> bytes:
    sections: dict[bytes, _Section] = {}
    body = bytearray()

    def section(data: bytes) -> _Section:
        if data not in sections:  # The two programs usually share their constants.
            sections[data] = _Section(len(body), len(data), hashlib.sha256(data).hexdigest())
            body.extend(data + bytes(-len(data) % _ALIGNMENT))
        return sections[data]

    def stored(program: Program) -> _StoredProgram:
        return _StoredProgram(
            commands=section(program.commands),
            constants=section(program.constants),
            relocations=_RELOCATIONS,
            features=int(program.features),
            tensor_bytes=program.tensor_bytes,
            arena_bytes=program.arena_bytes,
            layout=_LAYOUT,
            inputs=program.inputs,
            outputs=program.outputs,
            layers=program.layers,
            lock=program.lock,
        )

    plain = stored(operator.program)
    keeping = stored(operator.layers_program) if operator.layers_program else None
    text = encode(_Description(ABI_MAJOR, operator.abi_minor, origin, plain, keeping))
    text += b" " * (-len(text) % _ALIGNMENT)
    return HEADER.pack(MAGIC, VERSION, len(text), hashlib.sha256(text).digest()) + text + body


def parse_operator(
    options: bytes, origin: ModelOrigin | None, source: str, place: str
) -> NpuOperator:
    if len(options) < HEADER.size or not options.startswith(MAGIC):
        raise Damaged(f"{place} is not an NPU operator")
    _, version, text_bytes, digest = HEADER.unpack_from(options)
    require_version(version, source)
    text, body = options[HEADER.size :][:text_bytes], options[HEADER.size + text_bytes :]
    if hashlib.sha256(text).digest() != digest:
        raise Damaged(f"the description of {place} has the wrong hash")
    abi = decode(_Abi, text, place)
    if abi.abi_major != ABI_MAJOR or abi.abi_minor > ABI_MINOR:
        raise InputError(
            f"{source}: is converted for ABI {abi.abi_major}.{abi.abi_minor}, "
            f"and this driver speaks ABI {ABI_MAJOR}.{ABI_MINOR}",
            "hint: convert the source model again",
        )
    description = decode(_Description, text, place)
    if origin not in (None, description.origin):
        raise Damaged(f"{place} comes from another source model or profile")

    def section(at: _Section, name: str) -> bytes:
        data = body[at.offset : at.offset + at.length_bytes]
        if hashlib.sha256(data).hexdigest() != at.sha256:
            raise Damaged(f"the {name} of {place} have the wrong hash")
        return data

    def loaded(stored: _StoredProgram) -> Program:
        if stored.relocations != _RELOCATIONS or stored.layout != _LAYOUT:
            raise Damaged(f"{place} has an unknown relocation or layout")
        if unknown := stored.features & ~sum(Feature):
            raise InputError(f"{source}: needs features that this driver lacks: {unknown:#x}")
        return Program(
            commands=section(stored.commands, "commands"),
            constants=section(stored.constants, "weights"),
            tensor_bytes=stored.tensor_bytes,
            arena_bytes=stored.arena_bytes,
            inputs=stored.inputs,
            outputs=stored.outputs,
            layers=stored.layers,
            features=Feature(stored.features),
            lock=stored.lock,
        )

    keeping = description.layers_program
    return NpuOperator(
        loaded(description.program), loaded(keeping) if keeping else None, abi.abi_minor
    )


def require_version(version: int, source: str, latest: int = VERSION) -> None:
    if not 1 <= version <= latest:
        raise InputError(
            f"{source}: is a converted model of format {version}; Ringcheck reads up to {latest}",
            "hint: convert the source model again",
        )
