"""The `[blocks.NAME]` tables of a platform file."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import typing
from collections.abc import Collection, Iterator, Mapping

from ringcheck.machine.chip_map import ChipMap
from ringcheck.machine.regions import BlockSpec
from ringcheck.machine.register_files import Peripheral
from ringcheck.machine.stub_keys import extent_bytes, read_described, read_stub
from ringcheck.machine.user_devices import blame_device
from ringcheck.machine.verilog_keys import VerilogBlock, read_verilog
from ringcheck.tomlfile import Table, quote, suggestion
from ringcheck_models.block import Block, CpuInterrupt, InterruptSink, Placement
from ringcheck_models.custom import customs_of
from ringcheck_models.stub.model import Stub, StubSettings
from ringcheck_protocol.errors import InputError

MAX_BLOCKS = 256

_CPU_INPUTS = {interrupt.name.lower(): interrupt for interrupt in CpuInterrupt}
_type_hints = functools.cache(typing.get_type_hints)


def read_blocks(
    name: str,
    table: Table,
    block_types: Mapping[str, type[Block]],
    names: Collection[str],
    chip_map: ChipMap,
) -> Iterator[BlockSpec]:
    block_type = _read_type(table, block_types)
    has_registers = issubclass(block_type, Stub) or block_type.settings_type is StubSettings
    described = read_described(name, table, chip_map) if has_registers else None
    # One that only adds instructions or CSRs to the core needs no address.
    is_unmapped = "base" not in table and not has_registers and any(customs_of(block_type))
    base = 0 if is_unmapped else table.integer("base", described.base if described else None)
    numbered = "count" in table
    count = table.integer("count", 1, minimum=1, maximum=MAX_BLOCKS)
    first_line = cpu_input = None
    if "interrupt" in table and isinstance(table.value("interrupt"), str):
        cpu_input = _CPU_INPUTS[table.choice("interrupt", _CPU_INPUTS)]
    elif "interrupt" in table:
        first_line = table.integer("interrupt", maximum=1023)
    settings = _read_settings(table, block_type, names, described)
    needed_bytes = extent_bytes(settings) if isinstance(settings, StubSettings) else 0
    size_bytes = table.size("size", needed_bytes or block_type.size_bytes, minimum=1)
    if size_bytes < needed_bytes:
        raise table.error("size", f"is {size_bytes:#x}, and the registers end at {needed_bytes:#x}")
    stride = table.size("stride", size_bytes + -size_bytes % 4)
    for key, value in (("base", base), ("stride", stride)):
        if value % 4:
            raise table.error(key, f"{value:#x} is not a multiple of 4")
    for index in range(count):
        place = Placement(
            name=f"{name}{index}" if numbered else name,
            base=base + index * stride,
            interrupt=None if first_line is None else first_line + index,
            index=index,
            cpu_interrupt=cpu_input,
        )
        yield BlockSpec(
            place.name,
            place.base,
            0 if is_unmapped else size_bytes,
            block_type,
            place,
            settings,
            key=name,
        )


def check_blocks(root: Table, blocks: list[BlockSpec]) -> None:
    if len(blocks) > MAX_BLOCKS:
        raise root.error("blocks", f"makes {len(blocks)} blocks; the limit is {MAX_BLOCKS}")
    for name, following in itertools.pairwise(sorted(block.name for block in blocks)):
        if name == following:
            raise root.error("blocks", f'two blocks are named "{name}"')
    sinks = {b.name: b.block_type for b in blocks if issubclass(b.block_type, InterruptSink)}
    if len(sinks) > 1:
        raise root.error("blocks", f"has more than one interrupt controller: {' and '.join(sinks)}")
    lines = next((range(sink.first_line, sink.line_count) for sink in sinks.values()), range(0))
    for block in blocks:
        line = block.placement.interrupt
        if line is None or line in lines:
            continue
        wrong = f"{block.name} has interrupt {line}, but"
        if not sinks:
            hint = 'hint: interrupt = "external" wires it straight to the core'
            raise root.error("blocks", f"{wrong} there is no controller", hint)
        end = f"first line is {lines[0]}" if line < lines[0] else f"last line is {lines[-1]}"
        raise root.error("blocks", f"{wrong} the {end}")


def _read_type(table: Table, block_types: Mapping[str, type[Block]]) -> type[Block]:
    text = table.string("type")
    if text.strip().lower() not in block_types:
        raise table.error(
            "type",
            f"unknown value {quote(text)}",
            suggestion(text, block_types),
            "hint: a model of your own needs --device-module",
        )
    return block_types[text.strip().lower()]


def _read_settings(
    table: Table, block_type: type[Block], names: Collection[str], described: Peripheral | None
) -> object:
    _ = "size" in table, "stride" in table  # Read later, since a stub's default to its registers'.
    if block_type is VerilogBlock:
        return read_verilog(table, "interrupt" in table)
    try:
        values = _read_fields(table, block_type.settings_type, names)
        if described is not None:
            stub = read_stub(table, described.registers)
            values |= {"registers": stub.registers, "others": stub.others}
        table.finish()
        return block_type.settings_type(**values)
    except InputError:
        raise
    except ValueError as error:
        raise table.error(None, str(error)) from None
    except Exception as error:
        cause = f"the settings_type of {block_type.__name__} is not a usable dataclass: {error}"
        raise blame_device(error, [block_type]) or table.error(None, cause) from None


def _read_fields(table: Table, settings_type: type, names: Collection[str]) -> dict[str, object]:
    def fold(text: str) -> str:
        """Names are keys, which ignore case, so a mention of one does too."""
        return text.lower() if text.lower() in names else text

    kinds = _type_hints(settings_type)
    values: dict[str, object] = {}
    skipped = len(dataclasses.fields(StubSettings)) * issubclass(settings_type, StubSettings)
    for field in dataclasses.fields(settings_type)[skipped:]:
        name, key, kind = field.name, field.name.lower(), kinds[field.name]
        if key not in table and field.default is not dataclasses.MISSING:
            continue
        if kind is bool:
            values[name] = table.boolean(key)
        elif kind in (int, int | None):
            values[name] = table.size(key)
        elif kind in (str, str | None):
            values[name] = fold(table.string(key))
        elif kind == tuple[int, ...]:
            values[name] = table.integers(key)
        elif kind == tuple[str, ...]:
            values[name] = tuple(map(fold, table.strings(key)))
        else:
            raise TypeError(f"{name} must be an int, a bool, a str, or a tuple of int or str")
    return values
