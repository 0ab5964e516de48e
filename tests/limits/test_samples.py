"""Each stored format in the manual's table has samples, which open."""

import json
import re

import pytest

from ringcheck.convert import profile
from ringcheck.debug.bundle import manifest
from ringcheck.fuzz import history
from ringcheck.machine import platform
from ringcheck.mutation import results
from ringcheck.scenario import storage
from ringcheck.targets.npu.pipeline.description import PIPELINE_VERSION
from ringcheck_protocol.image import IMAGE_FORMAT_VERSION
from ringcheck_protocol.model_file import MODEL_FORMAT_VERSION
from support.command_line import ringcheck
from support.manual import ROOT, table_rows

FIXTURES = ROOT / "fixtures"
STATED = {
    re.match(r"\[(.*?)\]", name)[1]: (int(version), re.findall(r"`(.*?)`", samples))
    for name, version, _, samples in table_rows(
        "formats.md", "Format", "Version", "Written by", "Samples"
    )
}


def inspected_as(kind):
    def check(path):
        ran = ringcheck("inspect", path, "--json")
        assert (ran.status, ran.json.get("kind")) == (0, kind), ran

    return check


def headed(name):
    """Ringcheck only writes these. test_recording_formats.py compares new ones with the samples."""

    def check(path):
        text = path.read_text()
        if path.suffix == ".json":
            text = "# {format} {version}\n".format_map(json.loads(text))
        assert text.startswith(f"# {name} {version_of(path.name)}\n")

    return check


def version_of(sample):
    return int(re.search(r"-v(\d+)\.", sample)[1])


# How a sample is opened, and the version that is written, where the source has a name for it.
FORMATS = {
    "Packed image": (inspected_as("image"), IMAGE_FORMAT_VERSION),
    "Platform": (inspected_as("platform"), platform.FORMAT_VERSION),
    "Scenario": (inspected_as("scenario"), storage.FORMAT_VERSION),
    "Campaign history": (history.load_history, history.FORMAT_VERSION),
    "Mutation results": (results.load_results, results.FORMAT_VERSION),
    "Target profile": (profile.load_profile, profile.VERSION),
    "Converted model": (inspected_as("model"), MODEL_FORMAT_VERSION),
    "Pipeline": (inspected_as("pipeline"), PIPELINE_VERSION),
    "Fault bundle": (inspected_as("bundle"), manifest.FORMAT_VERSION),
    "Instruction trace": (headed("ringcheck-instruction-trace"), None),
    "CPU profile": (headed("ringcheck-cpu-profile"), None),
}
OPENED_BY_ANOTHER_SAMPLE = {"scenario-v1.bin"}


def test_the_table_has_every_format_and_every_sample():
    assert set(STATED) == set(FORMATS)
    listed = {sample for _, samples in STATED.values() for sample in samples}
    assert listed == {path.name for path in FIXTURES.glob("*-v[0-9]*")}


@pytest.mark.parametrize("name", STATED)
def test_every_version_has_a_sample_that_opens(name):
    (version, samples), (open_sample, written_version) = STATED[name], FORMATS[name]
    assert written_version in (None, version)
    assert set(map(version_of, samples)) == set(range(1, version + 1))
    for sample in set(samples) - OPENED_BY_ANOTHER_SAMPLE:
        open_sample(FIXTURES / sample)
