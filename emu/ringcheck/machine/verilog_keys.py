"""The platform keys of a user's Verilog block. Reading them compiles and runs nothing."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from ringcheck.tomlfile import Table, quote
from ringcheck_models.block import Block, Placement, Soc
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

MAX_SOURCES = 1024
MAX_PARAMETERS = 256
MAX_TEXT_BYTES = 1024
MAX_SYNC_CYCLES = 4096

BUS_SIGNALS = (
    *("awaddr", "awvalid", "awready", "wdata", "wstrb", "wvalid", "wready"),
    *("bresp", "bvalid", "bready", "araddr", "arvalid", "arready"),
    *("rdata", "rresp", "rvalid", "rready"),
)

_OPTIONAL = ("wstrb", "bresp", "rresp", "awprot", "arprot", "busy")
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")
_Value = TypeVar("_Value")


@frozen
class VerilogSettings:
    sources: tuple[Path, ...]
    """Absolute, so that none can pass for an option."""
    include_folders: tuple[Path, ...]
    module: str
    parameters: tuple[tuple[str, int | str], ...]
    ports: Mapping[str, str]
    """The module's name for each signal that it has."""
    tie_offs: Mapping[str, int]
    """The constant at each of its other inputs."""
    is_reset_low: bool
    pulses: bool
    """Whether the interrupt is each rising edge of its port, rather than its level."""
    sync_cycles: int


class VerilogBlock(Block):
    """Holds the block's place. Only `--rtl` puts something there that runs."""

    size_bytes = 0x1000
    settings_type = VerilogSettings

    def __init__(self, soc: Soc, placement: Placement, settings: VerilogSettings) -> None:
        raise refusal(str(settings.sources[0]), placement.name)


def refusal(source: str, block_name: str) -> InputError:
    return InputError(
        f"{source}: block {block_name} is Verilog, which can run any program,"
        " so a platform file alone does not start it",
        f"hint: if you trust it, give --rtl {block_name} or --rtl all to run, conform or replay",
    )


def read_verilog(table: Table, has_interrupt: bool) -> VerilogSettings:
    folder = table.file("sources").parent.absolute()
    sources = _read_sources(table, folder)
    settings = VerilogSettings(
        sources,
        (*(path.parent for path in sources), folder),
        _identifier(table, "module", table.string("module")),
        tuple(_read_named(table, "parameters", _parameter).items()),
        _read_ports(table, has_interrupt),
        _read_named(table, "tie_offs", _number),
        table.choice("reset_active", ("high", "low"), "high") == "low",
        table.choice("interrupt_kind", ("level", "pulse"), "level") == "pulse",
        table.integer("sync_cycles", 64, minimum=1, maximum=MAX_SYNC_CYCLES),
    )
    for port in settings.ports.values():
        if port in settings.tie_offs:
            raise table.error("tie_offs", f"{port} is already connected")
    table.finish()
    return settings


def _read_sources(table: Table, folder: Path) -> tuple[Path, ...]:
    names = table.strings("sources")
    if not 0 < len(names) <= MAX_SOURCES:
        raise table.error("sources", f"names {len(names):,} files, not from 1 to {MAX_SOURCES:,}")
    for name in names:
        path = f"{folder}/{name}"  # The folder goes to Icarus even if the name is absolute.
        # Icarus gives other endings other meanings, and writes paths into its lists unquoted.
        if not path.lower().endswith((".v", ".sv")):
            raise table.error("sources", f"{quote(name)} does not end in .v or .sv")
        if not path.isprintable() or re.search(r'["\\]', path):
            cause = "has a quotation mark, a backslash or a control character"
            raise table.error("sources", f"the path of {quote(name)} {cause}")
    return tuple(folder / name for name in names)


def _read_named(table: Table, key: str, read: Callable[[Table], _Value]) -> dict[str, _Value]:
    """An array, since a table's keys would lose their case."""
    entries = table.tables(key)
    if len(entries) > MAX_PARAMETERS:
        raise table.error(key, f"has too many entries; the limit is {MAX_PARAMETERS}")
    values: dict[str, _Value] = {}
    for entry in entries:
        name = _identifier(entry, "name", entry.string("name"))
        if name in values:
            raise entry.error("name", f"{name} is given twice")
        values[name] = read(entry)
        entry.finish()
    return values


def _number(entry: Table, minimum: int = 0) -> int:
    if isinstance(value := entry.value("value"), bool):
        return int(value)
    return entry.integer("value", minimum=minimum, maximum=(1 << 64) - 1)


def _parameter(entry: Table) -> int | str:
    if not isinstance(value := entry.value("value"), str):
        return _number(entry, -(1 << 63))
    if len(value.encode()) > MAX_TEXT_BYTES:
        raise entry.error("value", f"is longer than {MAX_TEXT_BYTES:,} bytes")
    return value


def _read_ports(table: Table, has_interrupt: bool) -> dict[str, str]:
    prefix = table.string("prefix", "s_axil_")
    if prefix:
        _identifier(table, "prefix", prefix)
    defaults = {"clock": "clk", "reset": "rst", "irq": "irq" if has_interrupt else ""}
    defaults |= {
        name: prefix + (name.upper() if prefix.isupper() else name) for name in BUS_SIGNALS
    }
    defaults |= {"awprot": "", "arprot": "", "busy": ""}
    group, ports = table.table("ports"), {}
    for signal, default in defaults.items():
        name = group.string(signal, default)
        if name or (default and signal not in _OPTIONAL):
            ports[signal] = _identifier(group, signal, name)
    group.finish()
    return ports


def _identifier(table: Table, key: str, text: str) -> str:
    if not _IDENTIFIER.fullmatch(text):
        raise table.error(key, f"{quote(text)} is not a Verilog name of letters, digits and _")
    return text
