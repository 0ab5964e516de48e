"""The block types that have a Verilog twin, and which blocks `--rtl` names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from ringcheck.cosim.data_mover import DataMoverProxy
from ringcheck.cosim.mailbox import MailboxProxy
from ringcheck.cosim.proxy import Proxy
from ringcheck.cosim.reset_controller import ResetControllerProxy
from ringcheck.machine.platform import Platform
from ringcheck.machine.regions import BlockSpec
from ringcheck.machine.user_devices import built_in_name
from ringcheck.machine.verilog_keys import VerilogBlock, refusal
from ringcheck.tomlfile import quote, suggestion
from ringcheck_models.block import Block
from ringcheck_models.catalog import block_type
from ringcheck_protocol.errors import InputError

EVERY_BLOCK = "all"


class Twin(NamedTuple):
    type_name: str
    """Also that of its module, of its folder, and of its shell in harness/."""
    proxy: type[Proxy]


TWINS: dict[type[Block], Twin] = {
    block_type(twin.type_name): twin
    for twin in (
        Twin("data_mover", DataMoverProxy),
        Twin("mailbox", MailboxProxy),
        Twin("reset_controller", ResetControllerProxy),
    )
}


def choose_blocks(platform: Platform, names: Sequence[str]) -> list[BlockSpec]:
    """In the platform's order. A name is that of a block, of its entry, or of its type."""
    blocks = platform.blocks.values()
    able = [spec for spec in blocks if spec.block_type in (*TWINS, VerilogBlock)]
    offered = f"blocks with Verilog: {', '.join(spec.name for spec in able) or 'none'}"
    chosen: set[str] = set()
    for name in names:
        folded = name.lower()
        found = [spec for spec in able if folded in (EVERY_BLOCK, *_names_of(spec))]
        if found:
            chosen.update(spec.name for spec in found)
        elif folded == EVERY_BLOCK:
            raise InputError(f'--rtl: no block of platform "{platform.name}" has Verilog')
        elif any(folded in _names_of(spec) for spec in blocks):
            raise InputError(f"--rtl: {folded} has no Verilog twin that can stand in", offered)
        else:
            known = {EVERY_BLOCK}.union(*map(_names_of, able))
            raise InputError(
                f'--rtl: platform "{platform.name}" has no block {quote(name)}',
                suggestion(name, known),
            )
    for spec in able:
        if spec.block_type is VerilogBlock and spec.name not in chosen:
            raise refusal(platform.source, spec.name)
    return [spec for spec in able if spec.name in chosen]


def _names_of(spec: BlockSpec) -> set[str]:
    types = filter(None, [built_in_name(spec.block_type)])
    return {spec.name, spec.name.removesuffix(str(spec.placement.index)), *types}
