"""The one folder of the host whose files a firmware may use."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ringcheck.files import StrPath
from ringcheck.machine.state import Shared
from ringcheck_protocol.errors import InputError

MAX_FILE_BYTES = 1 << 30


class HostFolder(Shared):
    """A name that leads outside it, or to anything but a regular file, raises OSError."""

    def __init__(self, path: StrPath) -> None:
        if not os.path.isdir(path):
            raise InputError(f"{path}: is not a folder")
        self._root = Path(os.path.realpath(path))

    def size(self, name: bytes) -> int:
        with self._opened(name, os.O_RDONLY) as descriptor:
            return os.fstat(descriptor).st_size

    def create(self, name: bytes, empties: bool) -> None:
        with self._opened(name, os.O_WRONLY | os.O_CREAT) as descriptor:
            if empties:
                os.ftruncate(descriptor, 0)

    def read(self, name: bytes, position: int, length_bytes: int) -> bytes:
        with self._opened(name, os.O_RDONLY) as descriptor:
            return os.pread(descriptor, length_bytes, position)

    def write(self, name: bytes, position: int, data: bytes) -> int:
        if position + len(data) > MAX_FILE_BYTES:
            raise OSError(errno.EFBIG, "too large")
        with self._opened(name, os.O_WRONLY) as descriptor:
            return os.pwrite(descriptor, data, position)

    def remove(self, name: bytes) -> None:
        self.size(name)
        os.unlink(self._entry(name))

    def rename(self, old_name: bytes, new_name: bytes) -> None:
        self.size(old_name)
        self._resolve(new_name)
        os.rename(self._entry(old_name), self._entry(new_name))

    def _entry(self, name: bytes) -> Path:
        """The name itself, even if it is a link."""
        folder, last = os.path.split(name)
        return self._resolve(folder) / os.fsdecode(last)

    def _resolve(self, name: bytes) -> Path:
        path = self._root / os.fsdecode(name)
        try:
            # Only the strict form is sure to leave no link in its result.
            real = Path(os.path.realpath(path, strict=True))
        except FileNotFoundError:
            if os.path.islink(path):
                raise OSError(errno.EACCES, "a link to nothing") from None
            real = Path(os.path.realpath(path.parent, strict=True), path.name)
        if not real.is_relative_to(self._root):
            raise OSError(errno.EACCES, "outside the folder")
        return real

    @contextmanager
    def _opened(self, name: bytes, flags: int) -> Iterator[int]:
        path = self._resolve(name)
        if path.exists() and not stat.S_ISREG(path.stat().st_mode):
            raise OSError(errno.EACCES, "not a regular file")
        descriptor = os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666)
        try:
            yield descriptor
        finally:
            os.close(descriptor)
