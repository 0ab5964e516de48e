"""Opening a source or converted model for the runtime."""

from collections.abc import Sequence
from typing import Self

from ringcheck.convert.artifact.container import is_artifact, parse_artifact, unsealed
from ringcheck.convert.artifact.conversion import Conversion, ProfileChoice
from ringcheck.convert.artifact.signing import TrustedKey, read_trusted_key
from ringcheck.convert.encryption import WeightKey, read_key
from ringcheck.convert.model import Shape
from ringcheck.convert.network import Network
from ringcheck.convert.reader import MAX_MODEL_BYTES, parse_signatures
from ringcheck.files import StrPath, read_file
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen


@frozen
class ModelKeys:
    """What a model may need in order to run, and who must have signed it."""

    secret: WeightKey | None = None
    trusted: TrustedKey | None = None

    @classmethod
    def read(cls, key: StrPath | None, trust: StrPath | None) -> Self:
        return cls(
            None if key is None else read_key(key),
            None if trust is None else read_trusted_key(trust),
        )


NO_KEYS = ModelKeys()


def load_network(
    path: StrPath,
    choice: ProfileChoice,
    keep_layers: bool = False,
    signature: str | None = None,
    input_shapes: Sequence[Shape] = (),
    keys: ModelKeys = NO_KEYS,
) -> Network:
    """A source model is compiled for the fitted profile. A converted one must match a named one.

    A source model's inputs take those of the shapes that they allow. The caller checks the rest.
    """
    data, source = read_file(path, MAX_MODEL_BYTES), str(path)
    if keys.trusted is not None:
        if not is_artifact(data):
            raise keys.trusted.refuse_unsigned(source)
        unsealed(data, source).require_signature(keys.trusted, source)
    subgraph = 0 if signature is None else _subgraph_of(signature, data, source)
    if not is_artifact(data):
        return Conversion(data, source, choice, input_shapes, subgraph).network(keep_layers)
    artifact = parse_artifact(data, source)
    origin, named = artifact.origin, choice.named
    if named is not None and not named.admits(origin.profile_sha256):
        raise InputError(
            f"{source}: is converted for profile {origin.profile} ({origin.profile_sha256[:12]}), "
            f"not for {named.name} ({named.digest[:12]})",
            "hint: give the source model, or no profile",
        )
    if subgraph:  # Only the first is converted.
        return Conversion(data, source, choice, input_shapes, subgraph).network(keep_layers)
    return artifact.network(keep_layers).unlocked(keys.secret)


def _subgraph_of(signature: str, data: bytes, source: str) -> int:
    signatures = parse_signatures(data, source)
    if not isinstance(signature, str) or signature not in signatures:
        raise InputError(
            f"{source}: has no signature {signature!r}",
            f"its signatures: {', '.join(signatures) or 'none'}",
        )
    return signatures[signature]
