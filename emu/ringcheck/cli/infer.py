"""`infer`: a TFLite model, through the rings and the firmware."""

from pathlib import PurePath
from typing import Any

import click
from numpy.typing import NDArray

from ringcheck.cli.bundling import bundle_options
from ringcheck.cli.debugger import debuggable, gdb_option
from ringcheck.cli.observing import Observing, observing_options
from ringcheck.cli.options import (
    chosen_platform,
    image_or_reference,
    json_option,
    platform_option,
)
from ringcheck.cli.outcome import labelled, show_outcome
from ringcheck.cli.output import ExitStatus, command_line, print_lines, python_files
from ringcheck.cli.routes import print_operators, profile_file, profile_option
from ringcheck.convert.artifact import ProfileChoice, load_network
from ringcheck.files import require_distinct
from ringcheck.host.network import Network
from ringcheck.host.runtime import Inference
from ringcheck.host.tensor_files import read_tensor, write_tensor, write_tensors
from ringcheck.scenario import Origin, save_scenario
from ringcheck.verify.bench import Bench
from ringcheck.verify.exact_stop import stopping_exactly
from ringcheck.verify.inference import run_inference, unchecked_parts
from ringcheck.verify.layer_timing import LayerTiming
from ringcheck.verify.model_scenario import model_scenario, require_traffic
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
@click.option(
    "--check/--no-check",
    default=True,
    help="Recompute the results with the reference model. [default: check]",
)
@click.option(
    "--save-scenario",
    "scenario",
    metavar="F.toml",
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
    read_files = (model, platform, profile_file(profile), *inputs, *python_files())
    require_distinct((output, layers, scenario), (image, *read_files))
    if scenario is not None and not check:  # It might expect a wrong result.
        raise click.UsageError("--save-scenario needs checked results, so it refuses --no-check")
    for path, suffixes in ((output, (".npy", ".npz")), (layers, (".npz",))):
        if path is not None and not path.lower().endswith(suffixes):
            raise InputError(f"{path}: must end in {' or '.join(suffixes)}")
    chip = chosen_platform(platform)
    network = load_network(model, ProfileChoice.on_platform(profile, chip), layers is not None)
    arrays = [read_tensor(path) for path in inputs]
    bench = Bench(image_or_reference(image), chip, check_results=check)
    require_distinct((output, layers, scenario))  # Now with the files that those name.
    network.check_inputs(arrays, inputs)
    is_archive = output is not None and output.lower().endswith(".npz")
    if output is not None and not is_archive and len(network.outputs) != 1:
        raise InputError(f"{output}: the model has {len(network.outputs)} outputs: use a .npz file")
    if scenario is not None:
        require_traffic(network)

    timing, rows = LayerTiming(bench.machine), None
    outputs = (output, layers, scenario)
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
    with observing.record(
        bench.image, bench.machine, inputs=read_files, other_outputs=outputs, title=title
    ):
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
    unchecked = unchecked_parts(bench, network)
    status = show_outcome(
        outcome,
        bench.machine,
        bench.paging,
        repeat=repeat,
        as_json=as_json,
        image={"name": bench.image.name, "sha256": bench.image.sha256},
        unchecked=unchecked,
        operators=sum(len(stage.layers) for stage in network.stages),
        cpu_operators=network.cpu_operators,
        layers=rows,
        retries=inference and inference.retries,
        records=inference and inference.records,
        inference_cycles=inference and inference.cycles,
        **observing.figures,
    )
    if not as_json:
        print_lines(*labelled("image", [f"{bench.image.name} ({bench.image.sha256[:12]})"]))
        print_lines(*(f"  unchecked  {sentence}" for sentence in unchecked))
    return status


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
