"""The registers of an SVD, IP-XACT or SystemRDL file, by peripheral."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import io
import re
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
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
_SVD_EFFECTS: dict[str, dict[str, tuple[str, ...]]] = {
    "access": _SVD_MASKS,
    "modified_write_values": _SVD_MASKS,
    "read_action": {"clear": ("read_to_clear",), "set": ("read_to_set",)},
}
_BIT_SPANS = ("bitRange", "lsb", "msb")
_ARRAY_KEYS = ("dim", "dimIncrement", "dimIndex")
_INHERITED = ("size", "access", "resetValue")


class Peripheral(NamedTuple):
    base: int | None
    """Only SVD gives one."""
    registers: list[StubRegister]
    alternates: Sequence[StubRegister] = ()
    """Other views of the same addresses, which a stub cannot hold as well."""


def read_register_file(path: Path, ignored: Collection[str] = ()) -> dict[str, Peripheral]:
    """A SystemRDL or IP-XACT file is one peripheral, whose name is empty."""
    if path.suffix.lower() == ".rdl":
        return {"": Peripheral(None, read_systemrdl(path, None, ignored))}
    return _read_xml(path, read_file(path, MAX_XML_BYTES), tuple(ignored))


@functools.lru_cache(maxsize=1)  # A platform names one file for each of its blocks.
def _read_xml(path: Path, data: bytes, ignored: Collection[str]) -> dict[str, Peripheral]:
    try:
        from cmsis_svd.parser import SVDParser
        from lxml import etree

        # The parser prints its warnings.
        with cpu_time_limit(READ_CPU_SECONDS), contextlib.redirect_stdout(sys.stderr):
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
            etree.strip_elements(tree, "prependToName", "appendToName", "enumeratedValues", "cpu")
            _spell_out(tree.getroot())
            peripherals = SVDParser(tree).get_device().get_peripherals()
            return {each.name.strip(): _svd_peripheral(each) for each in peripherals}
    except ImportError:
        raise InputError(f"{path}: needs the registers extra", install_hint("registers")) from None
    except OutOfTime:
        raise InputError(f"{path}: takes over {READ_CPU_SECONDS} CPU seconds to read") from None
    except InputError:
        raise
    except Exception as error:  # These libraries raise all sorts on a missing element.
        raise InputError(f"{path}: is not valid SVD or IP-XACT: {error}") from None


def _spell_out(root: Any) -> None:
    """The parser follows only some forms of `derivedFrom`, and skips a cluster's properties."""
    for array in root.xpath(".//*[dimIndex][name]"):  # One of its elements may be a source.
        listed = array.findtext("dimIndex") or ""
        ends = re.fullmatch(r"\s*(\d{1,5})-(\d{1,5})\s*", listed)
        indices = map(str, range(int(ends[1]), int(ends[2]) + 1)) if ends else listed.split(",")
        name = array.findtext("name").strip()
        array.set("elements", "".join(f"<{name.replace('%s', i.strip())}>" for i in indices))
    for node in root.findall(".//*[@derivedFrom]"):
        _derive(node)
    for cluster in root.findall(".//cluster"):
        for member in cluster.iterchildren("register", "cluster"):
            _inherit(member, cluster.iterchildren(*_INHERITED))


def _derive(node: Any) -> None:
    if (link := node.attrib.pop("derivedFrom", None)) is None:
        return
    names = {f"n{index}": name.strip() for index, name in enumerate(link.split("."))}
    step = "descendant::*[normalize-space(name)=${0} or contains(@elements, concat('<',${0},'>'))]"
    steps = "/".join(map(step.format, names))
    for scope in node.iterancestors():  # The nearest of that name.
        for source in scope.xpath(steps, **names):
            if source.tag == node.tag and source is not node:
                for each in source.xpath("descendant-or-self::*[@derivedFrom]"):
                    _derive(each)
                # A field's own position may be in another of the three notations.
                unwanted = _BIT_SPANS * bool(node.xpath("bitRange | lsb | bitOffset"))
                unwanted += _ARRAY_KEYS * ("%s" not in node.findtext("name"))
                _inherit(node, (each for each in source if each.tag not in unwanted))
                return
    raise ValueError(f'line {node.sourceline}: no {node.tag} "{link}" to derive from')


def _inherit(node: Any, elements: Iterable[Any]) -> None:
    own = {each.tag for each in node}
    node.extend([copy.deepcopy(each) for each in elements if each.tag not in own])


def _svd_peripheral(peripheral: Any) -> Peripheral:
    """Of registers at one address, the widest is kept, and one for writes if that takes none."""
    if peripheral.base_address is None:
        raise ValueError(f"{peripheral.name} has no number for its baseAddress")
    registers, alternates = [], []
    taken: set[int] = set()
    written: set[int] = set()
    found = _svd_registers(peripheral.registers or (), "", 0)
    for each in sorted(found, key=lambda e: (_is_all(e, e.write_only), -e.size_bytes)):
        span = range(each.offset, each.end)
        if taken.isdisjoint(span):
            registers.append(each)
        elif _is_all(each, each.write_only) and written.isdisjoint(span):
            registers.append(dataclasses.replace(each, is_write_side=True))
        else:
            alternates.append(each)
            continue
        taken.update(span)
        written.update(() if _is_all(each, each.read_only) else span)
    return Peripheral(peripheral.base_address, registers, alternates)


def _is_all(register: StubRegister, mask: int) -> bool:
    return bool(mask) and all(bits & mask for _, bits in register.fields)


def _svd_registers(
    members: Iterable[Any], group: str, origin: int, prefix: str = ""
) -> Iterator[StubRegister]:
    """The parser adds a cluster's offset and `prefix` to its registers, but not to its clusters."""
    for each in members:
        if hasattr(each, "meta_register"):
            yield from _svd_registers(each.registers, group, origin, prefix)
        elif hasattr(each, "meta_cluster"):
            yield from _svd_registers(each.clusters, group, origin)
        elif hasattr(each, "clusters"):
            inner = f"{group}{each.name}."
            yield from _svd_registers(each.registers, inner, origin, f"{each.name}_")
            yield from _svd_registers(each.clusters, inner, origin + each.address_offset)
        else:
            name = "".join((group + each.name.removeprefix(prefix)).split())
            yield _svd_register(each, name, origin + each.address_offset)


def _svd_register(register: Any, name: str, offset: int) -> StubRegister:
    bits = register.size or 32
    masks, fields = dict.fromkeys(MASKS, 0), register.get_fields()
    parts = [(each, (1 << each.bit_width) - 1 << each.bit_offset) for each in fields]
    given: dict[str, Any] = {"fields": tuple((part.name.strip(), mask) for part, mask in parts)}
    for part, mask in parts or [(register, (1 << bits) - 1)]:
        for key, effects in _SVD_EFFECTS.items():
            value = getattr(getattr(part, key) or getattr(register, key), "value", "")
            for effect in effects.get(value, ()):
                masks[effect] |= mask
    value = (register.reset_value or 0) & (1 << bits) - 1
    given |= masks
    return StubRegister(name, offset, -(-bits // 8), value, **given)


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
