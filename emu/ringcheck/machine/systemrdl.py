"""Stub registers from a SystemRDL file.

The compiler runs any Perl that it finds, in included files too. So includes are expanded here,
and it is given one file that holds no Perl and no include.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ringcheck.files import read_file, scratch_folder
from ringcheck.machine.cpu_time import OutOfTime, cpu_time_limit
from ringcheck.machine.systemrdl_registers import RegisterReader
from ringcheck.tomlfile import source_text
from ringcheck_models.stub.model import StubRegister
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.extras import install_hint

MAX_SOURCE_BYTES = 1 << 20
MAX_FILES = 64
# A few lines of nested types can describe billions of registers.
COMPILE_CPU_SECONDS = 5.0
COMPILE_CPU_SECONDS_PER_MIB = 100.0

_STRING_OR_COMMENT = re.compile(r'"(?:\\.|[^"\\])*+"|//[^\n]*+|/\*.*?(?:\*/|\Z)', re.DOTALL)
_INCLUDE = re.compile(r'\s*`include\s+(?:"([^"]+)"|<([^>]+)>)\s*')


def read_systemrdl(path: Path, addrmap: str | None, ignored: Collection[str]) -> list[StubRegister]:
    """Offsets count from the start of the named `addrmap`, by default the file's last."""
    try:
        from systemrdl.compiler import RDLCompiler
        from systemrdl.messages import MessagePrinter, RDLCompileError, Severity
    except ImportError:
        raise InputError(
            f"{path}: reading SystemRDL needs systemrdl-compiler",
            install_hint("registers"),
        ) from None
    lines = _expand(path, [])
    errors: list[str] = []

    def place_of(source: Any) -> str:
        number = getattr(source, "line", None)
        return lines[min(number, len(lines)) - 1][0] if number else str(path)

    class Collector(MessagePrinter):
        def print_message(self, severity: Any, text: str, src_ref: Any) -> None:
            if severity >= Severity.ERROR:
                errors.append(f"{place_of(src_ref)}: {text[:300]}")

    with scratch_folder() as folder:
        whole = Path(folder, "whole.rdl")
        whole.write_text("\n".join(text for _, text in lines), "utf-8")
        seconds = COMPILE_CPU_SECONDS + COMPILE_CPU_SECONDS_PER_MIB * whole.stat().st_size / 2**20
        try:
            with cpu_time_limit(seconds):
                compiler = RDLCompiler(message_printer=Collector())
                compiler.compile_file(str(whole))
                return RegisterReader(
                    compiler.elaborate(addrmap).top, ignored, place_of
                ).registers()
        except OutOfTime:
            raise InputError(
                f"{path}: takes more than the limit of {seconds:.0f} CPU seconds to compile"
            ) from None
        except RDLCompileError as error:
            raise InputError(errors[0] if errors else f"{path}: {error}") from None
        except InputError:
            raise
        except Exception as error:  # Such as the RecursionError of deep nesting.
            raise InputError(f"{path}: cannot be compiled: {error!r}") from None


def _expand(path: Path, sizes: list[int]) -> list[tuple[str, str]]:
    """Each line, after its place. `sizes` collects those of the files that have been read."""
    data = read_file(path, MAX_SOURCE_BYTES)
    sizes.append(len(data))
    if len(sizes) > MAX_FILES or sum(sizes) > MAX_SOURCE_BYTES:
        raise InputError(
            f"{path}: the includes form a loop, or pass the limit of"
            f" {MAX_FILES} files and {MAX_SOURCE_BYTES:,} bytes"
        )
    text = _STRING_OR_COMMENT.sub(
        lambda found: found[0] if found[0][0] == '"' else " " + "\n" * found[0].count("\n"),
        source_text(data, str(path)),
    )
    lines = []
    for number, line in enumerate(text.split("\n"), 1):
        place = f"{path}: line {number}"
        if "<%" in line:
            raise InputError(f"{place}: has embedded Perl, which is never run; expand it first")
        if include := _INCLUDE.fullmatch(line):
            lines += _expand(path.parent / (include[1] or include[2]), sizes)
        elif "`include" in line:
            raise InputError(f'{place}: an include must stand alone, as `include "FILE"')
        else:
            lines.append((place, line))
    return lines
