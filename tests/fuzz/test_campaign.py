import functools
import json
import signal
from pathlib import Path
from random import Random

import pytest

from ringcheck.cli.main import execute
from ringcheck.fuzz.campaign import Campaign
from ringcheck.fuzz.corpus import Corpus
from ringcheck.fuzz.runner import Runner
from ringcheck.machine.image import load_image
from ringcheck.machine.platform import load_platform
from ringcheck.scenario import Scenario, Verdict, save_scenario
from ringcheck.target.generator import USUAL_COMMANDS
from ringcheck.targets.npu.fuzzing.decoding import key_of, valid_decoding
from ringcheck.targets.npu.fuzzing.fixture import Fixture
from ringcheck.targets.npu.fuzzing.valid import valid_command
from ringcheck.targets.npu.steps.objects import WriteCommands
from ringcheck.targets.npu.steps.queues import Submit
from ringcheck_firmware.reference import IMAGE_PATH
from ringcheck_protocol.commands import COMMANDS, Call, Decode, Decrypt, Loop, Opcode
from ringcheck_protocol.constants import Status
from ringcheck_protocol.image import ImageHeader, image_crc
from support.campaigns import FINDING, NO_SPAN_CHECK, broken_image, seed_with_failing_case, stored
from support.npu import load_ring_scenario, npu_bench, npu_setup

NPU = load_platform("npu")
EDITS = {
    "span": NO_SPAN_CHECK,
    "overlap": ("paged/command/compute.c", "meet(&all[0], &all[index])", "0"),
    "mailbox": ("paged/mailbox/queue.c", "plan->priority >= RC_PRIORITY_LEVELS", "0"),
    "set-up": ("paged/mailbox/buffer.c", "map->length_bytes == 0", "map->length_bytes != 0"),
}


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    """The path of the reference firmware with one of the edits."""
    return functools.cache(lambda name: broken_image(tmp_path_factory.mktemp(name), EDITS[name]))


def target(path=IMAGE_PATH):
    return npu_setup(load_image(path), NPU)


def replay(image_path, scenario_path):
    return npu_bench(load_image(image_path), NPU).play(load_ring_scenario(scenario_path))


def prepared():
    runner = Runner(target(), 0)
    runner.advance([])
    generator = runner.bench.target.case_generator()
    assert runner.advance(generator.setup) is None
    return runner, generator


def fuzz_json(capsys, *arguments):
    status = execute(["fuzz", "--json", *map(str, arguments)])
    return status, json.loads(capsys.readouterr().out)


def test_the_reference_gives_no_finding_and_a_campaign_repeats(tmp_path, capsys):
    (status, first), (_, again), (_, other) = (
        fuzz_json(capsys, "--cases", 40, "--seed", seed, "--out", tmp_path / out)
        for seed, out in ((1, "first"), (1, "again"), (2, "other"))
    )
    assert (status, first["status"], first["cases"], first["findings"]) == (0, "passed", 40, [])
    assert first["commands"] >= 40 * USUAL_COMMANDS
    assert 0 < first["corpus"] <= 40
    assert first | {"seconds": 0} == again | {"seconds": 0}
    assert (first["commands"], first["edges"]) != (other["commands"], other["edges"])
    assert stored(tmp_path / "first", "corpus") == stored(tmp_path / "again", "corpus")
    assert not (tmp_path / "first" / "findings").exists()


@pytest.mark.parametrize(
    "name", ["span", *(pytest.param(n, marks=pytest.mark.campaign) for n in ("overlap", "mailbox"))]
)
def test_a_removed_check_is_found_and_minimised(broken, tmp_path, name):
    campaign = Campaign(target(broken(name)), tmp_path, seed=1, max_cases=1500, max_findings=1)
    (finding,) = campaign.run().findings
    assert replay(broken(name), finding.path).failure == finding.failure
    assert replay(IMAGE_PATH, finding.path).failure is None
    assert len(finding.scenario.steps) <= 10
    assert finding.scenario.origin.image_sha256 == load_image(broken(name)).sha256


@pytest.mark.campaign
def test_a_campaign_goes_on_after_a_finding_and_groups_its_repeats(broken, tmp_path, capsys):
    status, report = fuzz_json(
        capsys, broken("span"), "--cases", 300, "--seed", 1, "--out", tmp_path
    )
    findings = report["findings"]
    assert (status, report["status"], report["cases"]) == (1, "failed", 300)
    assert sum(finding["hits"] for finding in findings) > 2 * len(findings)
    assert {Path(each["scenario"]).name for each in findings} == set(stored(tmp_path, "findings"))


def test_max_findings_ends_a_campaign_at_the_case_that_found_the_last(broken, tmp_path, capsys):
    arguments = (broken("span"), "--cases=300", "--seed=1", "--max-findings=1", f"--out={tmp_path}")
    status, report = fuzz_json(capsys, *arguments)
    (finding,) = report["findings"]
    assert (status, report["status"], report["cases"]) == (1, "failed", finding["case"])
    assert len(stored(tmp_path, "findings")) == 1
    _, resumed = fuzz_json(capsys, *arguments)
    assert (len(resumed["findings"]), resumed["cases"]) == (1, 0)


def test_the_stored_finding_fails_only_with_its_bug(broken):
    assert replay(broken("span"), FINDING).verdict is Verdict.FAILED
    assert replay(IMAGE_PATH, FINDING).verdict is Verdict.PASSED


def test_a_failure_in_the_set_up_is_one_finding(broken, tmp_path):
    summary = Campaign(target(broken("set-up")), tmp_path, seed=1, max_cases=50).run()
    (finding,) = summary.findings
    assert (summary.cases, len(finding.scenario.steps)) == (0, 2)
    assert replay(broken("set-up"), finding.path).verdict is Verdict.FAILED


def test_a_failure_at_boot_is_one_finding(tmp_path):
    image = bytearray(load_image(IMAGE_PATH).flatten(0))
    image[:4] = (0x6F).to_bytes(4, "little")  # A jump to itself.
    header = ImageHeader.unpack(image)
    image[: header.size_bytes] = header.replace(crc=image_crc(header, image)).pack()
    (tmp_path / "stuck.bin").write_bytes(image)
    summary = Campaign(target(tmp_path / "stuck.bin"), tmp_path, seed=1, max_cases=50).run()
    (finding,) = summary.findings
    assert summary.cases == 0
    assert replay(tmp_path / "stuck.bin", finding.path).verdict is Verdict.FAILED


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_during_minimising_keeps_the_finding(broken, tmp_path, capsys, monkeypatch, presses):
    playable = Runner.playable

    def interrupting(self, steps):
        for _ in range(presses if stored(tmp_path, "findings") else 0):
            signal.raise_signal(signal.SIGINT)
        return playable(self, steps)

    monkeypatch.setattr(Runner, "playable", interrupting)
    seed_with_failing_case(tmp_path)
    status = execute(["fuzz", str(broken("span")), "--cases=500", "--seed=1", f"--out={tmp_path}"])
    assert status == 1
    assert f"1 finding, saved in {tmp_path} (interrupted)." in capsys.readouterr().out
    (path,) = tmp_path.glob("findings/*.toml")
    assert replay(broken("span"), path).verdict is Verdict.FAILED


def test_the_time_limit_ends_a_campaign(tmp_path, capsys):
    status, report = fuzz_json(
        capsys, "--time", 0.2, "--cases", 3000, "--seed", 1, "--out", tmp_path
    )
    assert status == 0
    assert report["cases"] < 3000


@pytest.mark.parametrize(
    "option",
    [
        *("--time=0", "--time=nan", "--cases=0", "--jobs=0", f"--out={FINDING}/x"),
        "--max-findings=0",
        *("--baseline=missing", f"--baseline={IMAGE_PATH}", "--junit=missing/j", "--sarif=."),
    ],
)
def test_a_bad_option_is_refused_at_once(capsys, tmp_path, monkeypatch, option):
    monkeypatch.chdir(tmp_path)
    assert fuzz_json(capsys, option)[0] == 2


def test_valid_commands_of_every_opcode_are_accepted():
    runner, _ = prepared()
    owner, random = Fixture(runner.bench.session).owners[0], Random(0)
    steps = [
        Submit("a_main", valid_command(shape, owner, random), expect=Status.OK)
        for shape in COMMANDS.values()
        if shape not in (Call, Loop, Decode, Decrypt)
        for _ in range(15)
    ]
    steps.append(key := key_of(owner))
    for each in (None, key) * 15:
        write, work = valid_decoding(owner, each, random)
        steps += [write, Submit("a_main", work.command, expect=Status.OK)]
    assert runner.run(steps).verdict is Verdict.PASSED


def test_cases_use_every_opcode_and_survive_a_file(tmp_path):
    runner, generator = prepared()
    corpus, in_ring, in_calls = Corpus(generator, runner.bench, Random(0)), set(), set()
    for number in range(400):
        steps = corpus.next_case(runner.playable)
        in_ring |= {step.command.opcode for step in steps if isinstance(step, Submit)}
        writes = [step for step in steps if isinstance(step, WriteCommands)]
        in_calls |= {record.opcode for step in writes for record in step.records}
        if number < 150:
            scenario = Scenario("ring", (*generator.setup, *steps, *generator.ending))
            save_scenario(scenario, tmp_path / "case.toml")
            assert load_ring_scenario(tmp_path / "case.toml") == scenario
    assert in_ring >= set(Opcode) - {Opcode.LOOP}
    assert in_calls >= set(Opcode) - {Opcode.CANCEL, Opcode.READ_COUNTER}
