"""The secret key of an encrypted model, and what the host does with it."""

import hashlib
import hmac
import re
from dataclasses import field

import numpy as np

from ringcheck.files import StrPath, read_file
from ringcheck_protocol.constants import KEY_BYTES, NONCE_BYTES
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

MAX_KEY_FILE_BYTES = 16384


class MissingKey(InputError):
    pass


@frozen
class KeyLock:
    """Ties a program to a key. Neither part tells anything of the key."""

    check: str
    """The same for all that the key locks, to tell a wrong key from a changed program."""
    tag: str
    """Or anyone could add a command that copies the plain weights out."""


@frozen
class WeightKey:
    source: str
    """What messages call it: usually its path."""
    secret: bytes = field(repr=False)

    def encrypt(self, stream: bytes) -> bytes:
        """The nonce comes from the stream, so a conversion repeats and two streams share none."""
        nonce = self._digest(b"nonce", stream)[:NONCE_BYTES]
        pad = hashlib.shake_256(self.secret + nonce).digest(len(stream))
        return nonce + bytes(np.frombuffer(stream, np.uint8) ^ np.frombuffer(pad, np.uint8))

    def lock(self, commands: bytes, constants: bytes) -> KeyLock:
        content = len(commands).to_bytes(8, "little") + commands + constants
        return KeyLock(self._digest(b"check", b"").hex(), self._digest(b"program", content).hex())

    def _digest(self, purpose: bytes, data: bytes) -> bytes:
        return hmac.digest(self.secret, purpose + b"\0" + data, "sha256")


def key_text(data: bytes) -> str:
    """However a shell or an editor has saved it."""
    is_wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    return data.decode("utf-16" if is_wide else "utf-8-sig", "replace").strip()


def read_key(path: StrPath) -> WeightKey:
    """No message shows any of the file."""
    data = read_file(path, MAX_KEY_FILE_BYTES)
    if re.fullmatch(f"[0-9a-fA-F]{{{2 * KEY_BYTES}}}", text := key_text(data)):
        return WeightKey(str(path), bytes.fromhex(text))
    if len(data) == KEY_BYTES:
        return WeightKey(str(path), data)
    raise InputError(
        f"{path}: is not a key: it holds neither {KEY_BYTES} bytes "
        f"nor {2 * KEY_BYTES} hexadecimal digits",
        f"hint: make one with `(umask 077; openssl rand -hex {KEY_BYTES} > model.key)`",
    )
