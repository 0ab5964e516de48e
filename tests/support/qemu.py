"""Programs for the virt board, run on Ringcheck and on QEMU."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ringcheck.machine.image import load_image
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import load_platform

QEMU = "qemu-system-riscv32"
PROGRAMS = Path(__file__).parent.parent / "cpu" / "programs"
_ABSENT = ("h", "s", "mmu", "sstc")
_LINKER_SCRIPT = """SECTIONS {
  . = 0x80000000;
  .text : { *(.text) }
  .data : { *(.data) }
  .bss : { *(.bss) }
}"""

needs_qemu = pytest.mark.skipif(
    not shutil.which(QEMU) and not os.environ.get("CI"), reason=f"{QEMU} is not installed"
)


def assemble(source, folder, extensions="+c+f+d+zba+zbb+zbc+zbs", *flags):
    (folder / "link.ld").write_text(_LINKER_SCRIPT)
    command = [
        *(sys.executable, "-m", "ziglang", "cc", "-target", "riscv32-freestanding-none"),
        *(
            f"-mcpu=generic_rv32+m+a+zicsr+zifencei{extensions}",
            *flags,
            "-nostdlib",
            "-g",
            "-Wl,-T,link.ld",
        ),
        *("-I", str(PROGRAMS), "-o", "program.elf", str(source)),
    ]
    subprocess.run(command, cwd=folder, check=True, timeout=120)
    return folder / "program.elf"


def run_on_qemu(elf):
    """What the program printed."""
    command = [
        *(QEMU, "-M", "virt", "-cpu", ",".join(["rv32", *(f"{name}=false" for name in _ABSENT)])),
        *("-bios", "none", "-kernel", str(elf), "-icount", "shift=0,sleep=off"),
        *("-nodefaults", "-display", "none", "-serial", "stdio"),
    ]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def virt_machine(elf):
    machine = Machine(load_platform("virt"))
    machine.load(load_image(elf))
    return machine
