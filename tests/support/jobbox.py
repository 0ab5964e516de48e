"""Copies of examples/jobbox, and commands on them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from support.command_line import ringcheck
from support.firmware import edit

EXAMPLE = Path(__file__).parents[2] / "examples" / "jobbox"
CHIP = ("--platform", "chip.toml", "--device-module", "devices.py")
TARGET = ("--target", "jobbox.py:Jobbox")


def shell(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "PATH": path, "MAKEFLAGS": "", "PYTHON": sys.executable}
    subprocess.run(command, shell=True, cwd=folder, env=environment, check=True, timeout=300)


def copy_example(source, folder):
    ignored = shutil.ignore_patterns("__pycache__", "*-out", *["*.elf"] * (source == EXAMPLE))
    return shutil.copytree(source, folder / "job box", ignore=ignored)


def run(*options):
    return ringcheck("run", "jobbox.elf", *CHIP, *TARGET, "--scenario", "jobs.toml", *options)


def fuzz(*options):
    return ringcheck("fuzz", "jobbox.elf", *CHIP, *TARGET, "--seed", 1, "--json", *options)


def first_step(folder, step):
    edit(folder, "jobs.toml", "steps = [", f"steps = [\n{step}")


def add_members(folder, *lines):
    text = "".join(f"    {line}\n" for line in lines)
    edit(folder, "jobbox.py", "    def start(self):", f"{text}\n    def start(self):")


def begin_method(folder, method, line):
    (heading,) = re.findall(rf"def {method}\(.*\n", Path("jobbox.py").read_text())
    edit(folder, "jobbox.py", heading, f"{heading}        {line}\n")
