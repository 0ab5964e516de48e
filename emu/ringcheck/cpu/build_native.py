"""Compiles the native libraries in place. As a script, it builds those that are named, or all.

The wheel's build hook loads this file by path, so it imports nothing from Ringcheck.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

_PACKAGE_FOLDER = Path(__file__).resolve().parents[1]
LIBRARIES = (
    _PACKAGE_FOLDER / "cpu/libringcheck_core.so",
    _PACKAGE_FOLDER / "targets/npu/delegate/libringcheck_delegate.so",
)

_FLAGS = (
    *("-std=c11", "-O2", "-mcpu=baseline", "-shared", "-fPIC", "-fvisibility=hidden", "-s"),
    *("-fomit-frame-pointer", "-ffp-contract=off", "-fno-math-errno"),
    "-rtlib=none",  # Or zig links its own memcmp and fma, which are far slower than the system's.
    *("-Wall", "-Wextra", "-Werror"),
)


def build(library: Path) -> Path:
    """Build it from the `native` folder beside it, replacing any old one in a single step."""
    source_folder = library.with_name("native")
    sources = sorted(source_folder.glob("*.c"))
    with tempfile.TemporaryDirectory(dir=library.parent, prefix=".build-") as scratch:
        built = Path(scratch) / library.name
        # As one unit, so that the stepper is inlined across files.
        unit = Path(scratch) / "unit.c"
        unit.write_text("".join(f'#include "{source.name}"\n' for source in sources))
        command = [sys.executable, "-m", "ziglang", "cc", *_FLAGS, "-o", str(built)]
        subprocess.run([*command, "-I", str(source_folder), str(unit), "-lm"], check=True)
        os.replace(built, library)
    return library


if __name__ == "__main__":
    for each in sys.argv[1:] or LIBRARIES:
        print(build(Path(each)))
