"""Doing a bundle's work again, as the command that saved it did."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click

from ringcheck.cli.debugger import debuggable
from ringcheck.cli.options import chosen_platform, image_or_reference
from ringcheck.cli.output import device_modules, rtl_blocks, target_reference
from ringcheck.cli.replay_plan import Given, Observe, Plan, Played
from ringcheck.cli.rtl import with_rtl
from ringcheck.debug.bundle.archive import Bundle, load_bundle
from ringcheck.debug.bundle.gathering import PLATFORM_FOLDER, platform_files
from ringcheck.debug.bundle.manifest import ConformWork, InferWork, RunWork
from ringcheck.debug.bundle.unpacking import reading, unpack
from ringcheck.files import scratch_folder
from ringcheck.fuzz.choice import load_target_scenario, require_rings, suited_scenario
from ringcheck.machine.host_folder import HostFolder
from ringcheck.machine.image import Image, parse_image
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import Platform, load_platform
from ringcheck.machine.scene import keep_scene
from ringcheck.machine.user_devices import BlockTypes
from ringcheck.machine.verilog_keys import VerilogBlock
from ringcheck.scenario import Origin, Outcome, Scenario, Verdict
from ringcheck.tomlfile import quote
from ringcheck.verify.bench import Bench
from ringcheck.verify.console import quiet_console
from ringcheck.verify.exact_stop import stopping_exactly
from ringcheck.verify.free_run import run_freely
from ringcheck.verify.ring_target import RingOutcome, run_scenario
from ringcheck_firmware.reference import IMAGE_PATH
from ringcheck_protocol.errors import InputError

_Play = Callable[[Observe], Played]


def bundle_plan(path: Path, given: Given) -> Plan:
    bundle = load_bundle(path)
    manifest = bundle.manifest
    _require_absent(bundle, given)
    scratch = click.get_current_context().with_resource(scratch_folder())
    unpack(bundle, scratch)
    work = _Work(bundle, scratch, given)
    if manifest.run is not None:
        play = work.run(manifest.run)
    elif manifest.infer is not None:
        play = work.infer(manifest.infer)
    else:
        assert manifest.conform is not None
        play = work.conform(manifest.conform)

    def doubting(observe: Observe) -> Played:
        played = play(observe)
        return dataclasses.replace(played, outcome=played.outcome.doubted(_doubts(bundle)))

    return Plan(
        bundle.source,
        Origin(manifest.image.sha256, manifest.platform.name),
        work.image,
        work.platform,
        given.platform is None or _is_recorded(bundle, given.platform),
        given.repeat(path),
        doubting,
        manifest.failure,
    )


def _require_absent(bundle: Bundle, given: Given) -> None:
    absent = bundle.manifest.absent
    has_devices = device_modules() or given.platform is not None
    for option, names, is_given in (
        ("--device-module", absent.device_modules, has_devices),
        ("--target", [absent.target], target_reference() is not None),
        ("--host-folder", [absent.host_folder], given.host_folder is not None),
    ):
        if any(names) and not is_given:
            shown = ", ".join(quote(name) for name in names[:8] if name)
            raise InputError(
                f"{bundle.source}: was made with {option} {shown}, which a bundle only names",
                f"hint: give your own copy, with {option}",
            )


def _doubts(bundle: Bundle) -> tuple[str, ...]:
    absent, doubts = bundle.manifest.absent, []
    if absent.rtl is not None and rtl_blocks() is None:
        doubts.append(f"it failed with --rtl {quote(absent.rtl)}, and this run was on the models")
    if absent.transport is not None:
        doubts.append(
            f"it failed behind --transport {quote(absent.transport)}, not on the emulator"
        )
    return tuple(doubts)


def _is_recorded(bundle: Bundle, platform: str) -> bool:
    held = {name: data for name, data in bundle.files.items() if name.startswith(PLATFORM_FOLDER)}
    return sorted(held.values()) == sorted(platform_files(platform, device_modules()).values())


class _Work:
    """Each kind reads all its files at once, and returns what plays them."""

    def __init__(self, bundle: Bundle, folder: Path, given: Given) -> None:
        self._bundle, self._folder, self._given = bundle, folder, given
        self.image = self._load_image()
        self.platform = self._load_platform()

    def run(self, work: RunWork) -> _Play:
        if work.scenario is None:
            return partial(self._run_freely, work.max_instructions)
        if (reference := target_reference()) is not None:
            from ringcheck.fuzz.own.protocol import load_protocol

            load_protocol(reference)  # The user's code may read any file.
        with reading(self._bundle, self._folder):
            loaded = load_target_scenario(self._folder / work.scenario, reference)
        scenario = dataclasses.replace(loaded, source=self._name(work.scenario))
        scenario = suited_scenario(reference, scenario, self.image, self.platform)
        if reference is None:
            return partial(self._run_rings, scenario, work.max_instructions)
        return partial(self._run_own, reference, scenario, work.max_instructions)

    def infer(self, work: InferWork) -> _Play:
        from ringcheck.convert.artifact import ProfileChoice, load_network
        from ringcheck.host.tensor_files import read_tensor
        from ringcheck.verify.inference import run_inference

        with reading(self._bundle, self._folder):
            profile = None if work.profile is None else self._folder / work.profile
            choice = ProfileChoice.on_platform(profile, self.platform)
            network = load_network(self._folder / work.model, choice, work.keeps_layers)
            arrays = [read_tensor(str(self._folder / name)) for name in work.inputs]
            network.check_inputs(arrays, [self._name(name) for name in work.inputs])

        def play(observe: Observe) -> Played:
            bench = Bench(self.image, with_rtl(self.platform), check_results=work.checks_results)
            observe(bench.machine)
            once = partial(
                stopping_exactly, bench, lambda: run_inference(bench, network, arrays)[0]
            )
            return self._played(bench.machine, once)

        return play

    def conform(self, work: ConformWork) -> _Play:
        from ringcheck.verify.conformance.rigs import EmulatorRig
        from ringcheck.verify.conformance.runner import Grade, Run, select

        source, recorded = self._bundle.source, self._bundle.manifest.failure
        if self._given.gdb_port is not None:
            raise InputError(
                f"--gdb: cannot follow a conformance case, which {source} holds",
                "hint: unzip it, and replay its scenario/scenario.toml",
            )
        try:
            chosen = select(work.only)
        except InputError as error:
            raise InputError(f"{source}: {error.message}") from None

        def play(observe: Observe) -> Played:
            rig = EmulatorRig(self.image, with_rtl(self.platform), observe)
            findings = Run(rig).findings(chosen)
            breaches = [each.breach for each in findings if each.grade is Grade.FAILED]
            broken = {each.failure.requirement: each for each in breaches if each}
            if breach := broken.get(recorded.requirement) or next(iter(broken.values()), None):
                return Played(
                    Outcome(Verdict.FAILED, breach.failure, (), ()), breach.scene, breach.log
                )
            gaps = (each for each in findings if each.grade in (Grade.SKIPPED, Grade.UNTESTED))
            doubts = tuple(f"{f.requirement.id} was {f.grade.value}, as {f.reason}" for f in gaps)
            return Played(Outcome(Verdict.PASSED, None, (), ()).doubted(doubts), None, ())

        return play

    def _run_rings(self, scenario: Scenario, limit: int | None, observe: Observe) -> Played:
        require_rings(self.platform)
        bench = Bench(self.image, with_rtl(self.platform), max_instructions=limit)
        observe(bench.machine)
        once = partial(stopping_exactly, bench, partial(run_scenario, bench, scenario))
        return self._played(bench.machine, once)

    def _run_own(
        self, reference: str, scenario: Scenario, limit: int | None, observe: Observe
    ) -> Played:
        from ringcheck.fuzz.own.fuzz_target import OwnFuzzTarget
        from ringcheck.fuzz.own.protocol import load_protocol

        protocol = load_protocol(reference)
        target = OwnFuzzTarget(protocol, self.image, with_rtl(self.platform), observe)
        session = target.new_session(scenario.seed)
        session.max_instructions = limit
        return self._played(session.machine, partial(target.play, session, scenario))

    def _run_freely(self, limit: int | None, observe: Observe) -> Played:
        machine, path = Machine(with_rtl(self.platform)), self._given.host_folder
        machine.load(self.image)
        observe(machine)
        folder = None if path is None else HostFolder(path)
        return self._played(machine, partial(run_freely, machine, limit, None, folder))

    def _played(self, machine: Machine, work: Callable[[], Outcome]) -> Played:
        console = quiet_console(machine)
        outcome = debuggable(self._given.gdb_port, machine, work)
        log = outcome.log if isinstance(outcome, RingOutcome) else console.text.splitlines()
        return Played(outcome, keep_scene(machine) if outcome.failure else None, log)

    def _name(self, member: str) -> str:
        return f"{self._bundle.source}: {member}"

    def _load_image(self) -> Image:
        record, other = self._bundle.manifest.image, self._given.image
        if other is not None:
            image = image_or_reference(other)
            is_raw = image.container == "raw"
            return parse_image(image.data, other, record.load_address) if is_raw else image
        data, name = self._bundle.files[record.file], self._name(record.file)
        if data == IMAGE_PATH.read_bytes():
            name = str(IMAGE_PATH)
        elif self._given.gdb_port is not None:  # The debugger opens the file itself.
            name = str(self._folder / record.file)
        return parse_image(data, name, record.load_address)

    def _load_platform(self) -> Platform:
        if self._given.platform is not None:
            return chosen_platform(self._given.platform)
        member, block_types = self._bundle.manifest.platform.file, BlockTypes(device_modules())
        with reading(self._bundle, self._folder):
            platform = load_platform(self._folder / member, block_types)
        for block in platform.blocks.values():
            if block.block_type is VerilogBlock:
                raise InputError(
                    f"{self._name(member)}: block {block.name} is Verilog, which can run any"
                    " program, and so is never taken from a bundle",
                    "hint: give your own copy, with --platform FILE and --rtl",
                )
        return dataclasses.replace(platform, source=self._name(member))
