import json
import shutil
import signal
from pathlib import Path
from random import Random

import pytest

from ringcheck.cli.main import execute
from ringcheck.fuzz.campaign import Campaign
from ringcheck.fuzz.corpus import MIN_COMMANDS, Corpus
from ringcheck.fuzz.ring import RingFuzzTarget
from ringcheck.fuzz.ring.valid import valid_command
from ringcheck.fuzz.ring.world import World
from ringcheck.fuzz.runner import Runner
from ringcheck.machine.image import load_image
from ringcheck.machine.platform import load_platform
from ringcheck.scenario import Scenario, Verdict, save_scenario
from ringcheck.verify.bench import Bench
from ringcheck.verify.ring_target import load_ring_scenario, run_scenario
from ringcheck.verify.ring_target.object_steps import WriteCommands
from ringcheck.verify.ring_target.queue_steps import Submit
from ringcheck_firmware.build import build
from ringcheck_firmware.reference import IMAGE_PATH, SOURCE_FOLDER
from ringcheck_protocol.commands import COMMANDS, Call, Loop, Opcode
from ringcheck_protocol.constants import Status
from ringcheck_protocol.image import ImageHeader, image_crc

FINDING = Path(__file__).parents[2] / "fixtures" / "finding-v1.toml"
NPU = load_platform("npu")
EDITS = {
    "span": ("paged/command/transfer.c", " || end > side->memory.length_bytes", ""),
    "overlap": ("paged/command/compute.c", "meet(&tensors->output, all[index])", "!meet"),
    "mailbox": ("paged/mailbox/queue.c", "plan->priority >= RC_PRIORITY_LEVELS", "0"),
    "set-up": ("paged/mailbox/buffer.c", "map->length_bytes == 0", "map->length_bytes != 0"),
}


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    """The path of the reference firmware with one of the edits."""
    root = tmp_path_factory.mktemp("firmware")
    folder = shutil.copytree(SOURCE_FOLDER, root / "source")

    def image_path(name):
        path, (file, old, new) = root / f"{name}.elf", EDITS[name]
        if not path.exists():
            text = (folder / file).read_text()
            assert old in text
            (folder / file).write_text(text.replace(old, new))
            path.write_bytes(build(folder, cflags="-w"))
            (folder / file).write_text(text)
        return path

    return image_path


def target(path=IMAGE_PATH):
    return RingFuzzTarget(load_image(path), NPU)


def replay(image_path, scenario_path):
    return run_scenario(Bench(load_image(image_path), NPU), load_ring_scenario(scenario_path))


def prepared():
    runner = Runner(target(), 0)
    runner.advance([])
    generator = target().generator(runner.rig)
    assert runner.advance(generator.setup) is None
    return runner, generator


def fuzz_json(capsys, *arguments):
    status = execute(["fuzz", "--json", *map(str, arguments)])
    return status, json.loads(capsys.readouterr().out)


def test_the_reference_gives_no_finding_and_a_campaign_repeats(tmp_path, capsys):
    (status, first), (_, again), (_, other) = (
        fuzz_json(capsys, "--cases", 60, "--seed", seed, "--out", tmp_path / "out")
        for seed in (1, 1, 2)
    )
    assert (status, first["status"], first["cases"], first["findings"]) == (0, "passed", 60, [])
    assert first["commands"] >= 60 * MIN_COMMANDS
    assert 0 < first["corpus"] < 60
    assert first | {"seconds": 0} == again | {"seconds": 0}
    assert (first["commands"], first["edges"]) != (other["commands"], other["edges"])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["span", "overlap", "mailbox"])
def test_a_removed_check_is_found_and_minimised(broken, tmp_path, name):
    campaign = Campaign(
        target(broken(name)), tmp_path, seed=1, max_cases=1500, on_finding=lambda _: campaign.stop()
    )
    (finding,) = campaign.run().findings
    assert replay(broken(name), finding.path).failure == finding.failure
    assert replay(IMAGE_PATH, finding.path).failure is None
    assert len(finding.scenario.steps) <= 10
    assert finding.scenario.origin.image_sha256 == load_image(broken(name)).sha256


def test_a_campaign_goes_on_after_a_finding_and_groups_its_repeats(broken, tmp_path, capsys):
    status, report = fuzz_json(
        capsys, broken("span"), "--cases", 300, "--seed", 1, "--out", tmp_path
    )
    findings = report["findings"]
    assert (status, report["status"], report["cases"]) == (1, "failed", 300)
    assert sum(finding["hits"] for finding in findings) > 2 * len(findings)
    assert {Path(finding["scenario"]) for finding in findings} == set(tmp_path.iterdir())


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


def test_our_own_exception_is_not_a_finding(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(WriteCommands, "play", lambda *_: 1 // 0)
    status, report = fuzz_json(capsys, "--cases", 50, "--seed", 1, "--out", tmp_path)
    assert (status, report["status"], list(tmp_path.iterdir())) == (3, "error", [])


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_during_minimising_keeps_the_finding(broken, tmp_path, capsys, monkeypatch, presses):
    playable = Runner.playable

    def interrupting(self, steps):
        for _ in range(presses if any(tmp_path.iterdir()) else 0):
            signal.raise_signal(signal.SIGINT)
        return playable(self, steps)

    monkeypatch.setattr(Runner, "playable", interrupting)
    status = execute(["fuzz", str(broken("span")), "--cases=500", "--seed=1", f"--out={tmp_path}"])
    assert status == 1
    assert f"1 finding, saved in {tmp_path} (interrupted)." in capsys.readouterr().out
    (path,) = tmp_path.iterdir()
    assert replay(broken("span"), path).verdict is Verdict.FAILED


def test_the_time_limit_ends_a_campaign(tmp_path, capsys):
    status, report = fuzz_json(
        capsys, "--time", 0.2, "--cases", 3000, "--seed", 1, "--out", tmp_path
    )
    assert status == 0
    assert report["cases"] < 3000


@pytest.mark.parametrize("option", ["--time=0", "--time=nan", "--cases=0", f"--out={FINDING}/x"])
def test_a_bad_option_is_refused_at_once(capsys, option):
    assert fuzz_json(capsys, option)[0] == 2


def test_valid_commands_of_every_opcode_are_accepted():
    runner, _ = prepared()
    owner, random = World(runner.rig.session).owners[0], Random(0)
    steps = [
        Submit("a_main", valid_command(shape, owner, random), expect=Status.OK)
        for shape in COMMANDS.values()
        if shape not in (Call, Loop)
        for _ in range(15)
    ]
    assert runner.run(steps).verdict is Verdict.PASSED


def test_cases_use_every_opcode_and_survive_a_file(tmp_path):
    runner, generator = prepared()
    corpus, in_ring, in_calls = Corpus(generator, runner.rig, Random(0)), set(), set()
    for _ in range(150):
        steps = corpus.next_case(runner.playable)
        in_ring |= {step.command.opcode for step in steps if isinstance(step, Submit)}
        writes = [step for step in steps if isinstance(step, WriteCommands)]
        in_calls |= {record.opcode for step in writes for record in step.records}
        scenario = Scenario("ring", (*generator.setup, *steps, *generator.ending))
        save_scenario(scenario, tmp_path / "case.toml")
        assert load_ring_scenario(tmp_path / "case.toml") == scenario
    assert in_ring >= set(Opcode) - {Opcode.LOOP}
    assert in_calls >= set(Opcode) - {Opcode.CANCEL, Opcode.READ_COUNTER}
