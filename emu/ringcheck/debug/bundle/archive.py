"""A bundle's file: a zip archive of the manifest and the files that it names."""

import hashlib
import io
import struct
import zipfile
import zlib
from collections.abc import Mapping

from ringcheck.debug.bundle.manifest import Manifest, decode_manifest, encode_manifest
from ringcheck.files import StrPath, read_file
from ringcheck.tomlfile import format_size, quote
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

MANIFEST = "bundle.json"
MAX_BUNDLE_BYTES = 512 << 20
"""Packed or unpacked."""
MAX_MANIFEST_BYTES = 16 << 20
MAX_EXPANSION = 100
"""How many times its own size a bundle may unpack to, beyond the manifest's limit."""
MAX_INDEX_BYTES = 4 << 20
MAX_NAME_DEPTH = 32

_END = struct.Struct("<12xI6x")
_MAX_COMMENT_BYTES = 0xFFFF
_END_MAGIC, _ZIP64_MAGIC, _ZIP64_LOCATOR_BYTES = b"PK\x05\x06", b"PK\x06\x07", 20
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    ValueError,
    OverflowError,
    RuntimeError,
)


@frozen
class Bundle:
    source: str
    manifest: Manifest
    files: Mapping[str, bytes]


def pack_bundle(manifest: Manifest, files: Mapping[str, bytes]) -> bytes:
    """The same contents give the same bytes. What could not be read again is refused."""
    members = {MANIFEST: encode_manifest(manifest), **files}
    sizes = [(name, len(data)) for name, data in members.items()]
    _check_members("the bundle", sizes, MAX_BUNDLE_BYTES)
    packed = _zipped(members, zipfile.ZIP_DEFLATED)
    if sum(size for _, size in sizes) > _room_bytes(len(packed)):
        packed = _zipped(members, zipfile.ZIP_STORED)
    return packed


def load_bundle(path: StrPath) -> Bundle:
    source = str(path)
    files = _unzipped(read_file(path, MAX_BUNDLE_BYTES), source)
    manifest = decode_manifest(files.pop(MANIFEST), f"{source}: {MANIFEST}")
    for name in _named_files(manifest):
        if name not in files:
            raise InputError(f"{source}: {MANIFEST}: names {quote(name)}, which is not in it")
    for record in (manifest.image, *manifest.loads):
        if hashlib.sha256(files[record.file]).hexdigest() != record.sha256:
            which = "its image" if record is manifest.image else quote(record.file)
            raise InputError(f"{source}: is damaged: {which} does not have the recorded hash")
    return Bundle(source, manifest, files)


def _named_files(manifest: Manifest) -> list[str]:
    names: list[str | None] = [manifest.image.file, manifest.platform.file]
    names += [record.file for record in manifest.loads]
    if manifest.run is not None:
        names += [manifest.run.scenario, manifest.run.console_input]
    if manifest.infer is not None:
        names += [manifest.infer.model, manifest.infer.profile, *manifest.infer.inputs]
        names.append(manifest.infer.pipeline)
    return [name for name in names if name is not None]


def _zipped(members: Mapping[str, bytes], method: int) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, data in members.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, data, method)
    return stream.getvalue()


def _unzipped(data: bytes, source: str) -> dict[str, bytes]:
    _check_index(data, source)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            entries = [each for each in archive.infolist() if not each.filename.endswith("/")]
            sizes = [(entry.filename, entry.file_size) for entry in entries]
            _check_members(source, sizes, _room_bytes(len(data)))
            if sum(entry.compress_size for entry in entries) > len(data):
                raise InputError(f"{source}: is damaged: its members overlap")
            return {entry.filename: _member(archive, entry, source) for entry in entries}
    except _DAMAGE as error:
        raise InputError(f"{source}: is damaged: {str(error)[:200] or 'it ends early'}") from None


def _check_index(data: bytes, source: str) -> None:
    """zipfile would parse an index of any size before there was a chance to refuse it."""
    if not data.startswith(b"PK"):
        raise InputError(f"{source}: is not a fault bundle, which is a zip file")
    # Some archivers put a comment after the record that ends the index.
    start = len(data) - _END.size
    if start < 0 or not (data.startswith(_END_MAGIC, start) and data.endswith(bytes(2))):
        start = data.rfind(_END_MAGIC, max(start - _MAX_COMMENT_BYTES, 0))
    if not 0 <= start <= len(data) - _END.size:
        raise InputError(f"{source}: is truncated or damaged: it does not end in its index")
    (index_bytes,) = _END.unpack_from(data, start)
    is_zip64 = data.startswith(_ZIP64_MAGIC, max(start - _ZIP64_LOCATOR_BYTES, 0))
    if index_bytes > MAX_INDEX_BYTES or is_zip64:
        raise InputError(f"{source}: has an index past the limit of {format_size(MAX_INDEX_BYTES)}")


def _room_bytes(packed_bytes: int) -> int:
    return min(MAX_MANIFEST_BYTES + MAX_EXPANSION * packed_bytes, MAX_BUNDLE_BYTES)


def _check_members(source: str, sizes: list[tuple[str, int]], room_bytes: int) -> None:
    by_name = dict(sizes)
    if MANIFEST not in by_name:
        raise InputError(f"{source}: is not a fault bundle: it has no {MANIFEST}")
    if len(by_name) < len(sizes):
        raise InputError(f"{source}: is damaged: two members have one name")
    for name in by_name:
        parts = name.split("/")
        if {"", ".", ".."} & set(parts) or len(parts) > MAX_NAME_DEPTH:
            raise InputError(
                f"{source}: member {quote(name)} is not a plain path inside it,"
                f" of up to {MAX_NAME_DEPTH} parts"
            )
    for what, size_bytes, limit_bytes in (
        (f"{MANIFEST} is", by_name[MANIFEST], MAX_MANIFEST_BYTES),
        ("unpacks to", sum(by_name.values()), room_bytes),
    ):
        if size_bytes > limit_bytes:
            raise InputError(f"{source}: {what} {size_bytes:,} bytes; the limit is {limit_bytes:,}")


def _member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, source: str) -> bytes:
    # Only these two, and only a read of a given length, stop at the size that is declared.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise InputError(f"{source}: member {quote(entry.filename)} is neither stored nor deflated")
    with archive.open(entry) as member:
        return member.read(entry.file_size + 1)
