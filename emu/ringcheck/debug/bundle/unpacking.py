"""A bundle's files in a scratch folder, from which the usual loaders read them."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import ringcheck
from ringcheck.debug.bundle.archive import Bundle
from ringcheck.files import confining_reads
from ringcheck.tomlfile import quote
from ringcheck_protocol.errors import InputError


def unpack(bundle: Bundle, folder: Path) -> None:
    """The folder is new. Every member becomes a plain file, whatever the archive says it is."""
    for name, data in bundle.files.items():
        try:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        except OSError as error:
            cause = f"cannot unpack {quote(name)}: {error.strerror}"
            raise InputError(f"{bundle.source}: {cause}") from None


@contextlib.contextmanager
def reading(bundle: Bundle, folder: Path) -> Iterator[None]:
    """Its files cannot lead to any but each other and Ringcheck's own. Errors name the bundle."""
    try:
        with confining_reads(bundle.source, folder, Path(ringcheck.__file__).parent):
            yield
    except InputError as error:
        lines = (error.message, *error.notes)
        raise InputError(
            *(each.replace(f"{folder}/", f"{bundle.source}: ") for each in lines)
        ) from None
