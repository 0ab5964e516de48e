"""The instructions that capstone 5 lacks, as a mnemonic and operands."""

from __future__ import annotations

from ringcheck.cpu.features import CpuFeatures

REGISTER_NAMES = (
    *("zero", "ra", "sp", "gp", "tp", "t0", "t1", "t2", "s0", "s1"),
    *(f"a{number}" for number in range(8)),
    *(f"s{number}" for number in range(2, 12)),
    *(f"t{number}" for number in range(3, 7)),
)
FLOAT_NAMES = (
    *(f"ft{number}" for number in range(8)),
    *("fs0", "fs1"),
    *(f"fa{number}" for number in range(8)),
    *(f"fs{number}" for number in range(2, 12)),
    *(f"ft{number}" for number in range(8, 12)),
)
SAVED = tuple(f"s{number}" for number in range(12))

Text = tuple[str, ...]

# By the top seven bits, a name for each funct3.
_REGISTER_FORMS = {
    0x04: ". . . . pack . . packh",
    0x05: ". clmul clmulr clmulh min minu max maxu",
    0x07: ". . . . . czero.eqz . czero.nez",
    0x10: ". . sh1add . sh2add . sh3add .",
    0x14: ". bset xperm4 . xperm8 . . .",
    0x20: ". . . . xnor . orn andn",
    0x24: ". bclr . . . bext . .",
    0x30: ". rol . . . ror . .",
    0x34: ". binv . . . . . .",
}
_SHIFT_FORMS = {(0x14, 1): "bseti", (0x24, 1): "bclri", (0x24, 5): "bexti", (0x30, 5): "rori"}
_SHIFT_FORMS[0x34, 1] = "binvi"
_UNARY_FORMS = {
    **{0x6000_1013: "clz", 0x6010_1013: "ctz", 0x6020_1013: "cpop", 0x6040_1013: "sext.b"},
    **{0x6050_1013: "sext.h", 0x0800_4033: "zext.h", 0x2870_5013: "orc.b", 0x6980_5013: "rev8"},
    **{0x6870_5013: "brev8", 0x08F0_1013: "zip", 0x08F0_5013: "unzip"},
}
_CACHE_BLOCK_FORMS = {0x200F: "inval", 0x10_200F: "clean", 0x20_200F: "flush", 0x40_200F: "zero"}
_PREFETCHES = {0x6013: "i", 0x10_6013: "r", 0x30_6013: "w"}
_SHORT_UNARY_FORMS = {0: "c.zext.b", 1: "c.sext.b", 2: "c.zext.h", 3: "c.sext.h", 5: "c.not"}
_LIST_FORMS = {0x18: "cm.push", 0x1A: "cm.pop", 0x1C: "cm.popretz", 0x1E: "cm.popret"}
_PAUSE = 0x0100_000F


def text_of(encoding: int, cpu: CpuFeatures) -> Text | None:
    if found := cpu.custom_instruction(encoding):
        fields = found[1].fields(encoding)
        registers = sorted(fields.keys() & {"rd", "rs1", "rs2", "rs3"})
        shown = [REGISTER_NAMES[fields.pop(name)] for name in registers]
        return found[1].name, *shown, *map(str, fields.values())
    if encoding & 3 == 3:
        return _long(encoding)
    # Zcd has the same encodings.
    return (
        _zcmp(encoding)
        if encoding & 0xE003 == 0xA002 and "zcd" not in cpu.extensions
        else _zcb(encoding)
    )


def _long(bits: int) -> Text | None:
    rd, rs1, rs2 = (REGISTER_NAMES[bits >> low & 31] for low in (7, 15, 20))
    opcode, function, variant = bits & 0x7F, bits >> 12 & 7, bits >> 25
    if name := _UNARY_FORMS.get(bits & 0xFFF0_707F):
        return name, rd, rs1
    if opcode == 0x33 and variant in _REGISTER_FORMS:
        name = _REGISTER_FORMS[variant].split()[function]
        return None if name == "." else (name, rd, rs1, rs2)
    if opcode == 0x13 and (name := _SHIFT_FORMS.get((variant, function))):
        return name, rd, rs1, str(bits >> 20 & 31)
    if name := _CACHE_BLOCK_FORMS.get(bits & 0xFFF0_7FFF):
        return f"cbo.{name}", f"({rs1})"
    if name := _PREFETCHES.get(bits & 0x01F0_7FFF):
        return f"prefetch.{name}", f"{32 * ((variant ^ 64) - 64)}({rs1})"
    return ("pause",) if bits == _PAUSE else None


def _zcb(half: int) -> Text | None:
    first, second = (REGISTER_NAMES[8 + (half >> low & 7)] for low in (7, 2))
    even, bit_6 = half >> 4 & 2, half >> 6 & 1
    if half & 0xF003 == 0x8000:
        names = ("c.lbu", "c.lh" if bit_6 else "c.lhu", "c.sb", "" if bit_6 else "c.sh")
        name, offset = names[half >> 10 & 3], even | (0 if half & 0x400 else bit_6)
        return (name, second, f"{offset}({first})") if name else None
    if half & 0xFC63 == 0x9C41:
        return "c.mul", first, second
    unary = _SHORT_UNARY_FORMS.get(half >> 2 & 7)
    return (unary, first) if half & 0xFC63 == 0x9C61 and unary else None


def _zcmp(half: int) -> Text | None:
    if half & 0x1C20 == 0x0C20 and (half & 0x40 or (half >> 7 ^ half >> 2) & 7):
        return (
            "cm.mva01s" if half & 0x40 else "cm.mvsa01",
            SAVED[half >> 7 & 7],
            SAVED[half >> 2 & 7],
        )
    name, count = _LIST_FORMS.get(half >> 8 & 31), (half >> 4 & 15) - 3
    if name is None or count < 1:
        return None
    count += count == len(SAVED)
    listed = "ra" + ", s0" * (count > 1) + f"-{SAVED[count - 2]}" * (count > 2)
    frame_bytes = 4 * count + -4 * count % 16 + 16 * (half >> 2 & 3)
    return name, f"{{{listed}}}", str(-frame_bytes if name == "cm.push" else frame_bytes)
