"""Builds the native libraries and the reference image into the wheel, or in place if editable."""

import runpy
import sys
import sysconfig
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

EXAMPLES = ("jobbox", "nvme", "rpmsg", "same-core")


class CompileHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root).resolve()
        sys.path[:0] = [str(root / "protocol"), str(root / "firmware")]
        from ringcheck_firmware.reference import IMAGE_PATH, build_reference

        native = runpy.run_path(str(root / "emu/ringcheck/cpu/build_native.py"))
        built = [*map(native["build"], native["LIBRARIES"]), IMAGE_PATH]
        build_reference()
        build_data["artifacts"] += [f"/{path.relative_to(root)}" for path in built]
        if version != "editable":
            for file in (
                each for name in EXAMPLES for each in (root / "examples" / name).iterdir()
            ):
                if file.is_file() and file.suffix != ".elf":
                    build_data["force_include"][str(file)] = f"ringcheck/{file.relative_to(root)}"
        # ctypes loads the libraries, so they depend on the platform but not on Python's version.
        platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data.update(pure_python=False, tag=f"py3-none-{platform}")
