"""Choosing the protocol: the rings, or the one that `--target MODULE:NAME` names.

A reference is a plain string, so any process that can import it makes the same target.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from ringcheck.files import StrPath
from ringcheck.scenario import Scenario, Target, check_scenario, load_scenario
from ringcheck.scenario.storage import FORMAT_NAME, FORMAT_VERSION
from ringcheck.tomlfile import load_toml, quote
from ringcheck.verify.ring_target import RING_TARGET
from ringcheck_protocol.errors import InputError

if TYPE_CHECKING:
    from ringcheck.fuzz.target import FuzzTarget
    from ringcheck.machine.image import Image
    from ringcheck.machine.machine import Machine
    from ringcheck.machine.platform import Platform


def make_target(
    reference: str | None,
    image: Image,
    platform: Platform,
    observe: Callable[[Machine], None] | None = None,
) -> FuzzTarget:
    """`observe` is called with each new machine."""
    if reference is not None:
        from ringcheck.fuzz.own.fuzz_target import OwnFuzzTarget
        from ringcheck.fuzz.own.protocol import load_protocol

        return OwnFuzzTarget(load_protocol(reference), image, platform, observe)
    from ringcheck.fuzz.ring import RingFuzzTarget

    require_rings(platform)
    return RingFuzzTarget(image, platform, observe)


def suited_scenario(
    reference: str | None, scenario: Scenario, image: Image, platform: Platform
) -> Scenario:
    """A finding of another build, with the timing at which this one fails, if there is one."""
    if scenario.origin is None or scenario.origin.image_sha256 == image.sha256:
        return scenario
    from ringcheck.fuzz.replaying import suited
    from ringcheck.machine.verilog_keys import VerilogBlock

    # The search needs snapshots, and so the models. A user's Verilog has none.
    if any(spec.block_type is VerilogBlock for spec in platform.blocks.values()):
        return scenario
    target = make_target(reference, image, platform)
    check_scenario(scenario, target.scenario_target, platform)
    return suited(target, scenario)


def scenario_target(reference: str | None) -> Target:
    """The protocol's steps, for work that needs no image."""
    if reference is None:
        return RING_TARGET
    from ringcheck.fuzz.own.protocol import load_protocol

    return load_protocol(reference).scenario_target


def require_rings(platform: Platform) -> None:
    """Refuse a platform that is made for a protocol which no option has supplied."""
    if platform.target not in (None, RING_TARGET.name):
        raise _missing_option(platform.source, str(platform.target))


def load_target_scenario(path: StrPath, reference: str | None) -> Scenario:
    """The file only names its target. Nothing but the option can cause an import."""
    try:
        if reference is None:
            return load_scenario(path, RING_TARGET)
        from ringcheck.fuzz.own.protocol import load_protocol

        return load_scenario(path, load_protocol(reference).scenario_target)
    except InputError:
        if reference is None:
            name = load_toml(path, FORMAT_NAME, FORMAT_VERSION).string("target").strip()
            if name.lower() != RING_TARGET.name:
                raise _missing_option(str(path), name) from None
        raise


def _missing_option(source: str, name: str) -> InputError:
    return InputError(
        f'{source}: target: is {quote(name)}, and only "{RING_TARGET.name}" is built in',
        "hint: add --target MODULE:NAME or --target FILE.py:NAME, for the class that defines it",
    )
