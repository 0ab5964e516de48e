"""The one reader of users' TOML files: limits, versions and typed access."""

from __future__ import annotations

import difflib
import io
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import tomli

from ringcheck.files import StrPath, read_file
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.text import decode_text

MAX_FILE_BYTES = 4 << 20
MAX_DEPTH = 16
MAX_WORD = 0xFFFF_FFFF

_SIZE = re.compile(r"(\d{1,12}|0x[0-9a-f]{1,12}) ?(?:([kmg])i?)?b?", re.ASCII)
_UNIT_BYTES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
_KIND_NAMES = {
    bool: "true or false",
    int: "a whole number",
    str: "a string",
    list: "an array",
    dict: "a table",
}

_T = TypeVar("_T")


def load_toml(path: StrPath, format_name: str, version: int) -> Table:
    """Read a file that declares this `format`, and a `version` no newer than this one."""
    return parse_toml(read_file(path, MAX_FILE_BYTES), str(path), format_name, version)


def parse_toml(data: bytes, name: str, format_name: str, version: int) -> Table:
    """As `load_toml`, for bytes in hand. Messages call them `name`."""
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{name}: is {len(data):,} bytes; the limit is {MAX_FILE_BYTES:,}")
    try:
        document = tomli.loads(source_text(data, name))  # Unlike tomllib, it limits a dotted key.
    except RecursionError:
        raise _too_deep(name) from None
    except MemoryError:
        raise InputError(f"{name}: takes too much memory to parse") from None
    except ValueError as error:
        raise InputError(
            f"{name}: is not valid TOML: {str(error).partition('; use ')[0]}"
        ) from None

    table = Table([(name, _fold_keys(document, name, 0))])
    if "format" not in table:
        raise InputError(
            f"{name}: does not say that it is a {format_name} file",
            f'hint: begin with format = "{format_name}" and version = {version}',
        )
    found_format = table.string("format")
    if found_format.strip().lower() != format_name:
        raise table.error("format", f'is {quote(found_format)}, not "{format_name}"')
    found_version = table.integer("version", minimum=1)
    if found_version > version:
        raise table.error(
            "version",
            f"is {found_version}, and this Ringcheck reads versions up to {version}",
            "hint: upgrade Ringcheck",
        )
    return table


def source_text(data: bytes, name: str) -> str:
    """A file that must all be text, with every line ending as a line feed."""
    try:
        return io.StringIO(decode_text(data, "strict"), newline=None).read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}: line {line}: is not UTF-8 or UTF-16 text") from None


def declared_format(data: bytes) -> str | None:
    """The `format` key of one of our TOML files, even a damaged one."""
    pattern = r"(?i)(?:^|[\r\n])[^#\r\n]*?format\W+(ringcheck-\w+)"
    declared = re.search(pattern, decode_text(data[: 1 << 16]))
    return declared and declared[1].lower()


def quote(text: str) -> str:
    """A user's text, short and safe to print."""
    shown = text if len(text) <= 60 else text[:57] + "..."
    return '"' + repr(shown)[1:-1] + '"'


def suggestion(word: str, known: Iterable[str]) -> str:
    """A note for an InputError: the nearest known word, or else all of them."""
    choices = sorted(known)
    by_folded = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word[:100].lower(), by_folded, n=1):
        return f"hint: did you mean {quote(by_folded[nearest[0]])}?"
    return f"known: {', '.join(choices) or 'none'}"


def format_size(size_bytes: int) -> str:
    """The form that `Table.size` reads: 16384 gives "16K"."""
    for unit in "gmk":
        if size_bytes and size_bytes % _UNIT_BYTES[unit] == 0:
            return f"{size_bytes // _UNIT_BYTES[unit]}{unit.upper()}"
    return str(size_bytes)


class Table:
    """Typed access to one table. Keys are lower case, and one with no default is required.

    Ask for every key that the table may have, with an accessor or `in`, then call `finish`.
    """

    def __init__(self, layers: list[tuple[str, dict[str, Any]]], path: str = "") -> None:
        self._layers = layers  # (file name, contents); an earlier layer overrides a later one.
        self._path = path
        self._known: set[str] = set()

    def __contains__(self, key: str) -> bool:
        self._known.add(key)
        return any(key in contents for _, contents in self._layers)

    def __iter__(self) -> Iterator[str]:
        """The keys that are present, in file order."""
        return iter({key: None for _, contents in reversed(self._layers) for key in contents})

    def over(self, base: Table) -> Table:
        """This table's keys, and those of `base` that it does not set, at every depth."""
        merged = Table(self._layers + base._layers, self._path)
        merged._known = self._known | base._known
        return merged

    def unread(self) -> Table:
        """The same keys, of which none has been asked for."""
        return Table(self._layers, self._path)

    def file(self, key: str | None) -> Path:
        """The file that sets this key."""
        return Path(self._file_name(key))

    def place(self, key: str | None = None) -> str:
        """`FILE: PATH.KEY`, or the place of the table itself."""
        file = self._file_name(key)
        path = self._path if key is None else self._path_of(key)
        return f"{file}: {path}" if path else file

    def error(self, key: str | None, cause: str, *notes: str) -> InputError:
        return InputError(f"{self.place(key)}: {cause}", *notes)

    def value(self, key: str) -> object:
        """The unchecked value, for a key that may have one of several types."""
        return self._get(key, object, None)

    def integer(
        self, key: str, default: int | None = None, *, minimum: int = 0, maximum: int = MAX_WORD
    ) -> int:
        return self._in_range(key, self._get(key, int, default), minimum, maximum)

    def size(
        self, key: str, default: int | None = None, *, minimum: int = 0, maximum: int = MAX_WORD
    ) -> int:
        """A number of bytes, or a string such as "16K" or "64 MiB"."""
        if key not in self or not isinstance(text := self.value(key), str):
            return self.integer(key, default, minimum=minimum, maximum=maximum)
        match = _SIZE.fullmatch(" ".join(text.lower().split()))
        if match is None:
            raise self.error(key, f'{quote(text)} is not a size such as 4096, "16K" or "64M"')
        count = int(match[1], 16 if match[1].startswith("0x") else 10)
        return self._in_range(key, count * _UNIT_BYTES[match[2] or ""], minimum, maximum)

    def string(self, key: str, default: str | None = None) -> str:
        return self._get(key, str, default)

    def boolean(self, key: str, default: bool | None = None) -> bool:
        return self._get(key, bool, default)

    def choice(self, key: str, choices: Iterable[str], default: str | None = None) -> str:
        """One of the choices, spelled as it is there, whatever its case in the file."""
        by_folded = {choice.lower(): choice for choice in choices}
        text = self.string(key, default)
        if text.strip().lower() not in by_folded:
            raise self.error(key, f"unknown value {quote(text)}", suggestion(text, by_folded))
        return by_folded[text.strip().lower()]

    def strings(self, key: str, default: tuple[str, ...] | None = None) -> tuple[str, ...]:
        return self._array(key, str, default)

    def integers(
        self,
        key: str,
        default: tuple[int, ...] | None = None,
        *,
        minimum: int = 0,
        maximum: int = MAX_WORD,
    ) -> tuple[int, ...]:
        items = self._array(key, int, default)
        return tuple(self._in_range(key, item, minimum, maximum) for item in items)

    def number(self, key: str, default: float | None = None) -> float:
        """Whole or not."""
        return self._finite(key, self._get(key, object, default))

    def numbers(self, key: str, default: tuple[float, ...] | None = None) -> tuple[float, ...]:
        """One number stands for an array of one."""
        found = self._get(key, object, None if default is None else list(default))
        return tuple(self._finite(key, x) for x in (found if isinstance(found, list) else [found]))

    def table(self, key: str) -> Table:
        """A sub-table. One that is absent reads as empty."""
        self._get(key, dict, {})
        layers = [
            (name, contents[key])
            for name, contents in self._layers
            if isinstance(contents.get(key), dict)
        ]
        return Table(layers or [(self._layers[0][0], {})], self._path_of(key))

    def tables(self, key: str) -> list[Table]:
        """An array of tables, numbered from 1 in messages. One that is absent reads as empty."""
        items = self._array(key, dict, ())
        file = next((name for name, contents in self._layers if key in contents), "")
        return [
            Table([(file, item)], f"{self._path_of(key)}[{number}]")
            for number, item in enumerate(items, 1)
        ]

    def finish(self) -> None:
        """Refuse any key that nobody asked for."""
        for key in self:
            if key not in self._known:
                raise self.error(key, "unknown key", suggestion(key, self._known))

    def _file_name(self, key: str | None) -> str:
        return next((name for name, keys in self._layers if key in keys), self._layers[0][0])

    def _path_of(self, key: str) -> str:
        shown = key if re.fullmatch(r"[\w-]{1,60}", key) else quote(key)
        return f"{self._path}.{shown}" if self._path else shown

    def _get(self, key: str, kind: type[_T], default: _T | None) -> _T:
        self._known.add(key)
        for _, contents in self._layers:
            if key in contents:
                found: _T = contents[key]
                if kind is not object and type(found) is not kind:
                    raise self.error(key, f"must be {_KIND_NAMES[kind]}, not {_describe(found)}")
                return found
        if default is None:
            unread = [other for other in self if other not in self._known]
            near = difflib.get_close_matches(key, unread, n=1, cutoff=0.7)
            notes = [f'hint: is {quote(typo)} meant to be "{key}"?' for typo in near]
            raise self.error(key, "is missing", *notes)
        return default

    def _array(self, key: str, kind: type[_T], default: tuple[_T, ...] | None) -> tuple[_T, ...]:
        items = self._get(key, list, None if default is None else list(default))
        for number, item in enumerate(items, 1):
            if type(item) is not kind:
                raise self.error(
                    key, f"item {number} must be {_KIND_NAMES[kind]}, not {_describe(item)}"
                )
        return tuple(items)

    def _finite(self, key: str, value: object) -> float:
        if isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) < 1e30:
            raise self.error(key, f"must be a finite number, not {_describe(value)}")
        return float(value)

    def _in_range(self, key: str, number: int, minimum: int, maximum: int) -> int:
        if not minimum <= number <= maximum:
            raise self.error(key, f"must be {minimum:,} to {maximum:,}, not {_describe(number)}")
        return number


def _describe(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"{value:,}" if value.bit_length() <= 128 else "so large a number"
    if isinstance(value, str):
        return quote(value)
    return _KIND_NAMES.get(type(value)) or str(value)


def _too_deep(name: str) -> InputError:
    return InputError(f"{name}: is nested too deeply; the limit is {MAX_DEPTH} levels")


def _fold_keys(value: Any, name: str, depth: int) -> Any:
    if depth > MAX_DEPTH:
        raise _too_deep(name)
    if isinstance(value, list):
        return [_fold_keys(item, name, depth + 1) for item in value]
    if not isinstance(value, dict):
        return value
    folded = {}
    for key, item in value.items():
        if key.lower() in folded:
            raise InputError(f"{name}: key {quote(key)} appears twice; letter case is ignored")
        folded[key.lower()] = _fold_keys(item, name, depth + 1)
    return folded
