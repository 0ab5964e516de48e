"""Everything that the protocol defines, gathered from its modules and its register description."""

import re
from enum import Enum
from importlib.resources import as_file, files

from systemrdl.compiler import RDLCompiler
from systemrdl.node import AddrmapNode, RegNode

from ringcheck_protocol import commands, constants, control, image, jobs, mailbox, rings, trace
from ringcheck_protocol.frozen import frozen
from ringcheck_protocol.record import Record

MODULES = (constants, commands, rings, mailbox, control, jobs, image, trace)


@frozen
class Bits:
    name: str
    low: int
    width: int
    doc: str

    @property
    def mask(self) -> int:
        return (1 << self.width) - 1 << self.low


@frozen
class Register:
    name: str
    offset: int
    count: int | None
    access: str
    doc: str
    bits: tuple[Bits, ...]


@frozen
class RegisterListing:
    name: str
    doc: str
    registers: tuple[Register, ...]


@frozen
class Instance:
    name: str
    block: RegisterListing
    base: int
    stride: int | None
    interrupt_line: int | None


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[a-z])(?=[0-9])", "_", name).lower()


def _defined() -> dict[str, object]:
    return {name: value for module in MODULES for name, value in vars(module).items()}


def numbers() -> dict[str, int]:
    return {name: value for name, value in _defined().items() if type(value) is int}


def enumerations() -> list[type[Enum]]:
    return [
        value
        for value in _defined().values()
        if isinstance(value, type) and issubclass(value, Enum) and value.__members__
    ]


def records() -> list[type[Record]]:
    """Each distinct layout, after those that it contains."""
    return [
        value
        for value in _defined().values()
        if isinstance(value, type)
        and issubclass(value, Record)
        and value is not Record
        and value.fields
        and layout_owner(value) is value
    ]


def layout_owner(record: type[Record]) -> type[Record]:
    """The record itself, or the ancestor whose fields it has unchanged."""
    parent = record.__mro__[1]
    if issubclass(parent, Record) and getattr(parent, "fields", None) == record.fields:
        return layout_owner(parent)
    return record


def instances() -> list[Instance]:
    compiler = RDLCompiler()
    with as_file(files("ringcheck_protocol") / "registers.rdl") as path:
        compiler.compile_file(str(path))
    return [
        Instance(
            name=node.inst_name,
            block=RegisterListing(
                str(node.orig_type_name),
                str(node.get_property("desc")),
                tuple(_register(register) for register in node.registers()),
            ),
            base=node.raw_address_offset,
            stride=node.array_stride if node.is_array else None,
            interrupt_line=node.get_property("interrupt_line"),
        )
        for node in compiler.elaborate().top.children()
        if isinstance(node, AddrmapNode)
    ]


def register_blocks(placed: list[Instance]) -> list[RegisterListing]:
    return list(dict.fromkeys(instance.block for instance in placed))


def _register(node: RegNode) -> Register:
    return Register(
        name=node.inst_name,
        offset=node.raw_address_offset,
        count=node.array_dimensions[0] if node.array_dimensions else None,
        access="r" * node.has_sw_readable + "w" * node.has_sw_writable,
        doc=str(node.get_property("desc")),
        bits=tuple(
            Bits(field.inst_name.upper(), field.low, field.width, str(field.get_property("desc")))
            for field in node.fields()
            if field.width < 32
        ),
    )
