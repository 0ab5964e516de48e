import re
import shutil
import subprocess
import sys
from pathlib import Path

from ringcheck.checks.requirements import Level, Owner
from ringcheck.machine.platform import load_platform
from ringcheck.targets.npu.requirements import requirements
from ringcheck_protocol import constants
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.generate import inventory
from ringcheck_protocol.generate.__main__ import generated_files
from support.firmware import edit

ROOT = Path(__file__).parents[2]
SPECIFICATION = (ROOT / "docs/protocol.md").read_text(encoding="utf-8")


def test_the_check_passes_on_the_checkout_and_fails_on_drift(tmp_path):
    sources = (
        path
        for folder in ("emu", "protocol", "rtl_models")
        for path in (ROOT / folder).rglob("*.py")
    )
    inputs = (ROOT / "pyproject.toml", ROOT / "docs/rpmsg-requirements.md")
    for path in (*generated_files(ROOT), *sources, *inputs):
        copy = tmp_path / path.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    check = [sys.executable, "-m", "ringcheck_protocol.generate", "--check", tmp_path]
    assert subprocess.run(check).returncode == 0
    (tmp_path / "docs/protocol.md").write_text(SPECIFICATION.replace("| 4,096 |", "| 4,097 |"))
    edit(
        tmp_path,
        "emu/ringcheck/target/interface.py",
        "def is_ready(self) -> bool",
        "def is_ready(self) -> int",
    )
    result = subprocess.run(check, capture_output=True, text=True)
    assert result.returncode == 1
    assert "protocol.md is out of date" in result.stderr
    assert "reference.md is out of date" in result.stderr


def test_the_built_in_platform_matches_the_register_description():
    blocks = load_platform("npu").blocks
    for instance in inventory.instances():
        for index in range(2 if instance.stride else 1):
            block = blocks[instance.name.lower() + (str(index) if instance.stride else "")]
            assert block.base == instance.base + index * (instance.stride or 0)
            line = instance.interrupt_line
            assert block.placement.interrupt == (None if line is None else line + index)


def test_the_built_in_platform_has_the_specifications_memory_map():
    platform = load_platform("npu")
    bases = [platform.memories[name].base for name in ("itcm", "dtcm", "retention")]
    assert bases == [constants.ITCM_BASE, constants.DTCM_BASE, constants.RETENTION_BASE]
    assert platform.windows["code"].base == constants.WINDOW_BASE


def test_the_specification_shows_every_layout():
    for record in inventory.records():
        assert f"`{record.spec_name}`, " in SPECIFICATION or record.spec_name == "Job"
    for enumeration in inventory.enumerations():
        for member in enumeration:
            assert re.search(f"{member.name}[ |]+{member.value:#04x}", SPECIFICATION)


def test_every_requirement_that_is_cited_exists():
    assert set(re.findall(r"\b[A-Z]+-\d{3}\b", SPECIFICATION)) - {"SHA-256"} == set(requirements())
    found = requirements()["EPOCH-004"]
    assert (found.owner, found.level, found.feature) == (Owner.DEVICE, Level.MUST, Feature.TOKENS)
