"""Key files for a test, and models converted with them."""

import hashlib

import pytest

from support.command_line import ringcheck


class KeyFiles:
    """The same name gives the same keys."""

    def __init__(self, folder, name="ours"):
        ed25519 = pytest.importorskip("cryptography.hazmat.primitives.asymmetric.ed25519")
        from cryptography.hazmat.primitives import serialization as forms

        self.secret = hashlib.sha256(f"secret {name}".encode()).digest()
        self.key, self.pem, self.pub = (folder / f"{name}.{end}" for end in ("key", "pem", "pub"))
        self.key.write_text(self.secret.hex() + "\n")
        signing = ed25519.Ed25519PrivateKey.from_private_bytes(self.secret[::-1])
        pem = forms.Encoding.PEM
        self.pem.write_bytes(
            signing.private_bytes(pem, forms.PrivateFormat.PKCS8, forms.NoEncryption())
        )
        self.pub.write_bytes(
            signing.public_key().public_bytes(pem, forms.PublicFormat.SubjectPublicKeyInfo)
        )
        self.protecting = ("--compress", "--encrypt", self.key, "--sign", self.pem)
        self.opening = ("--key", self.key, "--trust", self.pub)


def convert_to(path, source, *options):
    made = ringcheck("convert", source, "-o", path, *options)
    assert made.status == 0, made.err
    return path
