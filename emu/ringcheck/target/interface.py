"""The one interface between Ringcheck and a protocol. docs/own-protocol.md is its guide."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from enum import Flag
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from ringcheck.scenario import GENERIC_STEPS, Failure, Fault, Step
from ringcheck.target.general_monitors import GENERAL_RULES
from ringcheck.target.messages.generator import MessageGenerator
from ringcheck.target.messages.session import MessageSession
from ringcheck.target.messages.steps import AwaitBoot, ProbeProgress, Send
from ringcheck.tomlfile import MAX_WORD
from ringcheck_protocol.errors import InputError

if TYPE_CHECKING:
    from ringcheck.checks.reporter import Reporter
    from ringcheck.checks.requirements import Requirement
    from ringcheck.conformance.case import Case
    from ringcheck.conformance.probe import Probe
    from ringcheck.debug.bundle.manifest import InferWork
    from ringcheck.debug.gdb.monitor import MonitorCommand
    from ringcheck.debug.timeline.routing import Tracker
    from ringcheck.debug.timeline.trace_writer import TraceWriter
    from ringcheck.machine.image import Image, Segment
    from ringcheck.machine.machine import Machine
    from ringcheck.machine.platform import Platform
    from ringcheck.scenario import Player
    from ringcheck.target.chip import Chip, ChipSession
    from ringcheck.target.generator import CaseGenerator


class Target:
    """A protocol, as its host sees it. Each chip gets an instance, which snapshots restore.

    Define `name`, `messages`, `send` and `receive`, or else `name` and a session of your own.
    """

    name: str
    """What scenarios and platform files call it."""

    def __init__(self, chip: Chip) -> None:
        self.chip = chip

    # Messages, which the default session sends one at a time

    messages: Mapping[str, Any] = MappingProxyType({})
    """A construct definition for each kind of message, by name."""
    faults: Collection[str] | None = None
    """Those that the fuzzer may inject. By default, all that the platform's blocks have."""
    boot_cycles: int = 1_000_000
    result_cycles: int = 1_000_000
    stack: range | None = None
    dma_reads: Sequence[range] | None = None
    dma_writes: Sequence[range] | None = None
    demand_paged: Sequence[range] = ()
    """Where a fetch or load may fault, for the firmware to page it in."""

    def start(self) -> None:
        """Do the host's part of a boot: at power-on, and at each reset."""

    def is_ready(self) -> bool:
        """Whether the firmware has booted."""
        return True

    def send(self, message: bytes) -> None:
        """Deliver a message, which may be any bytes."""
        raise NotImplementedError

    def receive(self) -> Any:
        """Take a result from the chip, or return None if there is none."""
        raise NotImplementedError

    def check(self, message: bytes, result: Any) -> None:
        """Raise CheckFailed unless this result, and all else that the message did, is right."""

    # Files

    default_image: Path | None = None
    """The firmware for a command that names none."""
    default_image_sources: Path | None = None
    """The folder that the relative paths in its debug information start from."""
    default_scenario: Path | None = None
    """What `run` plays if it is given none."""
    host_loads_image: bool = False
    """Whether the session puts the image in memory. If not, it is there from power-on."""

    # Steps, session and monitors

    sanitizes: bool = True
    """Whether the sanitizers are on, where no option says."""
    step_types: tuple[type[Step], ...] = (*GENERIC_STEPS, AwaitBoot, Send, ProbeProgress)
    """The actions that its scenarios may have."""
    opening_step: Step = AwaitBoot()
    """Played first, unless a scenario begins with a step of the same type."""
    progress_step_type: type[Step] = ProbeProgress
    """The step that withdraws every fault, and then checks that fresh work completes."""

    def open_session(self) -> ChipSession:
        """The object that steps act on. It is made before the firmware has run."""
        return MessageSession(self)

    def attach_monitors(self, reporter: Reporter) -> None:
        """Listen to the machine's events. The default session adds the general monitors."""

    # Generating and shrinking

    def case_generator(self) -> CaseGenerator:
        """The source of the fuzzer's steps. The firmware has booted."""
        return MessageGenerator(self)

    @classmethod
    def seed_steps(cls, step: Step) -> Iterable[Step]:
        """A stored step, without any expectation that changing the steps around it would break."""
        return (step,)

    @classmethod
    def simpler_steps(cls, step: Step) -> Iterable[Step]:
        """Plainer forms of a step, the boldest first. None may lead back to it, or break a duty."""
        if isinstance(step, Send):
            yield replace(step, rewrite={})
            for name in step.fields:
                yield replace(step, fields={n: v for n, v in step.fields.items() if n != name})

    @classmethod
    def scaled_step(cls, step: Step, factor: float) -> Step:
        """The step with any duration in it, other than a delay, this many times as long."""
        if isinstance(step, Fault) and step.fault.startswith("late"):
            return replace(step, amount=min(int(step.amount * factor), MAX_WORD))
        return step

    @classmethod
    def depends_on_layout(cls, failure: Failure) -> bool:
        """Whether a failure may come and go with where the linker puts code."""
        return False

    # Sweeps

    @classmethod
    def setup_step_count(cls, steps: Sequence[Step]) -> int:
        """How many of a scenario's first steps only prepare, and so are not swept."""
        return 0

    @classmethod
    def closing_steps(cls, steps: Sequence[Step]) -> Iterable[Step]:
        """The check of progress to follow these steps."""
        return (cls.progress_step_type(),)

    @classmethod
    def without_expectations(cls, step: Step) -> Step:
        """The step as it is played after an injected reset, which may undo earlier work."""
        return step

    # Conformance

    boot_requirement: str = "BOOT"
    """The ID of the requirement that a device breaks if it never comes up."""

    @classmethod
    def protocol_requirements(cls) -> Iterable[Requirement]:
        """In the order of the reports. By default, the rules of the general monitors."""
        return GENERAL_RULES

    @classmethod
    def conformance_cases(cls) -> Iterable[Case]:
        """Functions made with `ringcheck.case`. The general rules have cases already."""
        return ()

    def conformance_probe(self, player: Player) -> Probe | None:
        """A subclass of `Probe`, for cases that share helpers."""
        return None

    def offered_features(self) -> Flag | None:
        """Of the booted device. A case that needs another is skipped."""
        return None

    # Mutation

    @classmethod
    def repair_checksums(cls, image: Image) -> Iterable[Segment]:
        """The bytes to write, by load address, so that an image with changed code is accepted."""
        return ()

    # Debugging

    def firmware_log(self) -> Sequence[str]:
        """The firmware's latest lines. By default, the console's."""
        return self.chip.console.text.splitlines()

    def queue_lines(self) -> Sequence[str]:
        """What the host knows of its queues, for `monitor queues` in gdb and for fault bundles."""
        return ()

    def dump_device_state(self) -> dict[str, Any] | None:
        """What the host can read of a failed device, as plain data for a fault bundle."""
        lines = list(self.queue_lines())
        return {"queues": lines} if lines else None

    @classmethod
    def explain_device_state(cls, state: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
        """For `inspect`: lines to print, and keys to add to its JSON. Any data may be there."""
        if list(state) == ["queues"] and isinstance(state["queues"], list):
            return ["", "The queues:", *(f"  {line}" for line in state["queues"])], {}
        return [f"  {name}: {value}" for name, value in state.items()], {}

    @classmethod
    def timeline_trackers(cls, writer: TraceWriter, machine: Machine) -> Sequence[Tracker]:
        """What draws the host's tracks. With none, its register writes are shown."""
        return ()

    @classmethod
    def debugger_commands(cls) -> Iterable[MonitorCommand]:
        """More `monitor` commands for gdb. One may replace a built-in command."""
        return ()

    @classmethod
    def linked_segments(cls, image: Image) -> Iterable[Segment]:
        """The image's parts at the addresses where they run, for code that is not resident."""
        return image.linked_segments()

    @classmethod
    def bundled_inference(cls, work: InferWork, folder: Path, platform: Platform) -> Step:
        """The step that repeats an inference, from a fault bundle's files in this folder."""
        raise InputError(f'target "{cls.name}": runs no models')
