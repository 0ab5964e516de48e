"""The bugs in fixtures/planted_bugs, and builds of the reference firmware with one of them."""

import shutil
import tomllib
from dataclasses import dataclass
from pathlib import Path

from ringcheck_firmware.reference import SOURCE_FOLDER
from support.firmware import built_elf, edit

FOLDER = Path(__file__).parents[2] / "fixtures" / "planted_bugs"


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
BLIND = {path.stem: _load(path) for path in sorted(FOLDER.with_name("blind_bugs").glob("*.toml"))}


def planted_elf(name, cflags=""):
    return built_elf(*(PLANTED | BLIND)[name].edits, cflags=cflags)
