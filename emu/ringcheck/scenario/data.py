"""A scenario's bytes: a few stand in the file, and more in hashed files beside it."""

import hashlib
import os
import re
from pathlib import Path

from ringcheck.files import peek, read_file
from ringcheck.tomlfile import MAX_FILE_BYTES, Table, format_size, quote
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.text import decode_text

MAX_INLINE_BYTES = 64
MAX_DATA_BYTES = 256 << 20
"""Over all the files that one scenario names."""

_TAG = re.compile(rb"-([0-9a-f]{12})\.bin")


class DataFolder:
    def __init__(self, scenario_path: Path) -> None:
        self.files: dict[Path, bytes] = {}
        """Those that were read, or are to be written."""
        self._digests: dict[Path, str] = {}
        self._scenario_path = scenario_path

    def read(self, table: Table, name: str) -> bytes:
        value = table.value(name)
        if isinstance(value, dict):
            return self._read_file(table.table(name))
        if not isinstance(value, str):
            raise table.error(name, 'must be hexadecimal, as in "00 ff", or a table with a file')
        try:
            return bytes.fromhex(value)
        except ValueError:
            raise table.error(name, f"{quote(value)} is not pairs of hexadecimal digits") from None

    def write(self, data: bytes) -> str | dict[str, str]:
        if len(data) <= MAX_INLINE_BYTES:
            return data.hex(" ", -4)
        digest = hashlib.sha256(data).hexdigest()
        path = self._scenario_path.with_name(f"{self._scenario_path.stem}-{digest[:12]}.bin")
        self.files[path] = data
        return {"file": path.name, "sha256": digest}

    def _read_file(self, table: Table) -> bytes:
        name, digest = table.string("file"), table.string("sha256").strip().lower()
        table.finish()
        folder = Path(os.path.realpath(self._scenario_path)).parent
        path = None if "\0" in name else Path(os.path.realpath(folder / name))
        if path is None or os.path.isabs(name) or not path.is_relative_to(folder):
            raise table.error("file", f"{quote(name)} is not inside the scenario's folder")
        if path not in self.files:
            room_bytes = MAX_DATA_BYTES - sum(map(len, self.files.values()))
            try:
                self.files[path] = read_file(path, room_bytes)
            except InputError as error:
                limit = f"note: a scenario's data files may hold {format_size(MAX_DATA_BYTES)}"
                notes = [limit] if path.is_file() and path.stat().st_size > room_bytes else []
                cause = error.message.removeprefix(f"{path}: ")
                raise table.error("file", f"{quote(name)}: {cause}", *notes) from None
            self._digests[path] = hashlib.sha256(self.files[path]).hexdigest()
        if self._digests[path] != digest:
            raise table.error(
                "sha256", f"does not match {quote(name)}", f"the file has {self._digests[path]}"
            )
        return self.files[path]


def data_mentions(scenario_path: Path) -> bytes:
    """The lines of a scenario that may name data files. It need not be a valid one."""
    text = decode_text(peek(scenario_path, MAX_FILE_BYTES) or b"").encode()
    return b"".join(line for line in text.splitlines(keepends=True) if b".bin" in line)


def named_data_files(scenario_path: Path) -> list[Path]:
    """Those that were saved with it, and so have its name."""
    tags = {tag.decode() for tag in _TAG.findall(data_mentions(scenario_path))}
    return [scenario_path.with_name(f"{scenario_path.stem}-{tag}.bin") for tag in tags]


def is_intact(data_path: Path) -> bool:
    """Whether a data file still has the hash that is in its name."""
    data = peek(data_path, MAX_DATA_BYTES)
    return data is not None and data_path.stem[-12:] == hashlib.sha256(data).hexdigest()[:12]
