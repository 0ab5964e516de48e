"""Bounded reads and atomic writes of users' files."""

import contextlib
import os
import select
import stat
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Self

from ringcheck_protocol.errors import InputError
from ringcheck_protocol.scratch import clear_abandoned, scratch_file
from ringcheck_protocol.scratch import scratch_folder as scratch_folder

StrPath = str | os.PathLike[str]

_reads: ContextVar[dict[Path, bytes] | None] = ContextVar("reads", default=None)
_outputs: ContextVar[dict[str, os.stat_result | None] | None] = ContextVar("outputs", default=None)
_confines: ContextVar[tuple[str, list[str]] | None] = ContextVar("confines", default=None)


def read_file(path: StrPath, limit_bytes: int) -> bytes:
    """Read a regular file, refusing one past the limit without loading it."""
    try:
        _require_within_confines(path)
        note_input(path)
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
    if (reads := _reads.get()) is not None:
        reads[Path(os.path.abspath(path))] = data
    return data


def read_stream(path: StrPath | None, limit_bytes: int) -> bytes:
    """Read a file, a pipe or a device to its end. None is standard input."""
    if path is not None and (os.path.isfile(path) or not os.path.exists(path)):
        return read_file(path, limit_bytes)
    name = "standard input" if path is None else path
    try:
        with open(0 if path is None else path, "rb", buffering=0, closefd=path is not None) as file:
            data = bytearray()
            while len(data) <= limit_bytes and (piece := file.read(1 << 16)) != b"":
                if piece is None:  # Whoever made the pipe set it not to block.
                    select.select([file], [], [])
                else:
                    data += piece
    except OSError as error:
        raise InputError(f"{name}: cannot read: {error.strerror}") from None
    if len(data) > limit_bytes:
        raise InputError(f"{name}: goes on past the limit of {limit_bytes:,} bytes")
    return bytes(data)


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
def reserving_outputs(paths: Iterable[StrPath]) -> Iterator[None]:
    """In here, none of these may be read as an input, and each keeps its mode even if removed."""
    token = _outputs.set({os.path.realpath(path): _details(path) for path in paths})
    try:
        yield
    finally:
        _outputs.reset(token)


def note_input(path: StrPath) -> None:
    if outputs := _outputs.get():
        require_distinct(outputs, [path])


def peek(path: StrPath, length_bytes: int) -> bytes | None:
    """The start of a file that is not an input. None unless it is regular and can be read."""
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(min(length_bytes, os.path.getsize(path)))
    return None


def is_read_only(path: StrPath) -> bool:
    """By its mode too, since the system lets root write anything."""
    details = _details(path)
    return details is not None and not (details.st_mode & stat.S_IWUSR and os.access(path, os.W_OK))


def require_writable(path: StrPath) -> None:
    """Refuse a name that is not that of a new file, or of a regular one that may be written."""
    if not os.fspath(path):
        raise InputError("an output's file name is empty")
    if os.fspath(path).endswith(os.sep):  # `realpath` would make a file's name of it.
        raise InputError(f"{path}: cannot write: it names a folder")
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{path}: cannot write: it is not a regular file")
    if is_read_only(path):
        raise InputError(f"{path}: cannot write: it is read-only")


def _details(path: StrPath) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def remove_file(path: StrPath) -> None:
    try:
        Path(path).unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot remove: {error.strerror}") from None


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
        require_writable(path)
        self._target = Path(os.path.realpath(path))
        with contextlib.ExitStack() as stack:
            try:
                earlier = _details(path) or (_outputs.get() or {}).get(str(self._target))
                self._scratch, descriptor = stack.enter_context(scratch_file(self._target.parent))
            except OSError as error:
                raise InputError(f"{path}: cannot write: {error.strerror}") from None
            if earlier is not None:
                _copy_access(earlier, descriptor)
            self._file = open(descriptor, "wb", closefd=False)  # noqa: SIM115 (see __exit__)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack, contextlib.suppress(OSError):
            self._file.close()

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


def _copy_access(earlier: os.stat_result, descriptor: int) -> None:
    """As much as this user and this file system allow."""
    for owner, group in ((-1, earlier.st_gid), (earlier.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, owner, group)
    with contextlib.suppress(OSError):
        os.fchmod(descriptor, earlier.st_mode & 0o777)


def require_distinct(outputs: Iterable[StrPath], inputs: Iterable[StrPath] = ()) -> None:
    """Refuse an output that would replace an input or another output."""
    taken = {os.path.realpath(path): (path, "an input") for path in inputs}
    for path in outputs:
        if clash := taken.get(os.path.realpath(path)):
            raise InputError(f"{clash[0]}: is also {clash[1]}, which writing it would destroy")
        taken[os.path.realpath(path)] = path, "another output"


def make_folder(path: StrPath) -> Path:
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot make the folder: {error.strerror}") from None
    return Path(path)


def copy_folder(source: Path, path: StrPath) -> None:
    """Make a writable copy at a path that is new or an empty folder. A failure leaves no file."""
    target = Path(path)
    clear_abandoned(target)
    try:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise InputError(f"{path}: already exists, and is not an empty folder")
        target.mkdir(parents=True, exist_ok=True)
        # Inside the target, since that may be the current folder, which cannot be replaced.
        with scratch_folder(target) as scratch:
            for file in filter(Path.is_file, source.rglob("*")):
                copy = scratch / file.relative_to(source)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(file.read_bytes())
            for entry in list(scratch.iterdir()):
                entry.rename(target / entry.name)
    except OSError as error:
        raise InputError(f"{path}: cannot write: {error.strerror}") from None
