"""Opening a source or converted model for the runtime."""

from ringcheck.convert.artifact.container import is_artifact, parse_artifact
from ringcheck.convert.artifact.conversion import Conversion, ProfileChoice
from ringcheck.convert.network import Network
from ringcheck.convert.reader import MAX_MODEL_BYTES
from ringcheck.files import StrPath, read_file
from ringcheck_protocol.errors import InputError


def load_network(path: StrPath, choice: ProfileChoice, keep_layers: bool = False) -> Network:
    """A source model is compiled for the fitted profile. A converted one must match a named one."""
    data, source = read_file(path, MAX_MODEL_BYTES), str(path)
    if not is_artifact(data):
        return Conversion(data, source, choice).network(keep_layers)
    artifact = parse_artifact(data, source)
    origin, named = artifact.origin, choice.named
    if named is not None and not named.admits(origin.profile_sha256):
        raise InputError(
            f"{source}: is converted for profile {origin.profile} ({origin.profile_sha256[:12]}), "
            f"not for {named.name} ({named.digest[:12]})",
            "hint: give the source model, or no profile",
        )
    return artifact.network(keep_layers)
