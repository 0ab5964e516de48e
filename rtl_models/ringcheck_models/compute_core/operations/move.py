"""MOVE: the input, unchanged. `input_height` holds its rows."""

from ringcheck_models.compute_core.plan import Plan, check_nonzero, output_channels
from ringcheck_protocol.jobs import ComputeJob


def plan(job: ComputeJob) -> Plan:
    check_nonzero(job, "input_height")
    return Plan(
        lambda _, operands: operands.inputs,
        positions=job.input_height,
        multiplies_per_output=1,
        input_elements=job.input_height * output_channels(job),
    )
