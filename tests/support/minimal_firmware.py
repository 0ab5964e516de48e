"""Builds the core-profile firmware in fixtures/, as its Makefile does."""

import functools
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
SOURCES = REPOSITORY / "fixtures" / "minimal_firmware"
HEADERS = REPOSITORY / "firmware" / "ringcheck_firmware" / "source" / "include"


@functools.cache
def minimal_elf() -> bytes:
    """The packed image."""
    compiler = [sys.executable, "-m", "ziglang", "cc", *_flags(), f"-I{HEADERS}", "-Wl,-T,link.ld"]
    sources = sorted(path.name for path in SOURCES.glob("*.[Sc]"))
    ringcheck = str(Path(sysconfig.get_path("scripts")) / "ringcheck")
    with tempfile.TemporaryDirectory() as folder:
        elf = Path(folder) / "minimal.elf"
        _run([*compiler, *sources, "-o", str(elf)])
        _run([ringcheck, "pack", str(elf)])
        return elf.read_bytes()


def _flags() -> list[str]:
    return (SOURCES / "compile_flags.txt").read_text(encoding="utf-8").split()


def _run(command: list[str]) -> None:
    step = subprocess.run(
        command, cwd=SOURCES, capture_output=True, text=True, timeout=300, check=False
    )
    assert step.returncode == 0, step.stdout + step.stderr
