import dataclasses
import hashlib
from pathlib import Path

import pytest

from ringcheck.machine.platform import load_platform
from ringcheck.scenario import (
    MarkStart,
    Origin,
    Repeat,
    Say,
    Scenario,
    check_scenario,
    save_scenario,
)
from ringcheck.scenario.steps import AimInterrupt
from ringcheck.targets.npu.steps.keys import GiveKey
from ringcheck_protocol.errors import InputError
from support.npu import RING_STEPS, load_ring_scenario

ROOT = Path(__file__).parents[2]
FIXTURE = ROOT / "fixtures" / "scenario-v1.toml"
HEADING = 'format = "ringcheck-scenario"\nversion = 1\ntarget = "ring"\n'
OBJECTS = (
    'action = "context", name = "app"',
    'action = "queue", name = "work", context = "app"',
    'action = "buffer", name = "out", context = "app", size_bytes = 16',
)
SUBMIT = 'action = "submit", queue = "work", '


def write(folder, *steps):
    path = folder / "my test.toml"
    path.write_text(HEADING + "steps = [\n" + "".join(f"{{ {step} }},\n" for step in steps) + "]")
    return path


def refusal(path):
    with pytest.raises(InputError) as caught:
        check_scenario(load_ring_scenario(path), RING_STEPS, load_platform("npu"))
    return str(caught.value)


def test_the_fixture_and_the_manual_have_every_action_and_key():
    steps, manual = load_ring_scenario(FIXTURE).steps, (ROOT / "docs" / "scenarios.md").read_text()
    later = {AimInterrupt, GiveKey, MarkStart, Repeat}  # The fixture is the first release's.
    assert {type(step) for step in steps} == set(RING_STEPS.steps) - later
    for step_type in RING_STEPS.steps:
        row = next(
            line for line in manual.splitlines() if line.startswith(f"| `{step_type.action}` | ")
        )
        for name in {field.name for field in dataclasses.fields(step_type)} - {"command"}:
            assert f"`{name}`" in row
            assert (
                step_type in later
                or name == "device_address"
                or f"\n{name} = " in FIXTURE.read_text()
            )


def test_a_saved_scenario_reads_back_the_same(tmp_path):
    awkward = 'a "quote",\na \\ and \x1b[31m é'
    loaded = load_ring_scenario(FIXTURE)
    scenario = dataclasses.replace(
        loaded,
        steps=(*loaded.steps, Say(awkward)),
        description=awkward,
        origin=Origin("ab" * 32, "npu"),
    )
    save_scenario(scenario, tmp_path / "a b.toml")
    assert load_ring_scenario(tmp_path / "a b.toml") == scenario
    assert [path.read_bytes() for path in tmp_path.glob("*.bin")] == [bytes(range(128))]


def test_case_line_ends_and_a_byte_order_mark_change_nothing(tmp_path):
    path = write(tmp_path, *OBJECTS, SUBMIT + 'opcode = "fill", fields = { destination = "out" }')
    clean = load_ring_scenario(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().upper().replace(b"\n", b"\r\n"))
    assert load_ring_scenario(path) == clean


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ('action = "sumbit"', 'action: unknown value "sumbit"\n  hint: did you mean "submit"?'),
        ('action = "run", cycle = 1', 'cycles: is missing\n  hint: is "cycle" meant'),
        ('action = "run", cycles = -1', "cycles: must be 0 to"),
        ('action = "wait", nmae = "x"', 'nmae: unknown key\n  hint: did you mean "name"?'),
        ('action = "boot"', "action: boot can only be the first step"),
        ('action = "context", name = "out"', 'name: "out" is already taken'),
        ('action = "context", name = "tensor"', 'name: "tensor" already stands for'),
        ('action = "context", name = "a@b"', 'name: "a@b" is not a name'),
        ('action = "queue", name = "q", context = "out"', "context: no earlier context step"),
        ('action = "queue", name = "q", context = "app", entries = 6', "entries: must be a power"),
        ('action = "buffer", name = "b", context = "app"', "size_bytes: is missing"),
        ('action = "write", buffer = "out", data = "0g"', 'data: "0g" is not pairs'),
        ('action = "write", buffer = "out", offset = 16, data = "00"', "data: 1 bytes at offset"),
        (SUBMIT + 'opcode = "CPY"', 'opcode: unknown value "CPY"\n  hint: did you mean "copy"?'),
        (SUBMIT + 'opcode = "FILL", fields = { row = 1 }', 'fields: Fill has no field "row"'),
        (SUBMIT + 'opcode = "FILL", fields = { rows = 65536 }', "fields.rows: must be 0 to 65,535"),
        (SUBMIT + 'opcode = "FILL", fields = { rows = 1.5 }', "fields.rows: must be a whole"),
        (SUBMIT + 'opcode = "FILL", fields = { rows = "out" }', "fields.rows: must be a whole"),
        (SUBMIT + 'opcode = "FILL", fields = { rows = [1] }', "fields.rows: takes one value"),
        (SUBMIT + 'opcode = "FILL", fields = { destination = "ot" }', "fields.destination: no ea"),
        (SUBMIT + 'opcode = "CALL", fields = { bindings = 1 }', "fields.bindings: takes an array"),
        (SUBMIT + 'opcode = "CALL", trailing = "00"', "trailing: makes the command 53 bytes"),
        (SUBMIT + 'opcode = "NOP", header = { flags = "fast" }', "header.flags: unknown value"),
        (SUBMIT + "opcode = 255, fields = { rows = 1 }", "fields: an unknown code has no fields"),
        (
            'action = "commands", buffer = "out", records = [{opcode = "LOOP", body_records = 1}]',
            "records[1].body_records: is 1, and 0 records follow",
        ),
        ('action = "fault", fault = "hang"', "block: is missing"),
        ('action = "fault", fault = "hang", block = "dma9"', "block: the platform has no block"),
        (
            'action = "fault", fault = "hnag", block = "dma0"',
            'fault: "hnag" is not a fault of dma0',
        ),
        ('action = "fault", fault = "hang", after = { event = "job" }', "after.event: unknown"),
        (
            'action = "fault", fault = "hang", after = { event = "reset", source = "gpu*" }',
            'after.source: "gpu*" matches no block',
        ),
    ],
)
def test_a_mistake_is_refused_with_its_file_step_and_cause(tmp_path, step, message):
    path = write(tmp_path, *OBJECTS, step)
    assert refusal(path).startswith(f"{path}: steps[4].{message}")


def test_freeing_a_context_frees_what_it_owns(tmp_path):
    path = write(tmp_path, *OBJECTS, 'action = "free", name = "app"', SUBMIT + 'opcode = "NOP"')
    assert 'steps[5].queue: "work" has been freed' in refusal(path)


def test_a_scenario_needs_steps_and_a_known_target(tmp_path):
    path = write(tmp_path)
    assert "steps: must hold 1 to 20,000 steps, not 0" in refusal(path)
    path.write_text(HEADING.replace('"ring"', '"uart"'))
    assert 'target: unknown value "uart"' in refusal(path)
    with pytest.raises(InputError, match='target: is "uart", not "ring"'):
        check_scenario(Scenario("uart", ()), RING_STEPS)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("../outside.bin", "is not inside the scenario's folder"),
        ("link.bin", "is not inside the scenario's folder"),
        ("{folder}/changed.bin", "is not inside the scenario's folder"),
        ("absent.bin", "cannot read"),
        ("changed.bin", 'sha256: does not match "changed.bin"'),
    ],
)
def test_a_data_file_must_be_beside_the_scenario_and_unchanged(tmp_path, name, message):
    folder = tmp_path / "inner"
    folder.mkdir()
    (tmp_path / "outside.bin").write_bytes(b"data")
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    (folder / "changed.bin").write_bytes(b"dat4")
    data = (
        f'file = "{name.format(folder=folder)}", sha256 = "{hashlib.sha256(b"data").hexdigest()}"'
    )
    path = write(folder, *OBJECTS, f'action = "write", buffer = "out", data = {{ {data} }}')
    assert message in refusal(path)
