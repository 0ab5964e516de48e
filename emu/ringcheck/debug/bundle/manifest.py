"""What a bundle says of its failure, and of the work that led to it."""

import dataclasses
import json
from typing import Annotated, Any, NoReturn

import msgspec

from ringcheck.machine.image import MAX_LOADS
from ringcheck.scenario import Failure
from ringcheck.scenario.signature import UNRECORDED
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

FORMAT_NAME = "ringcheck-bundle"
FORMAT_VERSION = 2
"""It adds `loads`, `run.console_input`, `infer.signature` and `infer.pipeline`.

A bundle with none of them is saved as version 1.
"""

_Row = dict[str, int | str | bool | None]
PostMortemJson = dict[str, str | _Row | list[_Row] | None]


@frozen
class ImageRecord:
    name: str
    """As it was given."""
    file: str
    """Like every file that the manifest names, a member of the bundle."""
    sha256: str
    load_address: Annotated[int, msgspec.Meta(ge=0, le=0xFFFF_FFFF)] | None


@frozen
class PlatformRecord:
    name: str
    file: str


@frozen
class RunWork:
    scenario: str | None
    """None on a platform with no target."""
    max_instructions: Annotated[int, msgspec.Meta(ge=1, le=1 << 62)] | None
    console_input: str | None = None
    """The member that holds it."""


@frozen
class InferWork:
    """An inference. Its files are named as members of the bundle."""

    model: str
    inputs: list[str]
    profile: str | None
    keeps_layers: bool
    checks_results: bool
    signature: str | None = None
    pipeline: str | None = None


@frozen
class ConformWork:
    only: list[str]
    stimulus: str | None
    """The steps of the failing case, for people. The case itself also holds its checks."""


@frozen
class Absent:
    """What the work used that is only named: code, a board, and the host's files."""

    device_modules: list[str]
    target: str | None
    rtl: str | None
    transport: str | None
    host_folder: str | None


@frozen(kw_only=True)
class Manifest:
    """Exactly one of `run`, `infer` and `conform` is set."""

    versions: dict[str, str]
    command: str
    """For people. It is never run."""
    image: ImageRecord
    loads: Annotated[tuple[ImageRecord, ...], msgspec.Meta(max_length=MAX_LOADS)] = ()
    platform: PlatformRecord
    run: RunWork | None = None
    infer: InferWork | None = None
    conform: ConformWork | None = None
    absent: Absent
    failure: Failure
    report: list[str]
    """The failure and the machine, as the terminal showed them."""
    post_mortem: PostMortemJson | None
    account: list[str]
    log: list[str]
    """The firmware's log, or else its console."""
    device: dict[str, Any] | None
    """From the target's `dump_device_state`."""
    target: str = "ring"
    """Its name. Where that is not stored, only the NPU's bundles have a `device`."""


def encode_manifest(manifest: Manifest) -> bytes:
    has_more_inputs = (
        manifest.loads
        or (manifest.run and manifest.run.console_input)
        or (manifest.infer and (manifest.infer.signature is not None or manifest.infer.pipeline))
    )
    heading = {"format": FORMAT_NAME, "version": FORMAT_VERSION if has_more_inputs else 1}
    return json.dumps(heading | dataclasses.asdict(manifest), indent=1).encode() + b"\n"


def decode_manifest(data: bytes, place: str) -> Manifest:
    """Keys that it does not know are passed over, so a version can gain some."""
    try:
        document = json.loads(data, parse_float=_refuse, parse_constant=_refuse)
    except RecursionError:
        raise InputError(f"{place}: is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{place}: is not valid: {error}") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT_NAME:
        raise InputError(f"{place}: does not say that it is a {FORMAT_NAME} file")
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise InputError(f"{place}: version: must be a whole number from 1")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{place}: version: is {version}, and this Ringcheck reads versions up to"
            f" {FORMAT_VERSION}",
            "hint: upgrade Ringcheck",
        )
    if isinstance(failure := document.get("failure"), dict):
        failure.setdefault("signature", dataclasses.asdict(UNRECORDED))
    try:
        manifest = msgspec.convert(document, Manifest)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise InputError(f"{place}: is not valid: {str(error)[:200]}") from None
    if [manifest.run, manifest.infer, manifest.conform].count(None) != 2:
        raise InputError(f"{place}: must have exactly one of run, infer and conform")
    return manifest


def _refuse(number: str) -> NoReturn:
    raise ValueError(f"{number[:40]} is not a whole number")
