"""Compiles the native library. Run it as a script to build in place.

The wheel's build hook loads this file by path, so it imports nothing from Ringcheck.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

LIBRARY_NAME = "libringcheck_core.so"

_PACKAGE_FOLDER = Path(__file__).resolve().parent
_SOURCE_FOLDER = _PACKAGE_FOLDER / "native"
_FLAGS = (
    *("-std=c11", "-O2", "-mcpu=baseline", "-shared", "-fPIC", "-fvisibility=hidden", "-s"),
    *("-fomit-frame-pointer", "-ffp-contract=off", "-fno-math-errno"),
    "-rtlib=none",  # Or zig links its own memcmp and fma, which are far slower than the system's.
    *("-Wall", "-Wextra", "-Werror"),
)


def build(output_folder: Path) -> Path:
    """Build the library in this folder, replacing any old one in a single step."""
    output_folder.mkdir(parents=True, exist_ok=True)
    library = output_folder / LIBRARY_NAME
    sources = sorted(_SOURCE_FOLDER.glob("*.c"))
    with tempfile.TemporaryDirectory(dir=output_folder, prefix=".build-") as scratch:
        built = Path(scratch) / LIBRARY_NAME
        # As one unit, so that the stepper is inlined across files.
        unit = Path(scratch) / "unit.c"
        unit.write_text("".join(f'#include "{source.name}"\n' for source in sources))
        command = [sys.executable, "-m", "ziglang", "cc", *_FLAGS, "-o", str(built)]
        subprocess.run([*command, "-I", str(_SOURCE_FOLDER), str(unit), "-lm"], check=True)
        os.replace(built, library)
    return library


if __name__ == "__main__":
    print(build(_PACKAGE_FOLDER))
