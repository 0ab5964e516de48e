import json
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import click
import pytest
import yaml

from ringcheck.cli.main import ringcheck
from support.campaigns import FINDING, broken_image, fuzz

WORKFLOW = Path(__file__).parents[2] / "examples" / "github-actions" / "fuzz.yml"


@pytest.mark.skipif(
    not shutil.which("actionlint") and not os.environ.get("CI"),
    reason="actionlint is not installed",
)
def test_actionlint_accepts_the_example_and_not_a_misspelt_copy():
    def lint(text):
        ran = subprocess.run(["actionlint", "-"], input=text, capture_output=True, text=True)
        return ran.returncode, ran.stdout

    assert lint(WORKFLOW.read_text()) == (0, "")
    assert lint(WORKFLOW.read_text().replace("restore-keys", "restore-key"))[0] == 1


def test_the_example_uses_only_real_commands_and_options():
    lines = re.findall(r"\sringcheck (.*)", WORKFLOW.read_text().replace("\\\n", ""))
    assert len(lines) == 4
    for line in lines:
        command, words = ringcheck, shlex.split(re.sub(r'"\$.*?"', "1", line))
        while isinstance(command, click.Group):
            command = command.get_command(None, words.pop(0))
        command.make_context("example", words)


def step_using(action):
    steps = yaml.safe_load(WORKFLOW.read_text())["jobs"]["fuzz"]["steps"]
    (step,) = (each for each in steps if each.get("uses", "").startswith(action))
    return step


def test_a_short_run_uploads_the_open_findings_of_the_run_before(tmp_path, monkeypatch):
    """The first run found a bug and kept no case, as when the firmware does not boot."""
    monkeypatch.chdir(tmp_path)
    before = Path("before")
    (before / "fuzz-out/findings").mkdir(parents=True)
    shutil.copy(FINDING, before / "fuzz-out/findings")
    save, restore = step_using("actions/cache/save"), step_using("actions/cache/restore")
    assert any(list(before.glob(each)) for each in re.findall(r"'(fuzz-out.*?)'", save["if"]))
    assert save["with"]["path"] == restore["with"]["path"]  # Or the cache is never found.
    for path in save["with"]["path"].split():
        if (before / path).exists():
            shutil.copytree(before / path, path)
    fuzz(broken_image("."), "--sarif", "fuzz.sarif", cases=1)
    (run,) = json.loads(Path("fuzz.sarif").read_text())["runs"]
    scenarios = [each["attachments"][0]["artifactLocation"]["uri"] for each in run["results"]]
    assert f"fuzz-out/findings/{FINDING.name}" in scenarios


def test_the_upload_is_permitted_and_runs_of_a_branch_take_turns():
    workflow = yaml.safe_load(WORKFLOW.read_text())
    needed = {"actions": "read", "contents": "read", "security-events": "write"}
    assert workflow["permissions"] == needed
    assert workflow["concurrency"] == {"group": "fuzz-${{ github.ref }}"}
