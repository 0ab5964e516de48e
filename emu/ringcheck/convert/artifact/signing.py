"""Ed25519 signatures. One is the manifest's last two keys, and covers the rest of the file.

A reader that knows nothing of them skips those keys, so a signed file needs no new format.
"""

from __future__ import annotations

import re
import struct
from typing import TYPE_CHECKING, NamedTuple

from ringcheck.convert.encryption import MAX_KEY_FILE_BYTES, key_text
from ringcheck.files import StrPath, read_file
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.extras import install_hint

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import (
        Ed25519PrivateKey,
        Ed25519PublicKey,
    )

_ENDING = re.compile(rb',"signer":"([0-9a-f]{64})","signature":"([0-9a-f]{128})"}\Z')
_HINTS = {
    "private": "hint: make one with `openssl genpkey -algorithm ed25519 -out signing.pem`",
    "public": "hint: make one with `openssl pkey -in signing.pem -pubout -out signing.pub`",
}


class FileParts(NamedTuple):
    """All of a converted file but its seal's hash and magic."""

    body: bytes
    manifest: bytes
    version: int

    @property
    def signer(self) -> str | None:
        """The public key that it claims, in hexadecimal."""
        ending = _ENDING.search(self.manifest)
        return ending[1].decode() if ending else None

    def signed(self, key: Ed25519PrivateKey) -> FileParts:
        """In place of any earlier signature."""
        signer, signature = key.public_key().public_bytes_raw(), key.sign(self._message())
        ending = f',"signer":"{signer.hex()}","signature":"{signature.hex()}"}}'
        return self._replace(manifest=self._unsigned_manifest()[:-1] + ending.encode())

    def require_signature(self, trusted: TrustedKey, source: str) -> None:
        from cryptography.exceptions import InvalidSignature

        if (ending := _ENDING.search(self.manifest)) is None:
            raise trusted.refuse_unsigned(source)
        if ending[1].decode() != trusted.key.public_bytes_raw().hex():
            raise InputError(f"{source}: is signed by another key than {trusted.source}")
        try:
            trusted.key.verify(bytes.fromhex(ending[2].decode()), self._message())
        except InvalidSignature:
            cause = "its signature is wrong: it was changed after it was signed"
            raise InputError(f"{source}: {cause}") from None

    def _unsigned_manifest(self) -> bytes:
        return _ENDING.sub(b"}", self.manifest.rstrip())

    def _message(self) -> bytes:
        heading = b"Ringcheck model\0" + struct.pack("<II", self.version, len(self.body))
        return heading + self.body + self._unsigned_manifest()


class TrustedKey(NamedTuple):
    source: str
    key: Ed25519PublicKey

    def refuse_unsigned(self, model: str) -> InputError:
        return InputError(
            f"{model}: is not signed, and only models signed by {self.source} are trusted",
            "hint: sign it with `ringcheck convert --sign`",
        )


def read_signing_key(path: StrPath) -> Ed25519PrivateKey:
    data = _read_pem(path)
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    try:
        if isinstance(key := load_pem_private_key(data, None), Ed25519PrivateKey):
            return key
    except TypeError:
        raise InputError(
            f"{path}: needs a passphrase", "hint: `openssl pkey -in FILE -out COPY` removes it"
        ) from None
    except (ValueError, UnsupportedAlgorithm):
        pass
    raise _wrong_kind(path, "private")


def read_trusted_key(path: StrPath) -> TrustedKey:
    data = _read_pem(path)
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
    from cryptography.hazmat.primitives.serialization import load_pem_public_key

    try:
        if isinstance(key := load_pem_public_key(data), Ed25519PublicKey):
            return TrustedKey(str(path), key)
    except (ValueError, UnsupportedAlgorithm):
        pass
    raise _wrong_kind(path, "public")


def _read_pem(path: StrPath) -> bytes:
    try:
        import cryptography  # noqa: F401
    except ImportError as error:
        cause = f"signatures need the cryptography package ({error})"
        raise InputError(f"{path}: {cause}", install_hint("signing")) from None
    return key_text(read_file(path, MAX_KEY_FILE_BYTES)).encode()


def _wrong_kind(path: StrPath, kind: str) -> InputError:
    return InputError(f"{path}: is not an Ed25519 {kind} key in PEM", _HINTS[kind])
