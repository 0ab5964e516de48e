"""Writes the top module for the chosen blocks, and compiles it."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

from ringcheck.cosim import simulator
from ringcheck.cosim.build_directory import BuildDirectory
from ringcheck.cosim.proxy import PATIENCE_CLOCKS
from ringcheck.cosim.twins import TWINS
from ringcheck.files import make_folder, read_file, write_file
from ringcheck.machine.regions import BlockSpec
from ringcheck.machine.verilog_keys import VerilogSettings
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.text import decode_text

COMPILE_SECONDS = 120
MAX_SOURCE_BYTES = 64 << 20
MAX_WAVES_BYTES = 1 << 30

_HARNESS_FOLDER = Path(__file__).parent / "harness"
_SHOWN_LINES = 20
_TIMESCALE = "`timescale 1ns / 1ps"

_OWN_WIRES = {"clock": "clk", "irq": "irq", "busy": "busy", "awprot": "3'b0", "arprot": "3'b0"}
# Icarus only warns of an unknown parameter and of a port's wrong width.
_UNKNOWN_PARAMETER = re.compile(r"warning: parameter \S+ not found")
_WRONG_WIDTH = re.compile(r"warning: Port \d+ \((\S+)\) of .* expects (\d+)\D+(\d+)")
_UNCONNECTED = re.compile(r"warning: Instantiating .* dangling input port \d+ \((\S+)\)")
# Icarus 11 drops all that follows one, and may still succeed.
_MISSING_INCLUDE = re.compile(r": Include file .* not found$")


def compile_blocks(
    directory: BuildDirectory, iverilog: Path, blocks: Sequence[BlockSpec], subject: str
) -> Path:
    """Returns the program for vvp. Each block's number is its place in `blocks`."""
    top, program = directory.folder / "ringcheck_top.v", directory.folder / "ringcheck.vvp"
    top_text = _top_module(blocks)
    write_file(top, top_text.encode())
    files, folders = [top], [_HARNESS_FOLDER]
    for twin in (TWINS[spec.block_type] for spec in blocks if spec.block_type in TWINS):
        sources = simulator.twin_sources(twin.type_name, simulator.MODELS_FOLDER)
        files += [_HARNESS_FOLDER / f"{twin.type_name}_shell.v", *sources.files]
        folders.append(sources.include_folder)
    users = [spec.settings for spec in blocks if isinstance(spec.settings, VerilogSettings)]
    copies = _UnmarkedCopies(directory.folder / "unmarked")
    files += [copies.readable(path) for user in users for path in user.sources]
    for folder in dict.fromkeys(folder for user in users for folder in user.include_folders):
        folders += [make_folder(copies.place_of(folder)), folder]
    includes = [f"-I{folder}" for folder in dict.fromkeys(folders)]
    options = ["-g2012", "-Wportbind", "-s", "ringcheck", "-o", str(program), *includes]
    while True:  # Only Icarus knows which files are included, so a mark in one costs another pass.
        status, lines, included = _compile(
            directory, [iverilog, *options, *dict.fromkeys(files)], subject
        )
        copy_count = len(copies.made)
        for path in included:
            copies.readable(path)
        if len(copies.made) == copy_count:
            break
    _judge(status, [_placed(line, top, top_text, blocks) for line in lines], subject)
    return program


def _judge(status: int, lines: Sequence[tuple[BlockSpec | None, str]], subject: str) -> None:
    """Refuses what Icarus refused, and the faults of wiring of which it only warns."""
    faults: list[str] = []
    floating: dict[str, list[str]] = {}
    for spec, line in lines:
        if found := _UNCONNECTED.search(line):
            if spec is not None:
                floating.setdefault(spec.name, []).append(found[1])
        elif status or _MISSING_INCLUDE.search(line) or (spec and _is_serious(line, spec.settings)):
            faults.append(f"block {spec.name}:{line}" if spec else line)
    if status or faults:
        notes = faults[:_SHOWN_LINES]
        notes += [f"and {len(faults) - _SHOWN_LINES:,} more lines"] * (len(faults) > _SHOWN_LINES)
        raise InputError(f"{subject}: the Verilog does not compile; Icarus says:", *notes)
    for name, ports in floating.items():
        raise InputError(
            f"{subject}: block {name}: nothing is connected to the"
            f" input{'s' * (len(ports) > 1)} {', '.join(ports)}",
            f'hint: name a bus signal in ports, or add tie_offs = [{{ name = "{ports[0]}",'
            " value = 0 }]",
        )


def _compile(
    directory: BuildDirectory, command: Sequence[str | Path], subject: str
) -> tuple[int, list[str], list[Path]]:
    """The exit status, the lines that it printed, and the files that it included."""
    listing = directory.folder / "included.txt"
    write_file(listing, b"")
    # Icarus looks for an include in its current folder first, where it could hide the right one.
    compiler = directory.start(
        [command[0], f"-Minclude={listing}", *command[1:]], cwd=directory.folder
    )
    try:
        output, _ = compiler.communicate(timeout=COMPILE_SECONDS)
    except subprocess.TimeoutExpired:
        raise InputError(
            f"{subject}: Icarus was still compiling after {COMPILE_SECONDS} s"
        ) from None
    names = dict.fromkeys(listing.read_bytes().splitlines())
    included = [directory.folder / os.fsdecode(name) for name in names]
    return compiler.returncode, output.decode(errors="backslashreplace").splitlines(), included


def _is_serious(line: str, settings: object) -> bool:
    """An address port may be of any width, and a tied one of any that holds its value."""
    found = _WRONG_WIDTH.search(line)
    if found is None or not isinstance(settings, VerilogSettings):
        return _UNKNOWN_PARAMETER.search(line) is not None
    if found[1] in settings.tie_offs:
        return int(found[3]) > int(found[2])
    return found[1] not in (settings.ports["awaddr"], settings.ports["araddr"])


def _placed(
    line: str, top: Path, top_text: str, blocks: Sequence[BlockSpec]
) -> tuple[BlockSpec | None, str]:
    """A place in the generated file means nothing to the user: give its block instead."""
    if found := re.match(rf"{re.escape(str(top))}:(\d+):", line):
        before = "\n".join(top_text.splitlines()[: int(found[1])])
        if names := re.findall(r"^module ringcheck_(\w+)_own_shell", before, re.MULTILINE):
            return next(spec for spec in blocks if spec.name == names[-1]), line[found.end() :]
    return None, line


class _UnmarkedCopies:
    """Icarus cannot read a byte-order mark. Copies keep their paths, so includes find them too."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.made: set[Path] = set()

    def place_of(self, path: Path) -> Path:
        return self._root / os.path.normpath(path).lstrip("/")

    def readable(self, path: Path) -> Path:
        """The file or its copy, whose errors name the file. No output may then replace it."""
        data = read_file(path, MAX_SOURCE_BYTES)
        plain = decode_text(data, "surrogateescape").encode(errors="surrogateescape")
        if plain == data:
            return path
        copy = self.place_of(path)
        make_folder(copy.parent)
        write_file(copy, os.fsencode(f'`line 1 "{path}" 0\n') + plain)
        self.made.add(copy)
        return copy


def _top_module(blocks: Sequence[BlockSpec]) -> str:
    """A name from a platform file is a checked identifier, escaped so that it is no keyword."""
    instances, cases, shells = [], [], []
    for number, spec in enumerate(blocks):
        if isinstance(spec.settings, VerilogSettings):
            shell = f"ringcheck_{spec.name}_own_shell"
            shells += _own_shell(shell, spec.settings)
        else:
            shell = f"ringcheck_{TWINS[spec.block_type].type_name}_shell"
        instances.append(f"    {shell} {spec.name}_shell ();")
        cases.append(f"        {number}: {spec.name}_shell.serve;")
    lines = [
        _TIMESCALE,
        "module ringcheck;",
        f"    localparam PATIENCE_CLOCKS = {PATIENCE_CLOCKS}, MAX_WAVES_BYTES = {MAX_WAVES_BYTES};",
        '    `include "ringcheck_dispatch.vh"',
        *instances,
        "    task dispatch; case (block)",
        *cases,
        "    endcase endtask",
        "    task dump_shells;",
        *(f"        $dumpvars(0, {spec.name}_shell);" for spec in blocks),
        "    endtask",
        "endmodule",
        *shells,
    ]
    return "\n".join(lines) + "\n"


def _own_shell(name: str, settings: VerilogSettings) -> list[str]:
    wires = {**_OWN_WIRES, "reset": "!rst" if settings.is_reset_low else "rst"}
    parameters = [f".\\{key} ({_literal(value)})" for key, value in settings.parameters]
    connections = [
        f".\\{port} ({wires.get(signal, f's_axil_{signal}')})"
        for signal, port in settings.ports.items()
    ]
    connections += [
        f".\\{port} ({value.bit_length() or 1}'d{value})"
        for port, value in settings.tie_offs.items()
    ]
    return [
        f"module {name};",
        "    wire irq" + ("" if "irq" in settings.ports else " = 0") + ";",
        "    wire busy" + ("" if "busy" in settings.ports else " = 1") + ";",
        "    wire outputs = irq, is_active = busy, is_due = 0;",
        '    `include "ringcheck_shell.vh"',
        *(f"    assign s_axil_{s} = 0;" for s in ("bresp", "rresp") if s not in settings.ports),
        f"    \\{settings.module} " + (f"#({', '.join(parameters)})" if parameters else ""),
        f"        block ({', '.join(connections)});",
        "endmodule",
    ]


def _literal(value: int | str) -> str:
    if isinstance(value, str):
        return '"' + "".join(f"\\{byte:03o}" for byte in value.encode()) + '"'
    if abs(value) < 1 << 31:
        return str(value)
    return f"-64'sd{-value}" if value < 0 else f"{32 if value < 1 << 32 else 64}'d{value}"
