"""A flattened device tree of a platform (Devicetree Specification, chapter 5)."""

from __future__ import annotations

import struct
from typing import Any

from ringcheck.machine.platform import Platform
from ringcheck.machine.regions import BlockSpec, Region
from ringcheck_models.block import CpuInterrupt
from ringcheck_models.clint.model import Clint, ClintSettings
from ringcheck_models.finisher.model import Finisher
from ringcheck_models.plic.model import Plic
from ringcheck_models.uart16550.model import Uart16550, Uart16550Settings

_MAGIC, _VERSION, _OLDEST_VERSION = 0xD00D_FEED, 17, 16
_BEGIN_NODE, _END_NODE, _PROPERTY, _END = 1, 2, 3, 9
_HEADER_BYTES, _NO_RESERVATIONS = 40, bytes(16)
_CPU_HANDLE, _PLIC_HANDLE = 1, 2
_CYCLES_PER_SECOND = 1_000_000_000
_UART_HERTZ = 3_686_400
_TWO_CELLS = {"#address-cells": [2], "#size-cells": [2]}
_INTERRUPT_CONTROLLER = {"#interrupt-cells": [1], "interrupt-controller": []}

Node = dict[str, Any]
"""Each value is a string, a list of cells, or a child. Children come last."""


def device_tree(platform: Platform, memory: Region) -> bytes:
    blocks = platform.blocks.values()
    devices = dict(filter(None, map(_describe, blocks)))
    ticks = [b.settings.cycles_per_tick for b in blocks if isinstance(b.settings, ClintSettings)]
    console = next((f"/soc/{name}" for name in devices if name.startswith("serial@")), "")
    cpu = {
        "device_type": "cpu",
        "reg": [0],
        "status": "okay",
        "compatible": "riscv",
        "riscv,isa": platform.cpu.isa,
        "interrupt-controller": _INTERRUPT_CONTROLLER
        | {"compatible": "riscv,cpu-intc", "phandle": [_CPU_HANDLE]},
    }
    root = _TWO_CELLS | {
        "compatible": "riscv-virtio",
        "model": platform.name,
        "chosen": {"stdout-path": console},
        f"memory@{memory.base:x}": {"device_type": "memory", "reg": _cells(memory)},
        "cpus": {
            "#address-cells": [1],
            "#size-cells": [0],
            "timebase-frequency": [_CYCLES_PER_SECOND // min(ticks, default=1)],
            "cpu@0": cpu,
        },
        "soc": _TWO_CELLS | {"compatible": "simple-bus", "ranges": []} | devices,
    }
    names = bytearray()
    structure = _flatten("", root, names) + _words(_END)
    start = _HEADER_BYTES + len(_NO_RESERVATIONS)
    end = start + len(structure)
    header = _words(_MAGIC, end + len(names), start, end, _HEADER_BYTES, _VERSION, _OLDEST_VERSION)
    return header + _words(0, len(names), len(structure)) + _NO_RESERVATIONS + structure + names


def _describe(block: BlockSpec) -> tuple[str, Node] | None:
    node: Node = {"reg": _cells(block)}
    if block.placement.interrupt is not None:
        node |= {"interrupts": [block.placement.interrupt], "interrupt-parent": [_PLIC_HANDLE]}
    if block.block_type is Uart16550 and isinstance(block.settings, Uart16550Settings):
        node |= {"compatible": "ns16550a", "clock-frequency": [_UART_HERTZ]}
        return f"serial@{block.base:x}", node | {"reg-shift": [block.settings.spacing // 2]}
    if block.block_type is Finisher:
        return f"test@{block.base:x}", node | {"compatible": "sifive,test1\0sifive,test0\0syscon"}
    if block.block_type is Clint:
        inputs = [_CPU_HANDLE, CpuInterrupt.SOFTWARE, _CPU_HANDLE, CpuInterrupt.TIMER]
        node |= {"compatible": "sifive,clint0\0riscv,clint0", "interrupts-extended": inputs}
        return f"clint@{block.base:x}", node
    if block.block_type is Plic:
        return f"plic@{block.base:x}", node | _INTERRUPT_CONTROLLER | {
            "compatible": "sifive,plic-1.0.0\0riscv,plic0",
            "interrupts-extended": [_CPU_HANDLE, CpuInterrupt.EXTERNAL],
            "riscv,ndev": [Plic.line_count - 1],
            "phandle": [_PLIC_HANDLE],
        }
    return None


def _cells(region: Region) -> list[int]:
    return [0, region.base, 0, region.size_bytes]


def _flatten(name: str, node: Node, names: bytearray) -> bytes:
    flat = _words(_BEGIN_NODE) + _padded(name.encode() + b"\0")
    for key, value in node.items():
        if isinstance(value, dict):
            flat += _flatten(key, value, names)
        else:
            data = value.encode() + b"\0" if isinstance(value, str) else _words(*value)
            flat += _words(_PROPERTY, len(data), len(names)) + _padded(data)
            names += key.encode() + b"\0"
    return flat + _words(_END_NODE)


def _words(*values: int) -> bytes:
    return struct.pack(f">{len(values)}I", *values)


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)
