"""Seeded random programs for the harness in tests/cpu/programs."""

import random

ROUNDS = 40
DATA_BYTES = 512
# s0 points at the data, s1 counts rounds, and the harness owns s9 to s11.
_FREE = [f"x{number}" for number in range(32) if number not in (8, 9, 25, 26, 27)]
_COMPRESSIBLE = [f"x{number}" for number in range(10, 16)]
_AWKWARD = (0, 1, -1, 31, 32, 0x7FFF_FFFF, -0x8000_0000)
_ARITHMETIC = ("add", "sub", "sll", "slt", "sltu", "xor", "srl", "sra", "or", "and")
_MULTIPLY = ("mul", "mulh", "mulhsu", "mulhu", "div", "divu", "rem", "remu")
_AMOS = ("swap", "add", "xor", "and", "or", "min", "max", "minu", "maxu")
_TRAPS = ("ebreak", ".half 0", ".word 0xffffffff", "csrr x5, 0x7ff", "lw x5, 0(zero)")


_BINARY_BITS = (
    *("sh1add", "sh2add", "sh3add", "andn", "orn", "xnor", "min", "minu", "max", "maxu", "rol"),
    *("ror", "bclr", "bext", "binv", "bset", "clmul", "clmulh", "clmulr"),
)
_UNARY_BITS = ("clz", "ctz", "cpop", "sext.b", "sext.h", "zext.h", "orc.b", "rev8")


def random_program(seed, extended=None):
    """A loop, so that it is stepped and then translated. Its data follows it in the same page.

    Odd seeds run in user mode, where PMP makes part of the data read-only for every other one.
    `extended` makes the fragments that use an extension.
    """
    chooser = random.Random(seed)
    lines = ['#include "harness.inc"', "main:", "la s0, data", f"li s1, {ROUNDS}"]
    lines += [f"li {name}, {chooser.getrandbits(32)}" for name in _FREE]
    if extended is float_fragment:
        lines += ["csr s, mstatus, 0x6000", *(f"fld f{n}, {8 * n}(s0)" for n in range(32))]
    if seed % 4 == 3:
        lines += ["pmp_at 0, data + 64", "pmp_at 1, data + 76"]
        lines += ["csr w, pmpcfg0, (PMP_TOR | PMP_R) << 8"]
    if seed % 2:
        lines += ["open_all_memory", "enter_user_mode"]
    lines.append("round:")
    for _ in range(500):
        is_extended = extended and chooser.random() < 0.5
        lines.append(extended(chooser) if is_extended else _fragment(chooser, seed % 4 == 3))
    lines += ["addi s1, s1, -1", "beqz s1, 1f", "j round", "1: ecall", "finish", ".data", "data:"]
    lines += [f".word {chooser.getrandbits(32)}" for _ in range(DATA_BYTES // 4)]
    return "\n".join(lines) + "\n"


def _folded(chooser, register):
    word = f"{chooser.randrange(128, DATA_BYTES, 4)}(s0)"
    return f"lw s10, {word}; add s10, s10, {register}; sw s10, {word}"


def bit_fragment(chooser):
    pick, (target, left, right) = chooser.choice, chooser.choices(_FREE, k=3)
    shift = (
        f"{pick(('rori', 'bclri', 'bexti', 'binvi', 'bseti'))} {target}, {left}, {pick(range(32))}"
    )
    binary = f"{pick(_BINARY_BITS)} {target}, {left}, {right}"
    unary = f"{pick(_UNARY_BITS)} {target}, {left}"
    return f"{pick((shift, unary, binary, binary))}; {_folded(chooser, target)}"


def float_fragment(chooser):
    """The lower registers mostly hold singles, and the upper ones doubles."""
    pick = chooser.choice
    size, other, letter, first = pick((("s", "d", "w", 0), ("d", "s", "d", 16)))
    numbers = range(first, first + 16) if chooser.random() < 0.98 else range(32)
    target, a, b, c = (f"f{number}" for number in chooser.choices(numbers, k=4))
    x, mode = pick(_FREE), pick(("rne", "rtz", "rdn", "rup", "rmm", *["dyn"] * 5))
    place, whole = f"{chooser.randrange(128, DATA_BYTES - 8, 4)}(s0)", pick(("w", "wu"))
    weighted = (
        (60, f"f{pick(('add', 'sub', 'mul', 'div'))}.{size} {target}, {a}, {b}, {mode}"),
        (30, f"f{pick(('madd', 'msub', 'nmadd', 'nmsub'))}.{size} {target}, {a}, {b}, {c}, {mode}"),
        (15, f"f{pick(('sgnj', 'sgnjn', 'sgnjx', 'min', 'max'))}.{size} {target}, {a}, {b}"),
        (4, f"fsqrt.{size} {target}, {a}, {mode}"),
        (5, f"fcvt.{size}.{other} {target}, f{(int(a[1:]) + 16) % 32}"),
        (50, f"fcvt.{size}.{whole} {target}, {x}"),
        (10, f"fcvt.{whole}.{size} {x}, {a}, {mode}; {_folded(chooser, x)}"),
        (10, f"f{pick(('eq', 'lt', 'le'))}.{size} {x}, {a}, {b}; {_folded(chooser, x)}"),
        (20, f"{pick((f'fclass.{size}', 'fmv.x.w'))} {x}, {a}; {_folded(chooser, x)}"),
        (3, f"fmv.w.x {target}, {x}"),
        (20, f"fl{letter} {target}, {place}"),
        (20, f"fs{letter} {a}, {place}"),
        (3, f"csrrwi s9, fflags, 0; {_folded(chooser, 's9')}"),
        (1, f"csrwi frm, {pick((0, 0, 0, 0, 1, 2, 3, 4))}"),
    )
    weights, fragments = zip(*weighted, strict=True)
    return chooser.choices(fragments, weights)[0]


def _fragment(chooser, is_protected):
    pick = chooser.choice
    names = pick((_FREE, _COMPRESSIBLE))
    target, left, right = chooser.choices(names, k=3)
    left = pick((left, target))
    small = pick((chooser.randrange(-32, 32), chooser.randrange(-2048, 2048)))
    # Whether a misaligned access is split at the edge of a PMP region is the core's choice.
    offset = chooser.randrange(0, DATA_BYTES - 4, 4 if is_protected else pick((1, 4)))
    word = f"addi s9, s0, {chooser.randrange(128, DATA_BYTES, 4)}"
    branch = pick(("beq", "bne", "blt", "bge", "bltu", "bgeu"))
    weighted = (
        (200, f"{pick(_ARITHMETIC)} {target}, {left}, {right}"),
        (100, f"{pick(_MULTIPLY)} {target}, {left}, {right}"),
        (
            100,
            f"{pick(('addi', 'slti', 'sltiu', 'xori', 'ori', 'andi'))} {target}, {left}, {small}",
        ),
        (50, f"{pick(('slli', 'srli', 'srai'))} {target}, {left}, {small % 32}"),
        (30, f"{pick(('lui', 'auipc'))} {target}, {chooser.getrandbits(20)}"),
        (30, f"li {target}, {pick(_AWKWARD)}"),
        (100, f"{pick(('lb', 'lh', 'lw', 'lbu', 'lhu'))} {target}, {offset}(s0)"),
        (60, f"{pick(('sb', 'sh', 'sw'))} {left}, {offset}(s0)"),
        # Folds a value into memory, so that a wrong one cannot be overwritten unseen.
        (100, f"{word}; lw s10, 0(s9); add s10, s10, {left}; sw s10, 0(s9)"),
        (60, f"{branch} {left}, {right}, 1f; addi {target}, {target}, 77; 1:"),
        (10, f"jal {target}, 1f; .half 0; 1:"),
        (10, f"la s9, 1f + 1; jalr {target}, s9; .half 0; 1:"),
        (4, f"{word}; amo{pick(_AMOS)}.w {target}, {right}, (s9)"),
        (1, f"{word}; lr.w {left}, (s9); sc.w {target}, {right}, (s9)"),
        (1, pick(("fence", "fence.i", f"csrrw {target}, mscratch, {left}"))),
        (1, pick(_TRAPS)),
    )
    weights, fragments = zip(*weighted, strict=True)
    return chooser.choices(fragments, weights)[0]
