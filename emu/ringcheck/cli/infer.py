"""`infer`: a TFLite model, through the rings and the firmware."""

import os
from dataclasses import asdict, replace
from pathlib import Path, PurePath
from typing import Any

import click
import numpy as np
from numpy.typing import NDArray

from ringcheck.cli.bundling import Bundles, bundle_options
from ringcheck.cli.file_kinds import SCENARIO, TENSORS
from ringcheck.cli.options import json_option, settings_options
from ringcheck.cli.outcome import show_result
from ringcheck.cli.output import ExitStatus, print_lines
from ringcheck.cli.output_files import Output, Outputs, WritingCommand
from ringcheck.cli.routes import print_operators, print_postprocessed, print_stages, profile_option
from ringcheck.cli.watching import debugger, gdb_option, recording_options, watched
from ringcheck.convert.artifact.conversion import ProfileChoice
from ringcheck.convert.artifact.loading import ModelKeys, load_network
from ringcheck.convert.network import Network
from ringcheck.debug.recording import Recording
from ringcheck.files import noting_reads
from ringcheck.scenario import Scenario, save_scenario
from ringcheck.target.bench import Bench
from ringcheck.target.settings import Settings
from ringcheck.targets.npu.model_scenario import model_scenario, require_traffic
from ringcheck.targets.npu.pipeline.description import load_description
from ringcheck.targets.npu.pipeline.planner import check_pipeline, input_shapes, with_cycles
from ringcheck.targets.npu.runtime.layer_timing import LayerTiming
from ringcheck.targets.npu.runtime.session import Inference
from ringcheck.targets.npu.runtime.tensor_files import is_npy, write_tensor, write_tensors
from ringcheck.targets.npu.steps.inference import Infer
from ringcheck.targets.npu.target import Npu
from ringcheck_protocol.errors import InputError

SHOWN_VALUES = 16


@click.command(cls=WritingCommand, takes_outputs=True)
@click.argument("model")
@settings_options("--image", "loads", "platform", "device_modules", "sanitize")
@click.option(
    "--input",
    "inputs",
    metavar="F",
    multiple=True,
    help="A .npy file for each input, or a PNG, JPEG or WAV file.",
)
@click.option("--signature", metavar="NAME", help="Which to run. [default: the first subgraph]")
@click.option("--output", metavar="F.npy|F.npz", type=Output(TENSORS), help="Save the outputs.")
@click.option(
    "--layers",
    metavar="F.npz",
    type=Output(TENSORS),
    help="Save every operator's output, by tensor index.",
)
@click.option(
    "--check/--no-check",
    "check_results",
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
@click.option("--key", metavar="KEY", help="The file of an encrypted model's key.")
@click.option("--trust", metavar="KEY.pub", help="Refuse a model that this key has not signed.")
@profile_option
@gdb_option
@recording_options()
@bundle_options
@json_option
def infer(
    model: str,
    settings: Settings,
    inputs: tuple[str, ...],
    signature: str | None,
    output: str | None,
    layers: str | None,
    scenario: str | None,
    key: str | None,
    trust: str | None,
    profile: str | None,
    gdb_port: int | None,
    recording: Recording,
    bundles: Bundles,
    outputs: Outputs,
    as_json: bool,
) -> ExitStatus:
    """Run a TFLite model, source or converted, or a pipeline file, on the emulated NPU."""
    if scenario is not None and not settings.check_results:  # It might expect a wrong result.
        raise click.UsageError("--save-scenario needs checked results, so it refuses --no-check")
    for path, suffixes in ((output, (".npy", ".npz")), (layers, (".npz",))):
        if path is not None and not path.lower().endswith(suffixes):
            raise InputError(f"{path}: must end in {' or '.join(suffixes)}")
    chip, keys = settings.load_platform(), ModelKeys.read(key, trust)
    with noting_reads() as profile_read:
        choice = ProfileChoice.on_platform(profile, chip)
    with noting_reads() as read:
        description = load_description(model)
        named, model = model, description.model
        try:
            given = list(map(description.read_input, inputs))
        except InputError:
            load_network(model, choice, keys=keys)  # A fault in the model is reported first.
            raise
        request = layers is not None, signature, input_shapes(given), keys
        network = load_network(model, choice, *request)
    setup = replace(settings, target=Npu).load(chip)
    postprocessing = description.steps(network.outputs)
    preprocessing = check_pipeline(description, network, given, inputs)
    operators = sum(len(stage.layers) for stage in network.stages)
    is_archive = output is not None and output.lower().endswith(".npz")
    if output is not None and not is_archive and len(network.outputs) != 1:
        raise InputError(f"{output}: the model has {len(network.outputs)} outputs: use a .npz file")
    if scenario is not None:
        require_traffic(network)
    _withdraw_results(outputs, network, output)

    repeat = settings.command_line(
        "infer",
        named,
        image=settings.image,
        input=inputs,
        signature=signature,
        layers=layers,
        no_check=not settings.check_results,
        key=key,
        trust=trust,
        profile=profile,
    )
    step = Infer(
        network,
        given,
        preprocessing,
        postprocessing,
        lambda has: load_network(model, choice.granting(has), *request),
    )
    timings, rows, stages = [], None, None
    with recording.record(setup.image, f"Inference of {PurePath(model).name}") as record:

        def observe(bench: Bench) -> None:
            timings.append(LayerTiming(bench.machine))
            record(bench)

        work = Scenario(Npu.name, (step,))
        result = watched(setup, observe, gdb_port).play(work, None, debugger(gdb_port, recording))
        recording.conclude(result, repeat)
    ended = None if result.failure else step.results[-1]
    inference = ended and ended.inference
    if ended and inference:
        plan = step.plans[-1]
        network = plan.network
        if output is not None and is_archive:
            write_tensors(output, {f"output{n}": each for n, each in enumerate(inference.outputs)})
        elif output is not None:
            write_tensor(output, inference.outputs[0])
        if layers is not None:
            write_tensors(layers, {str(index): each for index, each in inference.layers.items()})
        if scenario is not None:
            save_scenario(model_scenario(network, plan.inputs, inference, setup.origin), scenario)
        cycles = timings[-1].cycles(network, inference)
        rows = [
            {**row, "cycles": cycles.get(row["index"], 0)}
            for row in network.describe()["operators"]
            if row["index"] >= 0
        ]
        stages = [asdict(stage) for stage in with_cycles(ended, cycles).stages]
        if not as_json:
            print_operators(rows, ("outputs", "commands", "cycles"))
            _print_results(network, inference)
            if description.path or not input_shapes(given):
                print_stages(stages)
            for each, values in zip(plan.steps, ended.results, strict=True):
                print_postprocessed(each.name, values)
    bundle = None
    if result.failure is not None:
        from ringcheck.debug.bundle.manifest import InferWork

        members = [f"input{n}" + ".npy" * is_npy(path) for n, path in enumerate(inputs)]
        names = {"model.tflite": model, **dict(zip(members, inputs, strict=True))}
        names |= {"pipeline.toml": named} if description.path else {}
        files = {name: read[Path(os.path.abspath(path))] for name, path in names.items()}
        files |= {"profile.toml": next(iter(profile_read.values()))} if profile else {}
        kept = profile and "profile.toml", layers is not None, settings.check_results
        bundled = (
            InferWork(
                "model.tflite", members, *kept, signature, description.path and "pipeline.toml"
            ),
            files,
        )
        bundle = bundles.save(settings, setup, result, repeat, inference=bundled)
    return show_result(
        replace(result, details={key: result.details[key] for key in ("epoch", "log")}),
        setup.image,
        repeat,
        bundle,
        as_json,
        operators=operators,
        cpu_operators=network.cpu_operators,
        layers=rows,
        stages=stages,
        copies=ended and ended.copies,
        results=ended and ended.results,
        retries=inference and inference.retries,
        records=inference and inference.records,
        inference_cycles=inference and inference.cycles,
        **recording.figures,
    )


def _withdraw_results(outputs: Outputs, network: Network, output: str | None) -> None:
    """Only once the inputs are known to be good, or swapping two options would lose an input."""
    if output is not None:
        kind = replace(TENSORS, matches=lambda path: not _is_input_of(network, path))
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
    if not values.size:
        return f"empty, of shape {list(values.shape)}"
    shown = " ".join(map(str, values.flat[:SHOWN_VALUES])) + " ..." * (values.size > SHOWN_VALUES)
    return shown if values.dtype.kind in "cO" else f"{shown} (largest at {values.argmax()})"
