"""`convert`: a TFLite model's route, and the model compiled for the NPU."""

import dataclasses
import re
from collections.abc import Sequence

import click

from ringcheck.cli.file_kinds import CONVERTED_MODEL
from ringcheck.cli.options import json_option, settings_options
from ringcheck.cli.output import ExitStatus, print_error, print_json, print_lines
from ringcheck.cli.output_files import Output, WritingCommand
from ringcheck.cli.routes import print_costs, print_operators, profile_option
from ringcheck.convert.artifact.container import is_artifact, parse_artifact, sealed, unsealed
from ringcheck.convert.artifact.conversion import Conversion, ProfileChoice
from ringcheck.convert.artifact.signing import read_signing_key
from ringcheck.convert.encryption import read_key
from ringcheck.convert.model import Shape
from ringcheck.convert.network import Network, check_input_shapes
from ringcheck.convert.packing import Packing
from ringcheck.convert.reader import MAX_MODEL_BYTES
from ringcheck.files import read_file, write_file
from ringcheck.target.settings import Settings
from ringcheck.targets.npu.pipeline.description import load_description
from ringcheck.targets.npu.runtime.cpu_fallback import CpuFallback
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.model_file import MODEL_FORMAT_VERSION


def _shapes(_context: click.Context, _option: click.Parameter, texts: Sequence[str]) -> list[Shape]:
    for text in texts:
        if not re.fullmatch(r"([0-9]{1,9}(,[0-9]{1,9})*)?", text):
            raise click.BadParameter(f"{text!r} is not sizes between commas, such as 4,28,28,1")
    return [tuple(map(int, filter(None, text.split(",")))) for text in texts]


@click.command(cls=WritingCommand)
@click.argument("model")
@click.option(
    "-o",
    "--output",
    metavar="F.tflite",
    type=Output(CONVERTED_MODEL),
    help="Without it, only the report is printed.",
)
@click.option(
    "--input-shape",
    "input_shapes",
    metavar="N,N,...",
    multiple=True,
    callback=_shapes,
    help="One for each input, to size its open axes. [default: as stored]",
)
@click.option(
    "--compress/--no-compress",
    default=None,
    help="Store the weights compressed. [default: if the model has 4-bit weights]",
)
@click.option("--encrypt", metavar="KEY", help="Compress the weights, and encrypt them with this.")
@click.option("--sign", metavar="KEY.pem", help="Sign the file with this Ed25519 private key.")
@profile_option
@click.option(
    "--platform", metavar="NAME|FILE", help="The chip to plan for. [default: the profile's]"
)
@settings_options("device_modules")
@json_option
def convert(
    model: str,
    output: str | None,
    input_shapes: list[Shape],
    compress: bool | None,
    encrypt: str | None,
    sign: str | None,
    profile: str | None,
    settings: Settings,
    as_json: bool,
) -> ExitStatus:
    """Say where a TFLite model's operators would run, and compile it for the NPU.

    MODEL may be a pipeline file, whose preprocessing contract is then stored with it.
    """
    if output is None and (encrypt, sign) != (None, None):
        raise click.UsageError("--encrypt and --sign need a file to write: add -o")
    if encrypt is not None and compress is False:
        raise click.UsageError("--encrypt always compresses, so it refuses --no-compress")
    description = load_description(model)
    model = description.model
    source = read_file(model, MAX_MODEL_BYTES)
    key = None if encrypt is None else read_key(encrypt)
    signing_key = None if sign is None else read_signing_key(sign)

    def signed(data: bytes) -> bytes:
        return data if signing_key is None else sealed(*unsealed(data, model).signed(signing_key))

    named = (description.path, profile, settings.platform, compress, key)
    has_choices = input_shapes or any(each is not None for each in named)
    if is_artifact(source) and output is not None and not has_choices:
        artifact = parse_artifact(source, model)
        if artifact.version < MODEL_FORMAT_VERSION:
            return _rewrite(signed(artifact.upgraded()), output, as_json)
        if signing_key is not None:
            return _rewrite(signed(source), output, as_json)
    choice = ProfileChoice.on_platform(
        profile, None if settings.platform is None else settings.load_platform()
    )
    choice = dataclasses.replace(choice, may_compress=compress is not False)
    packing = Packing(key) if compress or key else None
    conversion = Conversion(source, model, choice, input_shapes, packing=packing)
    check_input_shapes(model, conversion.inputs, input_shapes)
    contract = description.contract_for(conversion.inputs)
    if not as_json:
        print_lines(f"{model}: route for profile {conversion.origin.profile}", "")
        print_operators([dataclasses.asdict(each) for each in conversion.route.operators])
        if conversion.folded:
            listed = ", ".join(f"{index} ({name})" for index, name in conversion.folded.items())
            print_lines("", f"Folded into constants: {listed}.")
    network = dataclasses.replace(conversion.network(), contract=contract)
    report = {**dataclasses.asdict(conversion.origin), **network.describe()}
    report["folded"] = [{"index": at, "name": name} for at, name in conversion.folded.items()]
    if not as_json:
        print_costs(report)
    _warn_unless_cpu_can_run(network)
    if output is not None:
        data = signed(conversion.artifact(contract))
        write_file(output, data)
        if not as_json:
            print_lines("", f"Wrote {output}: {len(data):,} bytes.")
    if as_json:
        print_json({"status": "passed", "output": output, **report})
    return ExitStatus.PASSED


def _rewrite(data: bytes, output: str, as_json: bool) -> ExitStatus:
    write_file(output, data)
    if as_json:
        print_json(
            {"status": "passed", "output": output, **parse_artifact(data, output).describe()}
        )
    else:
        print_lines(f"Wrote {output}: the same commands, in format {MODEL_FORMAT_VERSION}.")
    return ExitStatus.PASSED


def _warn_unless_cpu_can_run(network: Network) -> None:
    """No refusal, since another runtime may have the user's own operators."""
    try:
        if network.cpu_stages:
            CpuFallback(network).close()
    except InputError as error:
        print_error(f"warning: {error.message}")
