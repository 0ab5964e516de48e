"""The images and the platform of a campaign, copied beside its findings and found there again."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from ringcheck.files import StrPath, make_folder, peek, write_file
from ringcheck.machine.image import Image, LoadedFile, load_image
from ringcheck.machine.platform import Platform, built_in_platforms, load_platform
from ringcheck.machine.user_devices import BlockTypes
from ringcheck.scenario import Origin, Scenario
from ringcheck.target.bench import Setup
from ringcheck.target.interface import Target
from ringcheck.tomlfile import quote
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

IMAGES = "images"
PLATFORMS = "platforms"

_SUFFIXES = {"elf": ".elf", "hex": ".hex", "srec": ".srec", "raw": ".bin"}
_PLATFORM_COPY = re.compile(rf"{PLATFORMS}/([0-9a-f]{{16}})/.+")


@frozen
class PlatformCopy:
    name: str
    """A built-in name, or else a key of `files`."""
    files: Mapping[str, bytes]
    """The platform file and all that it reads, by paths that keep their relation."""


@frozen
class Inputs:
    image: Image
    platform: PlatformCopy

    @classmethod
    def of(cls, setup: Setup) -> Inputs:
        return cls(setup.image, copy_of(setup.platform))

    @property
    def origin(self) -> Origin:
        return Origin.of(self.image, self.platform.name)

    @property
    def files(self) -> dict[str, bytes]:
        images = {f"{IMAGES}/{p.sha256}{_SUFFIXES[p.container]}": p.data for p in self.image.parts}
        return {**images, **self.platform.files}

    def store(self, folder: Path) -> None:
        write_files(folder, self.files)


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Each path holds a hash, so a file that is there is either the same or someone's work."""
    for name, data in files.items():
        if not os.path.lexists(folder / name):
            make_folder((folder / name).parent)
            write_file(folder / name, data)


def copy_of(platform: Platform) -> PlatformCopy:
    read = platform.files
    if platform.source.lower() in built_in_platforms():
        return PlatformCopy(platform.source.lower(), {})
    package = Path(__file__).parents[1]
    main, *others = read
    paths = [main, *(path for path in others if not path.is_relative_to(package))]
    digest = hashlib.sha256(b"".join(hashlib.sha256(read[path]).digest() for path in paths))
    root = os.path.commonpath([path.parent for path in paths])
    files = {
        f"{PLATFORMS}/{digest.hexdigest()[:16]}/{path.relative_to(root).as_posix()}": read[path]
        for path in paths
    }
    return PlatformCopy(next(iter(files)), files)


def is_same_platform(recorded: str, platform: Platform) -> bool:
    """Two files are the same platform if they and all that they read hold the same bytes."""
    copy = copy_of(platform)
    first, second = (_PLATFORM_COPY.fullmatch(name) for name in (recorded, copy.name))
    return first[1] == second[1] if first and second else recorded.lower() == copy.name


def is_self_contained(scenario: Scenario, inputs: Inputs) -> bool:
    """Whether the scenario alone leads to these inputs."""
    folder = _folder_of(scenario)
    is_whole = all(
        peek(folder / name, len(data) + 1) == data for name, data in inputs.files.items()
    )
    return is_whole and scenario.origin == inputs.origin


def recorded_image(scenario: Scenario, target: type[Target]) -> Image:
    """The copy beside the scenario, or the target's own, whichever has the recorded hash."""
    assert scenario.origin is not None
    hint = "hint: name the firmware to play it on, with --image IMAGE"
    recorded = LoadedFile(scenario.origin.image_sha256)
    return _find_image(scenario, recorded, hint, target.default_image or "")


def recorded_loads(scenario: Scenario) -> tuple[Image, ...]:
    """The copies beside the scenario of the images that were given with `--load`."""
    hint = "hint: name each further image to play it on, with --load FILE[@ADDRESS]"
    loads = scenario.origin.loads if scenario.origin else ()
    return tuple(_find_image(scenario, each, hint) for each in loads)


def _find_image(scenario: Scenario, recorded: LoadedFile, hint: str, *others: StrPath) -> Image:
    sha256, folder = recorded.sha256, _folder_of(scenario) / IMAGES
    is_hash = re.fullmatch("[0-9a-f]{64}", sha256)
    copies = [folder / f"{sha256}{suffix}" for suffix in _SUFFIXES.values() if is_hash]
    for path in filter(os.path.isfile, (*others, *copies)):
        if (image := load_image(path, recorded.address)).sha256 == sha256:
            return image
    raise InputError(
        f"{scenario.source}: was recorded on image {quote(sha256[:12])}, which is not in {folder}",
        hint,
    )


def recorded_platform(scenario: Scenario, device_modules: Iterable[str] = ()) -> Platform:
    assert scenario.origin is not None
    name = scenario.origin.platform
    if name.lower() in built_in_platforms():
        return load_platform(name, BlockTypes(device_modules))
    path, cause = _folder_of(scenario) / name, "is neither built in nor beside it"
    if _PLATFORM_COPY.fullmatch(name) and ".." not in name.split("/") and os.path.isfile(path):
        if is_same_platform(name, platform := load_platform(path, BlockTypes(device_modules))):
            return platform
        cause = "has changed since"
    raise InputError(
        f"{scenario.source}: was recorded on platform {quote(name)}, which {cause}",
        "hint: name the chip to play it on, with --platform NAME|FILE",
    )


def _folder_of(scenario: Scenario) -> Path:
    path = Path(scenario.source)
    return (path.resolve() if path.is_symlink() else path).parent
