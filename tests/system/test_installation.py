"""Real installations from the package index, on the oldest and the newest Pythons that we state."""

import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest

from support.extras import NEEDS, lay_out_needs
from support.manual import ROOT
from support.simulator import require_simulator

pytestmark = pytest.mark.campaign

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
OLDEST, *_, NEWEST = re.findall(r"Python :: (3\.\d+)", " ".join(PROJECT["classifiers"]))
NEWEST_WITH_EVERY_EXTRA = "3.14"
LACKING = {"3.15": {"models", "rtl"}}  # Their packages have no wheels for it.
PYTHONS = sorted({OLDEST, NEWEST_WITH_EVERY_EXTRA, NEWEST})


def run(command, folder, status=0):
    environment = {**os.environ, "MAKEFLAGS": ""}
    environment.pop("PYTHONPATH", None)
    options = {"cwd": folder, "env": environment, "capture_output": True, "text": True}
    ran = subprocess.run(command, shell=isinstance(command, str), timeout=1800, **options)
    assert ran.returncode == status, f"{command}\n{ran.stdout[-2000:]}{ran.stderr[-2000:]}"
    return ran.stdout + ran.stderr


def interpreter(version):
    if version == "{}.{}".format(*sys.version_info):
        return sys.executable
    prefix = ROOT / ".tools_cache" / f"python{version}"
    if not (prefix / "bin" / "python").exists():
        if not shutil.which("micromamba"):
            pytest.skip(f"micromamba is needed to get Python {version}")
        create = ["micromamba", "create", "--yes", "--prefix", prefix, "--override-channels"]
        run([*create, "--channel", "conda-forge", f"python={version}"], ROOT)
    return prefix / "bin" / "python"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run([sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT], folder)
    (wheel,) = folder.glob("*.whl")
    return wheel


@pytest.fixture(params=PYTHONS)
def version(request, tmp_path):
    """Of the empty environment in `venv`."""
    run([interpreter(request.param), "-m", "venv", "venv"], tmp_path)
    lay_out_needs(tmp_path)
    yield request.param
    shutil.rmtree(tmp_path / "venv")  # Most of a gigabyte.


def assert_met(need, folder):
    printed = run(f"venv/bin/ringcheck {need.command}", folder, 2 if need.refusal else 0)
    assert need.refusal in printed
    assert "pip install" not in printed


def test_the_wheel_runs_bare_and_each_hint_installs_what_is_missing(
    version, wheel, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", str(require_simulator().vvp.parent), prepend=os.pathsep)
    run(["venv/bin/pip", "install", wheel], tmp_path)
    for command in (
        "run --trace run.pftrace --report run.html --coverage run.info",
        "fuzz --cases 20 --seed 1 --jobs 2",
        "conform --only EPOCH-004 --rtl all",
    ):
        run(f"venv/bin/ringcheck {command}", tmp_path)
    refusals = [run(f"venv/bin/ringcheck {need.command}", tmp_path, 2) for need in NEEDS]
    for need, refusal in zip(NEEDS, refusals, strict=True):
        if need.extra not in LACKING.get(version, ()):
            run(re.search(r"hint: run `(.*)`", refusal)[1], tmp_path)
            assert_met(need, tmp_path)


def test_the_git_url_installs_with_its_extras(version, tmp_path):
    """It is the last commit that is installed."""
    extras = set(PROJECT["optional-dependencies"]) - {"dev", *LACKING.get(version, ())}
    url = ROOT.as_uri().replace("://", "://localhost", 1)  # An old pip wants a host.
    requirement = f"ringcheck[{','.join(extras)}] @ git+{url}"
    run(["venv/bin/pip", "install", requirement], tmp_path)
    assert "PASSED" in run("venv/bin/ringcheck run", tmp_path)
    for need in NEEDS:
        if need.extra in extras:
            assert_met(need, tmp_path)
    if "rtl" in extras:
        run(["venv/bin/python", "-c", "import cocotb_tools.runner, cocotbext.axi"], tmp_path)


def test_make_run_works_in_a_new_clone(tmp_path):
    run(["git", "clone", ROOT, tmp_path], tmp_path)
    python = interpreter(NEWEST_WITH_EVERY_EXTRA)
    assert "PASSED" in run(["make", "run", f"PYTHON={python}"], tmp_path)
    shutil.rmtree(tmp_path / ".venv")


def test_make_says_when_python_is_too_new(tmp_path):
    run(["git", "clone", ROOT, tmp_path], tmp_path)
    printed = run(["make", "run", f"PYTHON={interpreter(NEWEST)}"], tmp_path, 2)
    assert f"{OLDEST} to {NEWEST_WITH_EVERY_EXTRA}" in printed
