"""The monitors see a wrong job or result of each compute operation, and name who is to blame."""

import pytest

from ringcheck.targets.npu.reference.work import work_of_job
from ringcheck.targets.npu.stimuli.layers import OPERATIONS
from ringcheck_models.events import JobEnded, JobStarted
from ringcheck_protocol.commands import COMMANDS, Opcode, Precision
from ringcheck_protocol.jobs import ComputeJob, JobTag

# The specification's table of the fields that each operation uses.
ALWAYS = "operation precision last_group_lanes channel_groups input_address output_address"
SIZES = "input_height input_width input_channels output_height output_width"
LIMITS = "output_min output_max"
SCALED = f"scales_address input_zero_point output_zero_point {LIMITS}"
WINDOW = (
    f"{SIZES} kernel_height kernel_width stride_height stride_width "
    "dilation_height dilation_width pad_top pad_left"
)
USED = {
    Opcode.CONV_2D: ("COMP-001", f"{WINDOW} {SCALED} weights_address"),
    Opcode.DEPTHWISE_CONV_2D: ("COMP-002", f"{WINDOW} {SCALED} weights_address"),
    Opcode.FULLY_CONNECTED: ("COMP-003", f"{SCALED} weights_address input_height input_channels"),
    Opcode.AVERAGE_POOL_2D: ("COMP-004", f"{WINDOW} {LIMITS}"),
    Opcode.SOFTMAX: ("COMP-005", "weights_address input_height"),
    Opcode.MAX_POOL_2D: ("COMP-010", f"{WINDOW} {LIMITS}"),
    Opcode.ADD: ("COMP-011", f"{SIZES} {SCALED} weights_address addend_zero_point"),
    Opcode.MEAN: ("COMP-012", f"{SCALED} input_height input_width"),
    Opcode.PAD: (
        "COMP-013",
        f"{SIZES} rows_before columns_before channels_before output_zero_point",
    ),
    Opcode.CONCATENATION: ("COMP-014", "weights_address input_height input_channels"),
    Opcode.RESHAPE: ("COMP-015", "input_height"),
    Opcode.RELU: ("COMP-016", f"{SCALED} input_height"),
    Opcode.MUL: ("COMP-020", f"{SIZES} {SCALED} weights_address addend_zero_point"),
    Opcode.PRELU: ("COMP-021", f"{SIZES} {SCALED} weights_address addend_zero_point"),
    Opcode.LOOKUP: ("COMP-022", "weights_address input_height"),
}
each_opcode = pytest.mark.parametrize("opcode", OPERATIONS, ids=lambda opcode: opcode.name)


def layer(opcode, precision=Precision.INT8):
    return COMMANDS[opcode](**OPERATIONS[opcode].command(precision).fields)


def compute_jobs(rig):
    jobs = []
    rig.on(JobStarted, lambda e: jobs.append(e.job) if isinstance(e.job, ComputeJob) else None)
    return jobs


@each_opcode
def test_a_job_is_judged_by_the_fields_that_its_operation_uses_and_no_others(rig, opcode):
    jobs = compute_jobs(rig)
    rig.queue.submit(layer(opcode)).check()
    (job,) = jobs
    judged = {
        name
        for name in set(ComputeJob.fields) - set(JobTag.fields)
        if work_of_job(job.replace(**{name: getattr(job, name) ^ 1})) != work_of_job(job)
    }
    assert judged == set(f"{ALWAYS} {USED[opcode][1]}".split())
    rig.alter_job(precision=Precision.INT16)
    assert rig.verdict(lambda: rig.queue.submit(layer(opcode))) == "ENG-001"
    assert rig.monitors.violation.observed == "precision 1"


@pytest.mark.parametrize(
    ("opcode", "precision"),
    [(opcode, each) for opcode, row in OPERATIONS.items() for each in row.precisions[:2]],
    ids=lambda value: value.name,
)
def test_a_wrong_last_byte_of_a_result(rig, opcode, precision):
    jobs = compute_jobs(rig)

    def corrupt(event):
        if event.source.startswith("core"):
            end = work_of_job(jobs[0]).destination.rows.high
            rig.machine.memories["tensor"].edit(end - 1, 1)[0] ^= 1

    rig.on(JobEnded, corrupt)
    requirement = USED[opcode][0] if precision == Precision.INT8 else "COMP-017"
    assert rig.verdict(lambda: rig.queue.submit(layer(opcode, precision))) == requirement


def test_a_job_for_int16_activations_at_an_odd_offset(rig):
    relu = layer(Opcode.RELU, Precision.INT16)
    rig.alter_descriptor(relu.replace(input_offset=1))
    assert rig.verdict(lambda: rig.queue.submit(relu)) == "COMP-019"
