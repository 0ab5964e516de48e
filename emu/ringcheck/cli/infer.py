"""`infer`: a TFLite model, through the rings and the firmware."""

import dataclasses
from pathlib import Path, PurePath
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from ringcheck.cli.bundling import bundle_options
from ringcheck.cli.debugger import debuggable, gdb_option
from ringcheck.cli.file_kinds import SCENARIO, TENSORS
from ringcheck.cli.observing import Observing, observing_options
from ringcheck.cli.options import (
    chosen_platform,
    image_or_reference,
    json_option,
    platform_option,
)
from ringcheck.cli.outcome import show_outcome
from ringcheck.cli.output import ExitStatus, command_line, print_lines
from ringcheck.cli.output_files import Output, WritingCommand, outputs_of_command
from ringcheck.cli.routes import print_operators, profile_option
from ringcheck.convert.artifact import ProfileChoice, load_network
from ringcheck.host.network import Network
from ringcheck.host.runtime import Inference
from ringcheck.host.tensor_files import read_tensor, write_tensor, write_tensors
from ringcheck.scenario import Origin, save_scenario
from ringcheck.verify.bench import Bench
from ringcheck.verify.exact_stop import stopping_exactly
from ringcheck.verify.inference import run_inference
from ringcheck.verify.layer_timing import LayerTiming
from ringcheck.verify.model_scenario import model_scenario, require_traffic
from ringcheck_protocol.errors import InputError

SHOWN_VALUES = 16


@click.command(cls=WritingCommand)
@click.argument("model")
@click.option("--image", metavar="IMAGE", help="The firmware. [default: the reference one]")
@click.option(
    "--input", "inputs", metavar="F.npy", multiple=True, required=True, help="One for each input."
)
@click.option("--output", metavar="F.npy|F.npz", type=Output(TENSORS), help="Save the outputs.")
@click.option(
    "--layers",
    metavar="F.npz",
    type=Output(TENSORS),
    help="Save every operator's output, by tensor index.",
)
@click.option(
    "--check/--no-check",
    default=True,
    help="Recompute the results with the reference model. [default: check]",
)
@click.option(
    "--save-scenario",
    "scenario",
    metavar="F.toml",
    type=Output(SCENARIO),
    help="Save the traffic as a scenario that expects its results.",
)
@profile_option
@platform_option
@gdb_option
@observing_options()
@bundle_options
@json_option
def infer(
    model: str,
    image: str | None,
    inputs: tuple[str, ...],
    output: str | None,
    layers: str | None,
    check: bool,
    scenario: str | None,
    profile: str | None,
    platform: str | None,
    gdb_port: int | None,
    observing: Observing,
    as_json: bool,
) -> ExitStatus:
    """Run a TFLite model, source or converted, on the emulated NPU."""
    if scenario is not None and not check:  # It might expect a wrong result.
        raise click.UsageError("--save-scenario needs checked results, so it refuses --no-check")
    for path, suffixes in ((output, (".npy", ".npz")), (layers, (".npz",))):
        if path is not None and not path.lower().endswith(suffixes):
            raise InputError(f"{path}: must end in {' or '.join(suffixes)}")
    chip = chosen_platform(platform)
    network = load_network(model, ProfileChoice.on_platform(profile, chip), layers is not None)
    arrays = [read_tensor(path) for path in inputs]
    bench = Bench(image_or_reference(image), chip, check_results=check)
    network.check_inputs(arrays, inputs)
    is_archive = output is not None and output.lower().endswith(".npz")
    if output is not None and not is_archive and len(network.outputs) != 1:
        raise InputError(f"{output}: the model has {len(network.outputs)} outputs: use a .npz file")
    if scenario is not None:
        require_traffic(network)
    _withdraw_results(network, output)

    timing, rows = LayerTiming(bench.machine), None
    repeat = command_line(
        "infer",
        model,
        image=image,
        input=inputs,
        layers=layers,
        no_check=not check,
        profile=profile,
        platform=platform,
    )
    title = f"Inference of {PurePath(model).name}"
    with observing.record(bench.image, bench.machine, title=title):
        outcome, inference = debuggable(
            gdb_port,
            bench.machine,
            lambda: stopping_exactly(bench, lambda: run_inference(bench, network, arrays)),
            lambda result: result[0],
        )
        observing.conclude(outcome, repeat, outcome.log)
    if inference is not None:
        if output is not None and is_archive:
            write_tensors(output, {f"output{n}": each for n, each in enumerate(inference.outputs)})
        elif output is not None:
            write_tensor(output, inference.outputs[0])
        if layers is not None:
            write_tensors(layers, {str(index): each for index, each in inference.layers.items()})
        if scenario is not None:
            origin = Origin(bench.image.sha256, chip.name)
            save_scenario(model_scenario(network, arrays, inference, origin), scenario)
        cycles = timing.cycles(network, inference)
        rows = [
            {**row, "cycles": cycles.get(row["index"], 0)}
            for row in network.describe()["operators"]
        ]
        if not as_json:
            print_operators(rows, ("outputs", "commands", "cycles"))
            _print_results(network, inference)
    return show_outcome(
        outcome,
        bench.machine,
        bench.paging,
        repeat=repeat,
        as_json=as_json,
        operators=sum(len(stage.layers) for stage in network.stages),
        cpu_operators=network.cpu_operators,
        layers=rows,
        retries=inference and inference.retries,
        records=inference and inference.records,
        inference_cycles=inference and inference.cycles,
        **observing.figures,
    )


def _withdraw_results(network: Network, output: str | None) -> None:
    """Only once the inputs are known to be good, or swapping two options would lose an input."""
    outputs = outputs_of_command()
    if output is not None:
        kind = dataclasses.replace(TENSORS, matches=lambda path: not _is_input_of(network, path))
        outputs.require_kind("output", kind, "note: it has the type and shape of the model's input")
    outputs.withdraw("output")
    outputs.withdraw("layers")


def _is_input_of(network: Network, path: Path) -> bool:
    """Whether the array in this file fits one of the model's inputs, and none of its outputs."""
    try:
        array = np.lib.format.open_memmap(path, "r")
    except Exception:  # It is an archive, or damaged. NumPy's header parser raises many kinds.
        return False
    inputs, outputs = (
        {(spec.shape, spec.dtype) for spec in specs} for specs in (network.inputs, network.outputs)
    )
    return (array.shape, array.dtype.name) in inputs - outputs


def _print_results(network: Network, inference: Inference) -> None:
    commands = f"{inference.records:,} command{'s' * (inference.records != 1)}"
    print_lines("", f"The NPU ran {commands} in {inference.cycles:,} cycles.")
    if inference.cpu_operators:
        print_lines(f"LiteRT ran {inference.cpu_operators:,} of the operators, on the CPU.")
    if inference.retries:
        print_lines(f"Retries after a reset or an engine's failure: {inference.retries:,}.")
    for spec, values in zip(network.outputs, inference.outputs, strict=True):
        print_lines(f"{spec.name}: {_summary(values)}")


def _summary(values: NDArray[Any]) -> str:
    shown = " ".join(map(str, values.flat[:SHOWN_VALUES])) + " ..." * (values.size > SHOWN_VALUES)
    return f"{shown} (largest at {values.argmax()})"
