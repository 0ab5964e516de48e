"""Register offsets for Python, so that nothing needs the SystemRDL compiler at run time."""

from ringcheck_protocol.generate import inventory


def registers_module() -> str:
    placed = inventory.instances()
    lines = ['"""Generated from registers.rdl. Do not edit."""', "", "from typing import Final", ""]
    for instance in placed:
        lines.append(f"{instance.name}_BASE: Final = 0x{instance.base:X}")
        if instance.stride:
            lines.append(f"{instance.name}_STRIDE: Final = 0x{instance.stride:X}")
        if instance.interrupt_line is not None:
            lines.append(f"{instance.name}_LINE: Final = {instance.interrupt_line}")
    for block in inventory.register_blocks(placed):
        lines += ["", "", f"class {block.name.title().replace('_', '')}Registers:"]
        for register in block.registers:
            lines.append(f"    {register.name}: Final = 0x{register.offset:02X}")
            if register.count:
                lines.append(f"    {register.name}_COUNT: Final = {register.count}")
            for bits in register.bits:
                lines.append(f"    {register.name}_{bits.name}: Final = 0x{bits.mask:X}")
                lines.append(f"    {register.name}_{bits.name}_SHIFT: Final = {bits.low}")
    return "\n".join(lines) + "\n"
