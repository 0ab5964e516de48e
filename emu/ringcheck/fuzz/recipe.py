"""All that another machine needs to make a campaign's target, with no file in common."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ringcheck.files import read_file
from ringcheck.fuzz.inputs import Inputs, PlatformCopy, write_files
from ringcheck.machine.image import parse_image
from ringcheck.target.bench import Setup
from ringcheck.target.settings import Settings
from ringcheck_protocol.frozen import frozen

MAX_MODULE_BYTES = 4 << 20
FOLDER_PREFIX = "ringcheck-recipe-"


@frozen
class Recipe:
    images: tuple[tuple[bytes, str, int | None], ...]
    """The data, name and load address of the image, and then of each of its `loads`."""
    platform: PlatformCopy
    device_modules: tuple[str, ...]
    target_reference: str | None
    python_files: Mapping[str, bytes]
    """A module that is named by one of these keys is sent. Any other must be installed."""
    sanitize: bool | None = None

    @classmethod
    def of(cls, settings: Settings, setup: Setup) -> Recipe:
        """The modules must have been imported."""
        inputs, reference = Inputs.of(setup), settings.target
        if isinstance(reference, type):
            reference = f"{reference.__module__}:{reference.__name__}"
        files: dict[str, bytes] = {}
        folders: dict[Path, str] = {}

        def packed(module_name: str) -> str:
            path = _own_file(module_name)
            if path is None:
                return module_name
            folder = folders.setdefault(path.parent, f"python/{len(folders)}")
            for each in (path, *_imported_from(path.parent)):
                files[f"{folder}/{each.name}"] = read_file(each, MAX_MODULE_BYTES)
            return f"{folder}/{path.name}"

        if reference is not None and ":" in reference:
            module_name, _, name = reference.rpartition(":")
            reference = f"{packed(module_name)}:{name}"
        devices = tuple(map(packed, settings.device_modules))
        images = tuple((part.data, part.name, part.load_address) for part in inputs.image.parts)
        return cls(images, inputs.platform, devices, reference, files, setup.sanitize)

    def make(self, folder: Path) -> Setup:
        """The folder is empty, has a name with `FOLDER_PREFIX`, and lasts as long as the target."""

        def unpacked(name: str) -> str:
            is_sent = name in self.python_files or name in self.platform.files
            return str(folder / name) if is_sent else name

        write_files(folder, {**self.platform.files, **self.python_files})
        _forget_earlier_recipes()
        reference = self.target_reference
        if reference is not None and ":" in reference:
            module_name, _, name = reference.rpartition(":")
            reference = f"{unpacked(module_name)}:{name}"
        platform, devices = unpacked(self.platform.name), list(map(unpacked, self.device_modules))
        settings = Settings(
            platform=platform, target=reference, device_modules=devices, sanitize=self.sanitize
        )
        image, *loads = (parse_image(*each) for each in self.images)
        return settings.load(image=replace(image, loads=tuple(loads)))


def _own_file(module_name: str) -> Path | None:
    """The module's file, if it was named by its path or found in the current folder."""
    if module_name.endswith(".py"):
        return Path(module_name).resolve()
    path = Path(f"{module_name}.py").resolve()
    return path if path in _imported_from(path.parent) else None


def _imported_from(folder: Path) -> list[Path]:
    files = map(Path, _module_files().values())
    return [file for file in files if file.suffix == ".py" and file.parent == folder]


def _module_files() -> dict[str, str]:
    # Through `vars`, since a lazy module would load itself to give an attribute.
    modules = {name: getattr(module, "__dict__", {}) for name, module in sys.modules.copy().items()}
    return {name: keys["__file__"] for name, keys in modules.items() if keys.get("__file__")}


def _forget_earlier_recipes() -> None:
    """A worker outlives a campaign, and the next may bring new code under the same names."""
    marker = os.sep + FOLDER_PREFIX
    sys.path[:] = [entry for entry in sys.path if marker not in entry]
    for name, file in _module_files().items():
        if marker in file:
            del sys.modules[name]
