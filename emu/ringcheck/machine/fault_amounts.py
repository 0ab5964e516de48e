"""Which amounts a block's faults take."""

from ringcheck.machine.platform import Platform


def amount_ranges(platform: Platform, block_name: str, fault: str) -> list[range] | None:
    """None for a fault that does not say."""
    spec = platform.blocks.get(block_name)
    if spec is not None and fault in spec.block_type.address_faults:
        return [range(memory.base, memory.end) for memory in platform.memories.values()]
    if spec is not None and fault in spec.block_type.fault_amounts:
        return [spec.block_type.fault_amounts[fault]]
    return None


def amount_problem(platform: Platform, block_name: str, fault: str, amount: int) -> str | None:
    ranges = amount_ranges(platform, block_name, fault)
    if ranges is None or any(each.start <= amount < each.stop for each in ranges):
        return None
    if fault in platform.blocks[block_name].block_type.address_faults:
        return f"is {amount:#010x}, and {fault} takes an address in a memory"
    return f"is {amount:,}, and {fault} takes from {ranges[0].start:,} to {ranges[0][-1]:,}"
