"""`c_types`: the layouts and constants of a C header, or of an ELF file."""

from __future__ import annotations

import importlib.util
import io
import re
import subprocess
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from elftools.elf.elffile import ELFFile

from ringcheck.describe.dwarf_types import Unmappable, definitions, read_record
from ringcheck.files import StrPath, read_file, scratch_folder
from ringcheck.machine.state import Shared
from ringcheck.tomlfile import quote, suggestion
from ringcheck.user_modules import beside_caller
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.extras import install_hint

MAX_FILE_BYTES = 256 << 20
COMPILE_SECONDS = 60

_TARGET = ("--target=riscv32", "-ffreestanding", "-w", "-ferror-limit=0", "-fno-caret-diagnostics")
# With strings inline, the object file's types need no relocation.
_DEBUG = ("-gdwarf-4", "-fno-eliminate-unused-debug-types")
_INLINE = ("-mllvm", "-dwarf-inlined-strings=Enable")
_MACRO = re.compile(r"^#define (_?[A-Za-z]\w*) ([^\n{};\"]+)$", re.MULTILINE)
_PREFIX = "ringcheck_macro_"
_SHOWN_ERRORS = 10
_HINT_CHARACTERS = 300


class CTypes(Shared):
    """Each struct, union, enumerator and integer macro, as an attribute or by `[name]`."""

    def __init__(self, path: Path, data: bytes) -> None:
        self._path = path
        self._found: dict[str, list[Any]] = {}
        self._read: dict[str, Any] = {}
        try:
            elf = ELFFile(io.BytesIO(data))
            if not elf.little_endian or not elf.get_section_by_name(".debug_info"):
                raise InputError(f"{path}: must be little-endian, and compiled with -g")
            for name, each in definitions(elf.get_dwarf_info(relocate_dwarf_sections=False)):
                self._found.setdefault(name.removeprefix(_PREFIX), []).append(each)
        except InputError:
            raise
        except Exception as error:  # pyelftools raises all sorts on damage.
            raise InputError(f"{path}: its debug information is damaged: {error!r}") from None

    def __getitem__(self, name: str) -> Any:
        if name not in self._read:
            self._read[name] = self._find(name)
        return self._read[name]

    def _find(self, name: str) -> Any:
        if name not in self._found:
            cause = f"{self._path.name} has no struct, union or integer constant {quote(name)}"
            hint = textwrap.shorten(suggestion(name, self._found), _HINT_CHARACTERS)
            raise AttributeError(f"{cause}; {hint}")
        try:
            found = [e if isinstance(e, int) else read_record(name, e) for e in self._found[name]]
            forms = [e if isinstance(e, int) else (e.size_bytes, e.fields) for e in found]
            if forms.count(forms[0]) < len(forms):
                raise Unmappable("it has several definitions that differ")
        except Unmappable as error:
            raise ValueError(f"{self._path.name}: {name} cannot be mapped: {error}") from None
        return found[0]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self[name]

    def __dir__(self) -> list[str]:
        return list(self._found)


def c_types(path: StrPath, cflags: Sequence[str] = ()) -> CTypes:
    """A header is compiled for RV32, with `cflags`. Paths start from the calling file's folder."""
    file = beside_caller(path)
    data = read_file(file, MAX_FILE_BYTES)
    if data.startswith(b"\x7fELF"):
        if data[16:18] == b"\1\0":
            raise InputError(f"{file}: is an object file; give the linked image")
        return CTypes(file, data)
    return CTypes(file, _compile(file, beside_caller("."), cflags))


def _compile(header: Path, folder: Path, cflags: Sequence[str]) -> bytes:
    """Each macro becomes an enumerator, and those that are no integer are then dropped."""
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise InputError(
            f"{header}: reading a header needs Zig's compiler",
            install_hint("build"),
            "hint: or give c_types the firmware's ELF file, built with -g by any compiler",
        )
    zig = Path(spec.origin).parent
    command = [str(zig / "zig"), "clang", *_TARGET, "-isystem", str(zig / "lib" / "include")]
    command += [*cflags, "-include", str(header.absolute())]

    def run(*words: str, source: str = "") -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                [*command, *words, "-x", "c", "-"],
                input=source,
                cwd=folder,
                capture_output=True,
                errors="replace",
                timeout=COMPILE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise InputError(f"{header}: takes over {COMPILE_SECONDS} seconds to compile") from None

    macros = _MACRO.findall(run("-E", "-dM").stdout)
    names = [name for name, body in macros if body.count("(") == body.count(")")]
    with scratch_folder() as scratch:
        output = Path(scratch, "types.o").absolute()
        while True:
            source = "".join(f"enum {{ {_PREFIX}{name} = ({name}) }};\n" for name in names)
            ran = run(*_DEBUG, *_INLINE, "-c", "-o", str(output), source=source)
            if not ran.returncode:
                return output.read_bytes()
            errors = [line for line in ran.stderr.splitlines() if "error: " in line]
            own = [line for line in errors if not line.startswith("<stdin>:")]
            refused = {int(line.split(":")[1]) for line in errors if line not in own}
            if own or not refused & set(range(1, len(names) + 1)):
                raise InputError(f"{header}: does not compile", *(own or errors)[:_SHOWN_ERRORS])
            names = [name for line, name in enumerate(names, 1) if line not in refused]
