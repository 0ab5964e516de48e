"""Runs a cocotb bench on Icarus Verilog, from pytest. Tests use the `run_bench` fixture."""

import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from unittest import mock
from xml.etree import ElementTree

from ringcheck.cosim.simulator import MODELS_FOLDER, find_simulator, twin_sources

try:
    from cocotb_tools.runner import get_runner
except ImportError as error:
    raise ImportError("the benches need cocotb: run `pip install -e '.[rtl]'`") from error


@dataclass(frozen=True)
class PlantedBug:
    """A text substitution in one file, named as in `mailbox/mailbox.v`."""

    file: str
    right: str
    wrong: str

    def plant(self, folder):
        """Copy all the Verilog to the folder, with the bug in it."""
        for source in (*MODELS_FOLDER.glob("*/*.v"), *MODELS_FOLDER.glob("*/*.vh")):
            (folder / source.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(source, folder / source.parent.name)
        text = (folder / self.file).read_text()
        assert text.count(self.right) == 1, f"{self.file} must have `{self.right}` exactly once"
        (folder / self.file).write_text(text.replace(self.right, self.wrong))
        return folder


@dataclass(frozen=True)
class BenchResult:
    failures: dict[str, str]
    """For each cocotb test that failed: `ExceptionType: message`."""
    log: str

    def assert_passed(self):
        assert not self.failures, f"{self.failures}\n{self.log[-6000:]}"

    def assert_caught(self):
        """A check must have failed. A missed coverage point or a crashed bench catches nothing."""
        causes = {failure.partition(":")[0] for failure in self.failures.values()}
        assert causes & {"AssertionError", "SimTimeoutError"}, f"not caught: {self.failures}"


def run_bench(folder, module, top, *, seed=1, scale=1, parameters=None, bug=None, only=None):
    """Run the cocotb tests of a module, such as `rtl.mailbox_bench`, on a top-level module.

    `top` names a shipped `.v` file. `scale` multiplies the bench's `rounds`. `only` is a regular
    expression that picks tests. Verilog that does not compile and a simulator that dies are errors.
    """
    (top_file,) = MODELS_FOLDER.glob(f"*/{top}.v")
    models_folder = bug.plant(folder / "sources") if bug else MODELS_FOLDER
    sources = twin_sources(top_file.parent.name, models_folder)
    log, results = folder / "simulation.log", folder / "results.xml"
    environment = {
        # cocotb's runner looks for the simulator only on PATH.
        "PATH": os.pathsep.join((str(find_simulator().vvp.parent), *os.get_exec_path())),
        "RINGCHECK_BENCH_SCALE": str(scale),
        # By default cocotb loads every pytest plugin, and rewrites the assertions of every module.
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "COCOTB_REWRITE_ASSERTION_FILES": "*_bench.py",
        "OPENBLAS_NUM_THREADS": "1",
        # cocotbext-axi makes many calls that cocotb 2 deprecates, and they would fill the log.
        "PYTHONWARNINGS": "ignore::DeprecationWarning",
    }
    with mock.patch.dict(os.environ, environment):
        runner = get_runner("icarus")
        runner.build(
            sources=sources.files,
            includes=[sources.include_folder],
            hdl_toplevel=top,
            parameters=parameters or {},
            build_dir=folder,
            timescale=("1ns", "1ns"),
        )
        with suppress(SystemExit):  # Its way of saying that a test failed.
            runner.test(
                module, top, seed=seed, test_filter=only, results_xml=str(results), log_file=log
            )
    text = log.read_text(errors="replace")
    cases = list(ElementTree.parse(results).iter("testcase")) if results.exists() else []
    if not cases:
        raise RuntimeError(f"{module} finished no test:\n{text[-6000:]}")
    failures = {
        case.get("name"): f"{failure.get('type')}: {failure.get('message')}"
        for case in cases
        for failure in (*case.iter("failure"), *case.iter("error"))
    }
    return BenchResult(failures, text)
