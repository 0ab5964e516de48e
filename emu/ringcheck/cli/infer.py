"""`infer`: a TFLite model, through the rings and the firmware."""

from typing import Any

import click
from numpy.typing import NDArray

from ringcheck.cli.debugger import debuggable, gdb_option
from ringcheck.cli.observing import Observing, observing_options
from ringcheck.cli.options import (
    chosen_platform,
    image_or_reference,
    json_option,
    platform_option,
)
from ringcheck.cli.outcome import show_outcome
from ringcheck.cli.output import ExitStatus, command_line, print_lines, print_table
from ringcheck.convert import load_profile, lower_model, read_model
from ringcheck.files import require_distinct
from ringcheck.host.program import Program
from ringcheck.host.runtime import Inference
from ringcheck.host.tensor_files import read_tensor, write_tensor, write_tensors
from ringcheck.verify.bench import Bench
from ringcheck.verify.exact_stop import stopping_exactly
from ringcheck.verify.inference import run_inference
from ringcheck_protocol.errors import InputError

SHOWN_VALUES = 16


@click.command()
@click.argument("model")
@click.option("--image", metavar="IMAGE", help="The firmware. [default: the reference one]")
@click.option(
    "--input", "inputs", metavar="F.npy", multiple=True, required=True, help="One for each input."
)
@click.option("--output", metavar="F.npy|F.npz", help="Save the outputs.")
@click.option("--layers", metavar="F.npz", help="Save every operator's output, by tensor index.")
@click.option("--check", is_flag=True, help="Recompute the results with the reference model.")
@platform_option
@gdb_option
@observing_options()
@json_option
def infer(
    model: str,
    image: str | None,
    inputs: tuple[str, ...],
    output: str | None,
    layers: str | None,
    check: bool,
    platform: str | None,
    gdb_port: int | None,
    observing: Observing,
    as_json: bool,
) -> ExitStatus:
    """Run an int8 TFLite model on the emulated NPU."""
    require_distinct((output, layers), (model, image, platform, *inputs))
    for path, suffixes in ((output, (".npy", ".npz")), (layers, (".npz",))):
        if path is not None and not path.lower().endswith(suffixes):
            raise InputError(f"{path}: must end in {' or '.join(suffixes)}")
    chip = chosen_platform(platform)
    bench = Bench(image_or_reference(image), chip, check_results=check)
    program = lower_model(read_model(model), load_profile().fit_platform(chip), layers is not None)
    arrays = [read_tensor(path) for path in inputs]
    program.check_inputs(arrays, inputs)
    is_archive = output is not None and output.lower().endswith(".npz")
    if output is not None and not is_archive and len(program.outputs) != 1:
        raise InputError(f"{output}: the model has {len(program.outputs)} outputs: use a .npz file")

    other_files = (model, platform, output, layers, *inputs)
    with observing.record(bench.image, bench.machine, other_files=other_files):
        outcome, inference = debuggable(
            gdb_port,
            bench.machine,
            lambda: stopping_exactly(bench, lambda: run_inference(bench, program, arrays, model)),
            lambda result: result[0],
        )
    if inference is not None:
        if output is not None and is_archive:
            write_tensors(output, {f"output{n}": each for n, each in enumerate(inference.outputs)})
        elif output is not None:
            write_tensor(output, inference.outputs[0])
        if layers is not None:
            write_tensors(layers, {str(index): each for index, each in inference.layers.items()})
        if not as_json:
            _print_inference(program, inference)
    return show_outcome(
        outcome,
        bench.machine,
        bench.paging,
        repeat=command_line(
            "infer",
            model,
            image=image,
            input=inputs,
            layers=layers,
            check=check,
            platform=platform,
        ),
        as_json=as_json,
        operators=len(program.layers),
        cpu_operators=0,  # The converter refuses what the NPU cannot run.
        records=inference and inference.records,
        inference_cycles=inference and inference.cycles,
        **observing.figures,
    )


def _print_inference(program: Program, inference: Inference) -> None:
    starts = (0, *(layer.end_record for layer in program.layers))
    print_table(
        ("#", "operator", "output", "commands"),
        (
            (
                layer.operator_index,
                layer.operator_name,
                list(layer.output.shape),
                layer.end_record - start,
            )
            for layer, start in zip(program.layers, starts, strict=False)
        ),
    )
    print_lines("", f"The NPU ran {inference.records:,} commands in {inference.cycles:,} cycles.")
    for spec, values in zip(program.outputs, inference.outputs, strict=True):
        print_lines(f"{spec.name}: {_summary(values)}")


def _summary(values: NDArray[Any]) -> str:
    shown = " ".join(map(str, values.flat[:SHOWN_VALUES])) + " ..." * (values.size > SHOWN_VALUES)
    return f"{shown} (largest at {values.argmax()})"
