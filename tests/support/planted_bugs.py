"""The bugs in fixtures/planted_bugs, and builds of the reference firmware with one of them."""

import hashlib
import importlib.metadata
import re
import shutil
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from ringcheck.files import write_file
from ringcheck_firmware import build, pack
from ringcheck_firmware.reference import SOURCE_FOLDER
from support.firmware import edit

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "fixtures" / "planted_bugs"
CACHE_FOLDER = ROOT / ".planted_cache"
"""Objects and images, each named by a hash of all that it is made from. It is safe to delete."""

# With no scratch folder in its debug information, an object serves every copy of the source.
_FLAGS = "-Wno-unused -fdebug-compilation-dir=."


@dataclass(frozen=True)
class PlantedBug:
    name: str
    area: str
    kind: str
    edits: tuple[tuple[str, str, str], ...]
    """Each is (file, old text, new text)."""

    @property
    def witness_path(self):
        """A scenario that passes on the reference firmware, and fails with this bug."""
        return FOLDER / "witnesses" / f"{self.name}.toml"

    def plant(self, parent):
        """Returns an edited copy of the reference firmware, made in this folder."""
        folder = shutil.copytree(SOURCE_FOLDER, Path(parent, "firmware"))
        for change in self.edits:
            edit(folder, *change)
        return folder


def _load(path):
    table = tomllib.loads(path.read_text())
    edits = tuple((each["file"], each["old"], each["new"]) for each in table["edits"])
    return PlantedBug(path.stem, table["area"], table["kind"], edits)


PLANTED = {path.stem: _load(path) for path in sorted(FOLDER.glob("*.toml"))}


def planted_elf(name, cflags=""):
    """The packed ELF. Only sources that no earlier build has seen are compiled."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = PLANTED[name].plant(scratch)

        def make():
            with mock.patch.object(build, "Compiler", _CachingCompiler):
                return build.build(folder, cflags=f"{_FLAGS} {cflags}")

        files = sorted(filter(Path.is_file, folder.rglob("*")))
        names = [path.relative_to(folder).as_posix() for path in files]
        tools = [Path(build.__file__), Path(pack.__file__)]
        return _cached(".elf", [_FLAGS, cflags, *names], [*files, *tools], make)


class _CachingCompiler(build.Compiler):
    def run(self, arguments, folder, subject):
        run = super().run
        if "-c" not in arguments:
            run(arguments, folder, subject)
            return
        output = Path(arguments[-1])

        def make():
            run(arguments, folder, subject)
            return output.read_bytes()

        files = [subject, *sorted(_headers_of(subject, folder))]
        output.write_bytes(_cached(".o", [*self.command, *arguments[:-1]], files, make))


def _headers_of(source, folder):
    found, unread = set(), [source]
    while unread:
        names = re.findall(r'#\s*include "(.+)"', unread.pop().read_text())
        new = {folder / "include" / name for name in names} - found
        found |= new
        unread += new
    return found


def _cached(suffix, words, files, make):
    digest = hashlib.sha256(repr([importlib.metadata.version("ziglang"), *words]).encode())
    for file in files:
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    path = CACHE_FOLDER / (digest.hexdigest() + suffix)
    if not path.is_file():
        CACHE_FOLDER.mkdir(exist_ok=True)
        write_file(path, make())
    return path.read_bytes()
