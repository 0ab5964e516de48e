"""Bounded reads and atomic writes of users' files."""

import contextlib
import os
import secrets
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Self

from ringcheck_protocol.errors import InputError

StrPath = str | os.PathLike[str]

_reads: ContextVar[dict[Path, bytes] | None] = ContextVar("reads", default=None)
_inputs: ContextVar[set[str] | None] = ContextVar("inputs", default=None)
_confines: ContextVar[tuple[str, list[str]] | None] = ContextVar("confines", default=None)


def read_file(path: StrPath, limit_bytes: int) -> bytes:
    """Read a regular file, refusing one past the limit without loading it."""
    try:
        _require_within_confines(path)
        details = os.stat(path)
        if stat.S_ISDIR(details.st_mode):
            raise InputError(f"{path}: is a folder, not a file")
        # Opening a pipe or a device could block for ever.
        if not stat.S_ISREG(details.st_mode):
            raise InputError(f"{path}: is not a regular file")
        if details.st_size > limit_bytes:
            raise InputError(f"{path}: is {details.st_size:,} bytes; the limit is {limit_bytes:,}")
        with open(path, "rb") as file:
            data = file.read(details.st_size)  # A read reserves all that it asks for.
    except OSError as error:
        raise InputError(f"{path}: cannot read: {error.strerror}") from None
    except ValueError:
        raise InputError(f"{os.fspath(path)!r}: is not a possible file name") from None
    note_input(path)
    if (reads := _reads.get()) is not None:
        reads[Path(os.path.abspath(path))] = data
    return data


@contextlib.contextmanager
def noting_reads() -> Iterator[dict[Path, bytes]]:
    """Collects what `read_file` returns, by absolute path, in the order of reading."""
    reads: dict[Path, bytes] = {}
    token = _reads.set(reads)
    try:
        yield reads
    finally:
        _reads.reset(token)
        if (outer := _reads.get()) is not None:
            outer.update(reads | outer)


@contextlib.contextmanager
def confining_reads(owner: str, *folders: StrPath) -> Iterator[None]:
    """In here, `read_file` refuses a file outside these folders, and blames the owner."""
    token = _confines.set((owner, [os.path.realpath(folder) for folder in folders]))
    try:
        yield
    finally:
        _confines.reset(token)


def _require_within_confines(path: StrPath) -> None:
    if (confines := _confines.get()) is not None:
        owner, folders = confines
        real = Path(os.path.realpath(path))
        if not any(map(real.is_relative_to, folders)):
            raise InputError(f"{owner}: names a file outside itself: {real}")


@contextlib.contextmanager
def guarding_inputs() -> Iterator[None]:
    """In here, `require_distinct` counts as an input every file that has been read so far."""
    token = _inputs.set(set())
    try:
        yield
    finally:
        _inputs.reset(token)


def note_input(path: StrPath) -> None:
    if (inputs := _inputs.get()) is not None:
        inputs.add(os.path.abspath(path))


def write_file(path: StrPath, data: bytes) -> None:
    """Replace the file in one step, so that a reader or a crash sees all of it or none."""
    with Replacement(path) as file:
        file.write(data)
        file.commit()


class Replacement:
    """A file's next content, written bit by bit. Leaving the block without `commit` drops it."""

    def __init__(self, path: StrPath) -> None:
        self._path = path
        self._error: OSError | None = None
        if not os.fspath(path):
            raise InputError("an output's file name is empty")
        if os.fspath(path).endswith(os.sep):  # `realpath` would make a file's name of it.
            raise InputError(f"{path}: cannot write: it names a folder")
        try:
            self._target = Path(os.path.realpath(path))
            if self._target.exists() and not self._target.is_file():
                raise InputError(f"{path}: cannot write: it is not a regular file")
            self._scratch = self._target.with_name(f".{secrets.token_hex(8)}.tmp")
            self._file = open(self._scratch, "xb")  # noqa: SIM115 (closed by __exit__)
        except OSError as error:
            raise InputError(f"{path}: cannot write: {error.strerror}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            self._file.close()
        self._scratch.unlink(missing_ok=True)

    def write(self, data: bytes) -> None:
        """An error waits for `commit`, so that a full disk does not break off a run."""
        try:
            if self._error is None:
                self._file.write(data)
        except OSError as error:
            self._error = error

    def commit(self) -> None:
        try:
            if self._error is not None:
                raise self._error
            self._file.flush()
            os.fsync(self._file.fileno())
            os.replace(self._scratch, self._target)
        except OSError as error:
            raise InputError(f"{self._path}: cannot write: {error.strerror}") from None


def require_distinct(
    outputs: Iterable[StrPath | None], inputs: Iterable[StrPath | None] = ()
) -> None:
    """Refuse an output that would replace an input or another output. None stands for no file."""
    known = (*inputs, *(_inputs.get() or ()))
    taken = {os.path.realpath(path): "an input" for path in known if path is not None}
    for path in outputs:
        if path is not None:
            if role := taken.get(os.path.realpath(path)):
                raise InputError(f"{path}: is also {role}, which writing it would destroy")
            taken[os.path.realpath(path)] = "another output"


def make_folder(path: StrPath) -> Path:
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot make the folder: {error.strerror}") from None
    return Path(path)


def copy_folder(source: Path, path: StrPath) -> None:
    """Make a writable copy at a path that is new or an empty folder. A failure leaves no file."""
    target = Path(path)
    try:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise InputError(f"{path}: already exists, and is not an empty folder")
        target.mkdir(parents=True, exist_ok=True)
        # Inside the target, since that may be the current folder, which cannot be replaced.
        with tempfile.TemporaryDirectory(dir=target, prefix=".") as scratch:
            for file in filter(Path.is_file, source.rglob("*")):
                copy = Path(scratch, file.relative_to(source))
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(file.read_bytes())
            for entry in list(Path(scratch).iterdir()):
                entry.rename(target / entry.name)
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror}") from None
