"""Programs for QEMU's virt board, built by GCC, and QEMU to compare with."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from ringcheck.scenario import Scenario
from ringcheck.target.bench import Bench, Setup
from ringcheck.target.hostless.session import NoHost
from support.command_line import ringcheck
from support.firmware import GCC

FIXTURES = Path(__file__).parents[2] / "fixtures"
QEMU = "qemu-system-riscv32"

needs_qemu = pytest.mark.skipif(
    not shutil.which(QEMU) and not os.environ.get("CI"), reason=f"{QEMU} is not installed"
)

_PRELUDE = """
.option norelax
.macro put address, value, store=sw
    li t5, \\address
    li t6, \\value
    \\store t6, 0(t5)
.endm
.macro exit_with register
    slli t6, \\register, 16
    li t5, 0x3333
    or t6, t6, t5
    li t5, 0x100000
    sw t6, 0(t5)
.endm
.macro pass
    put 0x100000, 0x5555
.endm
.macro handle_traps_at label
    la t6, \\label
    csrw mtvec, t6
.endm
.macro semihost number
    li a0, \\number
    .balign 16
    .option push
    .option norvc
    slli zero, zero, 31
    ebreak
    srai zero, zero, 7
    .option pop
.endm
.globl _start
"""


def gcc(output, *arguments, arch="rv32imac_zicsr", abi="ilp32"):
    command = [GCC, f"-march={arch}", f"-mabi={abi}", "-nostdlib", "-ffreestanding", "-O2", "-g"]
    subprocess.run([*command, *arguments, "-o", output], check=True, timeout=60)
    return output


def build_fixture(folder, source):
    common = FIXTURES / "scheduler"
    files = (common / "start.S", FIXTURES / source)
    return gcc(folder / "program.elf", "-T", common / "link.ld", "-fno-builtin", *files)


def assemble(folder, text, *flags, base=0x8000_0000, **target):
    """The first segment holds the ELF header, below `base`, as the default script has it."""
    (folder / "program.S").write_text(
        _PRELUDE + "_start:\n" * ("_start:" not in text) + text + "\n"
    )
    link = f"-Wl,-Ttext={base:#x}"
    return gcc(folder / "program.elf", link, folder / "program.S", *flags, **target)


def convert(elf, kind):
    """`kind` is objcopy's name. The result's own name does not give its format away."""
    output = elf.with_name(f"as {kind}")
    subprocess.run([GCC.replace("gcc", "objcopy"), "-O", kind, elf, output], check=True, timeout=60)
    return output


def on_virt(image, *options):
    return ringcheck("run", image, "--platform", "virt", *options)


def on_qemu(elf):
    """Its exit status, and all that it printed."""
    command = [QEMU, "-M", "virt", "-bios", "none", "-display", "none", "-monitor", "none"]
    command += ["-chardev", "stdio,id=out", "-serial", "chardev:out", "-icount", "shift=0"]
    command += ["-kernel", elf]
    ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    return ran.returncode, ran.stdout.decode()


NO_STEPS = Scenario(NoHost.name, ())


def hostless_bench(image, platform, max_instructions=None):
    return Bench(Setup(NoHost, image, platform, max_instructions))
