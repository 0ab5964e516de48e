"""The cases for compute commands fail, with no monitors, on a device that mistakes them.

The device is the good one. Each command is changed on its way there, behind the case's back.
"""

import dataclasses
from dataclasses import replace

import pytest

from ringcheck.conformance.runner import ConformanceRun, Grade
from ringcheck.targets.npu.cases import compute
from ringcheck.targets.npu.driver.device import ALL_FEATURES
from ringcheck.targets.npu.reference.operations import BY_OPCODE
from ringcheck.targets.npu.steps.commands import CommandSpec
from ringcheck.targets.npu.steps.device import Boot
from ringcheck.targets.npu.stimuli.layers import OPERATIONS
from ringcheck.targets.npu.stimuli.operation import is_activation_value
from ringcheck_protocol.commands import COMMANDS, Opcode, Precision
from support.npu import npu_setup
from support.wiretap import reference_image


@pytest.fixture(scope="module")
def bare_rig():
    rig = npu_setup(reference_image())
    rig = replace(rig, monitors=False)
    return rig


def mistake(monkeypatch, opcode, change):
    encode = CommandSpec.encode

    def encode_wrongly(spec, *arguments):
        if spec.opcode == opcode:
            changes = change(COMMANDS[opcode](**spec.fields))
            spec = dataclasses.replace(spec, fields={**spec.fields, **changes})
        return encode(spec, *arguments)

    monkeypatch.setattr(CommandSpec, "encode", encode_wrongly)


def failure_of(rig, requirement):
    (finding,) = ConformanceRun(rig).results([requirement])
    assert finding.grade is Grade.FAILED
    return finding.breach.failure.expected


def ignores(name):
    return lambda command: {name: getattr(type(command), name)}


def low_byte(name):
    return lambda command: {name: getattr(command, name) % 256 or 1}


def halfword(name):
    return lambda command: {name: getattr(command, name) & ~1}


MISTAKES = [
    ("COMP-010", Opcode.MAX_POOL_2D, ignores("output_max"), "narrow limits"),
    ("COMP-011", Opcode.ADD, ignores("addend_zero_point"), "INT8 ADD"),
    ("COMP-011", Opcode.ADD, lambda c: {"addend_height": c.height}, "an addend of 1 x 1 x 1"),
    ("COMP-012", Opcode.MEAN, low_byte("terms"), "300 terms"),
    ("COMP-013", Opcode.PAD, lambda c: {"columns_before": c.columns_before % 256}, "after 258"),
    ("COMP-014", Opcode.CONCATENATION, low_byte("input_channels"), "257 channels of 515"),
    ("COMP-015", Opcode.RESHAPE, lambda c: {"channels": c.channels % 4096}, "257 groups"),
    ("COMP-016", Opcode.RELU, ignores("output_min"), "narrow limits"),
    ("COMP-017", Opcode.CONV_2D, lambda c: {"precision": Precision.INT16}, "INT16_BIAS32 CONV_2D"),
    ("COMP-017", Opcode.CONV_2D, lambda c: {"precision": Precision.INT16_BIAS32}, "INT16 CONV_2D"),
    ("COMP-017", Opcode.CONV_2D, ignores("output_max"), "INT16 CONV_2D"),
    ("COMP-019", Opcode.ADD, halfword("addend_offset"), "addend_offset of 2,561"),
    ("COMP-006", Opcode.PAD, lambda c: {"value": min(c.value, 127)}, "value of 128"),
]


@pytest.mark.parametrize(("requirement", "opcode", "change", "words"), MISTAKES)
def test_a_mistake_fails_its_case_and_names_the_boundary(
    monkeypatch, bare_rig, requirement, opcode, change, words
):
    mistake(monkeypatch, opcode, change)
    assert words in failure_of(bare_rig, requirement)


def test_a_device_that_runs_int16_unasked_fails(monkeypatch, bare_rig):
    monkeypatch.setattr(compute, "Boot", lambda features: Boot(features=ALL_FEATURES))
    assert "INT16 not granted" in failure_of(bare_rig, "COMP-018")


@pytest.mark.campaign
@pytest.mark.parametrize(
    ("opcode", "precision"),
    [(opcode, each) for opcode, row in OPERATIONS.items() for each in row.precisions[:2]],
    ids=lambda value: value.name,
)
def test_every_source_zero_point_and_limit_shows_in_some_result(bare_rig, opcode, precision):
    operation = BY_OPCODE[opcode]
    requirement = operation.requirement if precision == Precision.INT8 else "COMP-017"
    names = [name for name in operation.job_fields if is_activation_value(name)]
    names += OPERATIONS[opcode].sources
    for name in names:
        with pytest.MonkeyPatch.context() as patch:
            step = 4 if name.endswith("_offset") else 1
            mistake(patch, opcode, lambda c, n=name, s=step: {n: getattr(c, n) ^ s})
            assert opcode.name in failure_of(bare_rig, requirement), name
