"""What counts as one finding, and what a known finding excuses."""

import dataclasses
import shutil
import time
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ringcheck.fuzz.triage import Triage
from ringcheck.fuzz.worker import Worker
from ringcheck.machine.image import parse_image
from ringcheck.scenario import Scenario, Signature, save_scenario
from ringcheck.targets.npu.fuzzing.builders import NOP, WAIT, submit
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.objects import MakeContext, MakeQueue
from ringcheck_protocol.commands import Opcode
from support.campaigns import FINDING, FIXTURES, NO_SPAN_CHECK, fuzz
from support.command_line import ringcheck
from support.firmware import built_elf
from support.npu import load_ring_scenario, npu_setup
from support.planted_bugs import PLANTED


def at_start(file, first_line, code):
    return f"paged/{file}", first_line, f"{code} {first_line}"


SPIN = '__asm__ volatile("1: j 1b");'
EBREAK = at_start("fill.c", "TRY(transfer_resolve(", '__asm__ volatile("ebreak");')
TRAP_IN_FILL = at_start("fill.c", "TRY(transfer_check_arguments(", "*(volatile int *)-4 = 1;")
WILD_STORE = at_start("relu.c", "job->input_zero_point =", "*(volatile int *)-4 = 1;")
EBREAK_IN_RELU = at_start("relu.c", "job->input_zero_point =", '__asm__ volatile("ebreak");')
SPIN_IN_FILL = at_start("fill.c", "TRY(transfer_resolve(", SPIN)
SPIN_IN_RELU = at_start("relu.c", "job->input_zero_point =", SPIN)
HANG_AT_BOOT = at_start("boot.c", "status->magic =", SPIN)
CHANNELS = PLANTED["last_channel_group"].edits[0]
ZERO_POINT = ("paged/relu.c", "= relu->input_zero_point", "= relu->input_zero_point ^ 1")

FILL = CommandSpec(Opcode.FILL, {"destination": "tensor", "row_bytes": 4})
RELU = CommandSpec(
    Opcode.RELU, {"rows": 1, "channels": 17, "output_offset": 64, "scales_offset": 128}
)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def campaign(edits, out, *options, steps=(), cflags="", cases=1):
    """It plays these steps first, and then a few new cases."""
    Path("fw.elf").write_bytes(built_elf(*edits, cflags=cflags))
    Path(out, "corpus").mkdir(parents=True)
    for number, each in enumerate(steps):
        setup = (MakeContext("c", 1024), MakeQueue("q", "c", entries=4))
        save_scenario(Scenario("ring", (*setup, *each, WAIT)), f"{out}/corpus/{number}.toml")
    return fuzz("fw.elf", "--out", out, *options, cases=cases)


def signatures(ran, key="findings"):
    return {str(Signature(**each["signature"])) for each in ran.json[key]}


def each_of(*commands):
    return [[submit("q", command)] for command in commands]


def as_the_release_saved(folder):
    for path in Path(folder).glob("*.toml"):
        save_scenario(dataclasses.replace(load_ring_scenario(path), signature=None), path)
        assert "version = 1" in path.read_text()


@pytest.mark.parametrize(
    ("first", "second", "known", "new"),
    [
        (EBREAK, WILD_STORE, "BREAKPOINT in kernel_fill", "STORE_ACCESS_FAULT in kernel_relu"),
        (EBREAK, EBREAK_IN_RELU, "BREAKPOINT in kernel_fill", "BREAKPOINT in kernel_relu"),
        (EBREAK, TRAP_IN_FILL, "BREAKPOINT in kernel_fill", "STORE_ACCESS_FAULT in kernel_fill"),
        (SPIN_IN_FILL, SPIN_IN_RELU, "hang in kernel_fill", "hang in kernel_relu"),
        (CHANNELS, ZERO_POINT, "ENG-001 output_channels", "input_zero_point"),
    ],
    ids=["kind and function", "function", "on the known one's path", "hang", "field"],
)
@pytest.mark.parametrize("is_version_1", [False, True])
def test_a_known_bug_hides_no_other(first, second, known, new, is_version_1):
    steps = each_of(FILL, RELU)
    (found,) = signatures(campaign([first], "first", steps=steps))
    assert found.endswith(known)
    if is_version_1:
        as_the_release_saved("first/findings")
    ran = campaign([first, second], "both", "--baseline", "first", steps=steps)
    assert ran.status == 1
    assert any(new in signature for signature in signatures(ran))


@pytest.mark.parametrize("edit", [WILD_STORE, SPIN_IN_RELU, CHANNELS])
@pytest.mark.campaign
def test_a_finding_alone_still_excuses_its_bug_after_a_rebuild(edit):
    steps = each_of(RELU)
    campaign([edit], "first", steps=steps)
    shutil.rmtree("first/findings/images")
    ran = campaign([edit], "rebuilt", "--baseline", "first", steps=steps, cflags="-O2")
    assert (ran.status, ran.json["known"][0]["hits"]) == (0, 2)


def test_a_finding_with_no_signature_or_image_excuses_only_one_field_and_says_so():
    steps = each_of(RELU)
    campaign([CHANNELS], "first", steps=steps)
    as_the_release_saved("first/findings")
    shutil.rmtree("first/findings/images")
    ran = campaign([CHANNELS], "rebuilt", "--baseline", "first", steps=steps, cflags="-O2")
    assert (ran.status, "no signature or image" in ran.json["unchecked"][-1]) == (0, True)
    ran = campaign([CHANNELS, ZERO_POINT], "both", "--baseline", "first", steps=steps)
    assert any("input_zero_point" in signature for signature in signatures(ran))


def test_a_finding_that_was_saved_under_another_rule_still_excuses_its_bug():
    campaign([CHANNELS], "first", steps=each_of(RELU))
    (path,) = Path("first/findings").glob("*.toml")
    save_scenario(dataclasses.replace(load_ring_scenario(path), signature=Signature("OLD-1")), path)
    assert campaign([CHANNELS], "again", "--baseline", "first").status == 0


@pytest.mark.parametrize(("is_cause", "rule"), [(False, "SCHED-001"), (True, "RING-008")])
@pytest.mark.campaign
def test_a_stall_is_filed_under_a_wrap_only_if_it_needs_the_wrap(is_cause, rule):
    line = "    return !is_completion_ring_full(queue)"
    any_two = "resident/ring.c", line, f"{line} && distance(queue->sequence, queue->submitted) != 2"
    edits = PLANTED["sequence_wrap"].edits if is_cause else [any_two]
    setup = npu_setup(parse_image(built_elf(*edits), "fw.elf"))
    queue = MakeQueue("q", "c", first_sequence=0xFFFF)
    steps = (MakeContext("c"), queue, submit("q", NOP), submit("q", NOP), WAIT)
    failure = setup.play(Scenario("ring", steps)).failure
    assert failure.requirement == "RING-008"
    triage = Triage(setup, 0, Path("findings"), lambda: False)
    first, *_ = triage.add(failure, steps, 1, 0)
    assert first.failure.requirement == rule
    assert any(Path("findings").glob("RING-008*")) == is_cause


def test_two_crashes_in_an_image_with_no_symbols_are_two_findings():
    image = parse_image(built_elf(EBREAK, EBREAK_IN_RELU), "fw.elf").flatten(0)
    worker = Worker(npu_setup(parse_image(image, "fw.bin")), 1)
    fill, relu = (worker.runner.run([submit("a_main", c), WAIT]).failure for c in (FILL, RELU))
    assert fill.signature != relu.signature
    assert fill.signature.portable == relu.signature.portable


@pytest.mark.parametrize("name", ["finding-v1.toml", "finding-v2.toml"])
def test_a_stored_finding_is_a_baseline(name):
    ran = campaign([NO_SPAN_CHECK], "out", "--baseline", FIXTURES / name, cases=4)
    assert (ran.status, signatures(ran, "known")) == (0, {"DMA-005 OUT_OF_RANGE"})


def test_a_version_1_finding_without_its_image_excuses_only_its_rule():
    crash = at_start("command/transfer.c", "uint32_t total_bytes =", '__asm__ volatile("ebreak");')
    ran = campaign([NO_SPAN_CHECK, crash], "out", "--baseline", FINDING)
    assert (ran.status, ran.json["findings"][0]["requirement"]) == (1, "CODE-001")


class TestAnotherSymptom:
    BUG = PLANTED["unknown_opcode_skips_twice"].edits
    PLAIN = (submit("q", CommandSpec(0xEE)),)
    DISGUISED = (*PLAIN, submit("q", NOP))

    def test_leads_to_the_simpler_failure_as_well(self):
        assert signatures(campaign(self.BUG, "out", steps=[self.DISGUISED])) == {
            "RING-014 completion",
            "SCHED-001 overdue BAD_OPCODE",
        }

    @pytest.mark.parametrize("cflags", ["", "-O2"])
    def test_is_excused_and_named(self, cflags):
        campaign(self.BUG, "first", steps=[self.PLAIN])
        ran = campaign(self.BUG, "b", "--baseline", "first", steps=[self.DISGUISED], cflags=cflags)
        assert (ran.status, ran.json["known"][0]["symptoms"][0]["rule"]) == (0, "RING-014")
        assert not list(Path("b").glob("findings/*.toml"))

    def test_is_reported_if_the_known_finding_s_build_is_not_at_hand(self):
        campaign(self.BUG, "first", steps=[self.PLAIN])
        shutil.rmtree("first/findings/images")
        ran = campaign(self.BUG, "b", "--baseline", "first", steps=[self.DISGUISED], cflags="-O2")
        assert signatures(ran) == {"RING-014 completion"}

    def test_is_reported_if_that_build_does_not_have_it(self):
        """Without one of its steps, the second bug's case shows the first."""
        first, second = PLANTED["phase_before_body"], PLANTED["job_outlives_queue_reset"]
        Path("fw.elf").write_bytes(built_elf(*first.edits))
        assert fuzz("fw.elf", "--out", "first", cases=20).status == 1
        Path("fw.elf").write_bytes(built_elf(*first.edits, *second.edits))
        Path("b/corpus").mkdir(parents=True)
        shutil.copy(second.witness_path, "b/corpus")
        ran = fuzz("fw.elf", "--out", "b", "--baseline", "first", cases=1)
        assert "OBJ-010 reply" in signatures(ran)


def test_a_known_hang_at_boot_is_no_pass():
    assert campaign([HANG_AT_BOOT], "first").status == 1
    ran = campaign([HANG_AT_BOOT], "again", "--baseline", "first", "--junit", "out.xml")
    assert (ran.status, ran.json["status"], ran.json["cases"]) == (1, "inconclusive", 0)
    assert "no new case ran" in ElementTree.parse("out.xml").find(".//error").get("message")


def test_a_known_failure_that_ends_every_case_is_no_pass():
    campaign([EBREAK], "first")  # Each case ends with a FILL.
    ran = campaign([EBREAK], "again", "--baseline", "first")
    assert (ran.status, ran.json["doubts"]) == (1, ["every case ended at a known failure"])


def test_a_corpus_that_would_take_all_the_time_leaves_some_for_new_cases(monkeypatch):
    middle = Worker.middle
    monkeypatch.setattr(Worker, "middle", lambda *given: time.sleep(0.05) or middle(*given))
    Path("fuzz-out/corpus").mkdir(parents=True)
    for number in range(100):
        shutil.copy(FINDING, f"fuzz-out/corpus/{number}.toml")
    ran = ringcheck("fuzz", "--time", 1, "--json")
    assert (ran.status, ran.json["cases"] > 0, ran.json["resumed"] <= 11) == (0, True, True)
