import functools
import hashlib
import itertools
import json
from pathlib import Path

import numpy as np
import pytest

from ringcheck.convert.lowering import lower, lower_model
from ringcheck.convert.profile import load_profile
from ringcheck.convert.reader import read_model
from ringcheck.convert.routing import Processor, route
from ringcheck.targets.npu.runtime.session import Session
from ringcheck_protocol.jobs import DmaJob
from support.job_times import hidden_share_of_copying, record_jobs
from support.races import races_in
from support.tflite_builder import tflite_schema

MODELS = Path(__file__).resolve().parents[3] / "shared" / "models"
RESNET = "pretrainedResnet_quant"
# Each model, and the chip on which `make test` runs it.
QUICK = {
    "ad01_int8": ("32K", 2),
    "hello_world_int8": ("256K", 1),
    "kws_ref_model": ("256K", 4),
    "person_detect": ("32K", 1),
    RESNET: ("32K", 2),
    "seanet_add0_int16": ("32K", 4),
    "seanet_conv0_int16": ("256K", 2),
    "vww_96_int8": ("32K", 4),
}
MATRIX = [
    pytest.param(
        name, size, cores, marks=[] if QUICK[name] == (size, cores) else pytest.mark.campaign
    )
    for name, size, cores in itertools.product(QUICK, ("256K", "32K"), (1, 2, 4))
]

pytestmark = pytest.mark.skipif(not MODELS.is_dir(), reason="../shared/models is absent")


@functools.cache
def read(name):
    tflite_schema()
    with np.load(MODELS / f"{name}.golden.npz") as file:
        golden = dict(file)
    cases = list(zip(*(golden[key] for key in ("input0", "input1") if key in golden), strict=True))
    return read_model(MODELS / f"{name}.tflite"), golden, cases


@pytest.mark.parametrize(("name", "tensor_size", "cores"), MATRIX)
def test_every_layer_equals_the_golden_file(open_chip, name, tensor_size, cores):
    model, golden, cases = read(name)
    # The monitors recompute every job, which only a campaign has time for.
    with open_chip(tensor_size, cores, QUICK[name] != (tensor_size, cores)) as (device, profile):
        (partition,) = route(model, profile).partitions
        assert partition.processor == Processor.NPU
        program = lower(model, partition, profile, keep_layers=True)
        assert not races_in(program)
        assert [layer.output.index for layer in program.layers] == golden["layer_tensor"].tolist()
        with Session(device, program) as session:
            for case, inputs in enumerate(cases):
                result = session.run(*inputs)
                assert result.records == program.layers[-1].end_record
                digests = [
                    hashlib.sha256(result.layers[index].tobytes()).hexdigest()
                    for index in golden["layer_tensor"]
                ]
                assert digests == golden["layer_sha256"][case].tolist()


@pytest.mark.parametrize(("name", "tensor_size", "cores"), MATRIX)
def test_the_route_figures_match_a_run(open_chip, name, tensor_size, cores):
    model, golden, cases = read(name)
    with open_chip(tensor_size, cores, monitors=False) as (device, profile):
        program = lower_model(model, profile)
        assert not races_in(program)
        session, jobs = Session(device, program), record_jobs(device)
        result = session.run(*cases[0])
    np.testing.assert_array_equal(result.outputs[0], golden["output0"][0], strict=True)
    assert program.estimated_cycles == pytest.approx(result.cycles, rel=0.15)
    copies = [job for job, _, _ in jobs if isinstance(job, DmaJob)]
    assert program.bytes_moved == sum(job.row_bytes * job.rows * job.planes for job in copies)
    assert sum(layer.tiles for layer in program.layers) == len(jobs) - len(copies)


def run_resnet(open_chip, tensor_size, cores):
    model, _, cases = read(RESNET)
    with open_chip(tensor_size, cores, monitors=False) as (device, profile):
        session, jobs = Session(device, lower_model(model, profile)), record_jobs(device)
        return session.run(*cases[0]).cycles, jobs


def test_two_cores_run_resnet_in_at_most_0_65_of_the_cycles_of_one(open_chip):
    one, jobs = run_resnet(open_chip, "256K", 1)
    computing = [end - start for job, start, end in jobs if not isinstance(job, DmaJob)]
    assert len(computing) == 15, "one job for each layer but the reshape"
    assert sum(computing) > 0.8 * one, "a wasteful plan for one core would flatter two"
    two, _ = run_resnet(open_chip, "256K", 2)
    assert two <= 0.65 * one


def test_copies_overlap_compute_on_resnet(open_chip):
    _, jobs = run_resnet(open_chip, "256K", 2)
    assert hidden_share_of_copying(jobs) > 0.75


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("ad01_int8", {5: ["min_inputs"]}),
        ("kws_ref_model", {12: ["operators"]}),
        ("seanet_conv0_int16", {0: ["precisions", "channel_multiple"]}),
        ("vww_96_int8", {0: ["channel_multiple"], 30: ["operators"]}),
    ],
)
def test_routes_on_the_microcontroller(name, rules):
    found = route(read(name)[0], load_profile("microcontroller")).operators
    assert rules == {
        each.index: [violation.rule for violation in each.violations]
        for each in found
        if each.processor == Processor.CPU
    }


def test_a_model_can_be_listed():
    model, golden, _ = read(RESNET)
    summary = json.loads(json.dumps(model.describe()))
    listed = [operator["outputs"][0]["index"] for operator in summary["operators"]]
    assert listed == golden["layer_tensor"].tolist()
