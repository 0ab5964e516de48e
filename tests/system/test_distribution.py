import re
import subprocess
import sys
import textwrap
import zipfile
from importlib.metadata import version
from pathlib import Path

from support.command_line import ringcheck

ROOT = Path(__file__).parents[2]

RUN_WITHOUT_EXTRAS = """
    import sys
    sys.path.insert(0, sys.argv.pop())
    for extra in ("ziglang", "ai_edge_litert", "flatbuffers", "systemrdl", "tflite_micro"):
        sys.modules[extra] = None
    sys.modules["cocotb"] = sys.modules["cocotb_tools"] = sys.modules["cocotbext"] = None
    from ringcheck.cli.main import execute
    assert execute(["run"]) == 0
    assert execute(["init", "copy"]) == 0
    assert execute(["init", "one", "--example", "same-core"]) == 0
    assert execute(["build", "copy", "-o", "fw.elf"]) == 2
    import ctypes, ringcheck
    assert ringcheck.delegate_path().startswith(sys.path[0])
    assert ctypes.CDLL(ringcheck.delegate_path()).tflite_plugin_create_delegate
    ours = [module for name, module in sys.modules.items() if name.startswith("ringcheck")]
    assert all(module.__file__.startswith(sys.path[0]) for module in ours)
"""


def test_a_wheel_built_from_the_source_archive_runs_with_no_extras(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True, timeout=600)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    for folder in (ROOT / "rtl_models", ROOT / "emu"):
        verilog = list(folder.glob("ringcheck*/**/*.v*"))
        assert verilog
        for source in (*verilog, *folder.glob("**/*.css"), *folder.glob("**/*.js")):
            assert (tmp_path / "site" / source.relative_to(folder)).exists()
    for source in (ROOT / "firmware").glob("ringcheck_firmware/*/npu_*"):
        assert (tmp_path / "site" / source.relative_to(ROOT / "firmware")).exists()
    ran = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(RUN_WITHOUT_EXTRAS), tmp_path / "site"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert ran.returncode == 0, ran.stderr
    assert without_image(ran.stdout).startswith(without_image(ringcheck("run").out))
    assert f"pip install ziglang=={version('ziglang')}" in ran.stderr


def test_the_readme_shows_what_the_sample_really_prints():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert without_image(ringcheck("run").out) in without_image(readme)


def without_image(text):
    """Its path is that of the installation."""
    return re.sub(r"  image     \S*reference.elf", "", text)
