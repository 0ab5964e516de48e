"""Temporary files and folders. Each is locked while in use, so a later run can clear the rest.

The system drops a lock however its holder ends, which is not true of any clean-up code.
"""

import contextlib
import fcntl
import os
import re
import secrets
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

_NAME = re.compile(r"(\.|ringcheck-)[0-9a-f]{16}\.tmp")


@contextlib.contextmanager
def scratch_file(folder: Path) -> Iterator[tuple[Path, int]]:
    """A new hidden file, and a descriptor to write it. It is removed unless it was renamed."""
    with _scratch(folder, ".", is_folder=False) as made:
        yield made


@contextlib.contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """A new private folder: hidden in `parent`, or else among the system's temporary files."""
    prefix = "ringcheck-" if parent is None else "."
    with _scratch(parent or Path(tempfile.gettempdir()), prefix, is_folder=True) as (path, _):
        yield path


def clear_abandoned(folder: Path | None = None) -> None:
    """Remove what this user's killed runs left here, or among the system's temporary files."""
    with contextlib.suppress(OSError):
        folder = folder or Path(tempfile.gettempdir())
        for name in filter(_NAME.fullmatch, os.listdir(folder)):
            with contextlib.suppress(OSError):
                _remove_unless_locked(folder / name)


@contextlib.contextmanager
def _scratch(folder: Path, prefix: str, is_folder: bool) -> Iterator[tuple[Path, int]]:
    clear_abandoned(folder)
    while True:  # Again if another run cleared it in the moment before it was locked.
        path = folder.absolute() / f"{prefix}{secrets.token_hex(8)}.tmp"
        if is_folder:
            path.mkdir(0o700)
            try:
                descriptor = os.open(path, os.O_RDONLY)
            except FileNotFoundError:
                continue
        else:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
        try:
            with contextlib.suppress(OSError):  # Where there are no locks, nothing is cleared.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            if path.exists():
                yield path, descriptor
                return
        finally:
            _remove(path, is_folder)
            os.close(descriptor)


def _remove_unless_locked(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        details = os.fstat(descriptor)
        if details.st_uid == os.geteuid():
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
            _remove(path, stat.S_ISDIR(details.st_mode))
    finally:
        os.close(descriptor)


def _remove(path: Path, is_folder: bool) -> None:
    with contextlib.suppress(OSError):
        if is_folder:
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()
