"""The registers of an SVD, IP-XACT or SystemRDL file, by peripheral."""

from __future__ import annotations

import io
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ringcheck.files import read_file, scratch_folder
from ringcheck.machine.cpu_time import OutOfTime, cpu_time_limit
from ringcheck.machine.systemrdl import read_systemrdl
from ringcheck.machine.systemrdl_registers import MAX_REGISTERS, RegisterReader
from ringcheck_models.stub.model import MASKS, StubRegister
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.extras import install_hint

MAX_XML_BYTES = 32 << 20
READ_CPU_SECONDS = 60

_SVD_MASKS: dict[str, tuple[str, ...]] = {
    "read-only": ("read_only",),
    "write-only": ("write_only",),
    "writeOnce": ("write_only", "write_once"),
    "read-writeOnce": ("write_once",),
    **{
        f"{bit}To{effect.title()}": (f"write_{bit}_to_{effect}",)
        for bit in ("one", "zero")
        for effect in ("clear", "set", "toggle")
    },
    **{each: (f"write_one_to_{each}", f"write_zero_to_{each}") for each in ("clear", "set")},
}
_SVD_READ_MASKS: dict[str, tuple[str, ...]] = {"clear": ("read_to_clear",), "set": ("read_to_set",)}


class Peripheral(NamedTuple):
    base: int | None
    """Only SVD gives one."""
    registers: list[StubRegister]


def read_register_file(path: Path, ignored: Collection[str] = ()) -> dict[str, Peripheral]:
    """A SystemRDL or IP-XACT file is one peripheral, whose name is empty."""
    if path.suffix.lower() == ".rdl":
        return {"": Peripheral(None, read_systemrdl(path, None, ignored))}
    data = read_file(path, MAX_XML_BYTES)
    try:
        from cmsis_svd.parser import SVDParser
        from lxml import etree

        with cpu_time_limit(READ_CPU_SECONDS):
            parser = etree.XMLParser(resolve_entities=False, remove_comments=True)
            tree = etree.parse(io.BytesIO(data), parser)
            if tree.docinfo.doctype:
                raise InputError(f"{path}: has a DOCTYPE, which no register file needs")
            if tree.getroot().tag != "device":
                return {"": Peripheral(None, _read_ipxact(path, data, ignored))}
            for count in tree.iter("dim"):
                if count.text.strip().isdecimal() and int(count.text) > MAX_REGISTERS:
                    cause = f"an array is over the limit of {MAX_REGISTERS:,} registers"
                    raise InputError(f"{path}: line {count.sourceline}: {cause}")
            return {
                each.name: Peripheral(each.base_address, list(_svd_registers(each)))
                for each in SVDParser(tree).get_device().get_peripherals()
            }
    except ImportError:
        raise InputError(f"{path}: needs the registers extra", install_hint("registers")) from None
    except OutOfTime:
        raise InputError(f"{path}: takes over {READ_CPU_SECONDS} CPU seconds to read") from None
    except InputError:
        raise
    except Exception as error:  # These libraries raise all sorts on a missing element.
        raise InputError(f"{path}: is not valid SVD or IP-XACT: {error}") from None


def _svd_registers(peripheral: Any) -> Iterator[StubRegister]:
    taken: set[int] = set()
    for register in peripheral.get_registers():
        if register.address_offset in taken:  # An alternate view of an earlier one.
            continue
        taken.add(register.address_offset)
        bits = register.size or 32
        masks, fields = dict.fromkeys(MASKS, 0), register.get_fields()
        parts = [(each, (1 << each.bit_width) - 1 << each.bit_offset) for each in fields]
        for part, mask in parts or [(register, (1 << bits) - 1)]:
            for key in ("access", "modified_write_values", "read_action"):
                value = getattr(getattr(part, key) or getattr(register, key), "value", "")
                for name in (_SVD_READ_MASKS if key == "read_action" else _SVD_MASKS).get(
                    value, ()
                ):
                    masks[name] |= mask
        given: dict[str, Any] = {"fields": tuple((p.name, mask) for p, mask in parts), **masks}
        value = (register.reset_value or 0) & (1 << bits) - 1
        yield StubRegister(register.name, register.address_offset, -(-bits // 8), value, **given)


def _read_ipxact(path: Path, data: bytes, ignored: Collection[str]) -> list[StubRegister]:
    from peakrdl_ipxact.importer import IPXACTImporter
    from systemrdl.compiler import RDLCompiler
    from systemrdl.messages import MessagePrinter, Severity

    class Refuser(MessagePrinter):
        def print_message(self, severity: Any, text: str, src_ref: Any) -> None:
            if severity >= Severity.ERROR:
                raise InputError(f"{path}: is not valid SVD or IP-XACT: {text[:300]}")

    compiler = RDLCompiler(message_printer=Refuser())
    with scratch_folder() as folder:  # The importer takes only a path.
        Path(folder, "map.xml").write_bytes(data)
        IPXACTImporter(compiler).import_file(str(Path(folder, "map.xml")))
    return RegisterReader(compiler.elaborate().top, ignored, lambda _: str(path)).registers()
