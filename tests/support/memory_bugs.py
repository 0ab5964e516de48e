"""Builds fixtures/memory_bugs, with an edit or none, and runs it under the sanitizers."""

import subprocess
from pathlib import Path

from ringcheck import Settings
from ringcheck.scenario import Scenario
from ringcheck_firmware.build import CLANG_SANITIZER_FLAGS, GCC_SANITIZER_FLAGS, SANITIZER_RUNTIME
from support.debugged import COMMANDS, WITH_CFI

FOLDER = Path(__file__).parents[2] / "fixtures" / "memory_bugs"
PROGRAM = (FOLDER / "program.c").read_text()
INSTRUMENTED = {"gcc": GCC_SANITIZER_FLAGS, "zig": CLANG_SANITIZER_FLAGS}


def edited(old, new):
    assert PROGRAM.count(old) == 1
    return PROGRAM.replace(old, new)


def build(folder, source, compiler="zig", flags="-O2", instrumented=False):
    (folder / "program.c").write_text(source)
    command = [*COMMANDS[compiler], *f"-ffreestanding -fno-pic -w {WITH_CFI} {flags}".split()]
    checks = INSTRUMENTED[compiler] * instrumented
    link = ["-nostdlib", f"-Wl,-T,{FOLDER / 'link.ld'}", *[SANITIZER_RUNTIME] * instrumented]
    for arguments in ([*checks, "-c", "program.c"], [*link, "program.o", "-o", "program.elf"]):
        subprocess.run([*command, *arguments], cwd=folder, check=True, timeout=300)
    return folder / "program.elf"


def run(image, platform="virt", sanitize=True):
    settings = Settings(image=image, platform=platform, sanitize=sanitize, max_instructions=10**6)
    return settings.load(needs_host=False).play(Scenario("none", ()))


def line_of(source, text):
    assert source.count(text) == 1
    return f"program.c:{source.partition(text)[0].count(chr(10)) + 1}"
