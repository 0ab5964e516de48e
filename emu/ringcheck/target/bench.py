"""The one way to play a scenario: a `Setup` says on what, and a `Bench` is one chip made to it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from ringcheck.checks.reporter import Reporter
from ringcheck.checks.requirements import Requirement
from ringcheck.checks.sanitizers.findings import SANITIZER_RULES
from ringcheck.checks.sanitizers.monitor import SanitizerMonitor
from ringcheck.machine.crash_state import CrashState, keep_crash_state
from ringcheck.machine.image import Image
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import Platform
from ringcheck.scenario import Origin, Outcome, Player, Scenario, StepSet, check_scenario
from ringcheck.scenario.session import LineListener
from ringcheck.target.chip import Chip, ChipSession
from ringcheck.target.declaration import declaration_of
from ringcheck.target.hooks import call_hook, device_state
from ringcheck.target.messages.steps import AwaitBoot
from ringcheck.target.polling import PollingSession
from ringcheck.target.transport import EmulatedTransport, Transport
from ringcheck.text import counted
from ringcheck.tomlfile import quote
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

if TYPE_CHECKING:
    from ringcheck.target.interface import Target


@frozen
class RunResult(Outcome):
    """An outcome, with what the chip showed at the end."""

    counts: Mapping[str, int] = field(default_factory=dict)
    """`instructions`, `cycles`, and those of the target."""
    counters: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    """By block."""
    details: Mapping[str, Any] = field(default_factory=dict)
    """The target's keys for `--json`."""
    log: Sequence[str] = ()
    """The firmware's own. Its lines may hold any character."""
    device: dict[str, Any] | None = None
    """After a failure, as is `crash_state`."""
    crash_state: CrashState | None = None


Debugger = Callable[["Bench", Callable[[], RunResult]], RunResult]


@frozen
class Setup:
    """A target, an image and a platform, loaded. `Settings.open` makes one."""

    target: type[Target]
    image: Image
    platform: Platform
    max_instructions: int | None = None
    monitors: bool = True
    check_results: bool = True
    """Whether the monitors make the checks that recompute results, which are slow."""
    host_folder: str | None = None
    board: Transport | None = None
    """In place of the emulator."""
    observe: Callable[[Bench], None] | None = None
    """Called with each new bench, before anything has run."""
    platform_copy: str | None = None
    """What findings call the platform, in place of its name."""
    console_input: bytes = field(default=b"", repr=False)
    """What the UART and semihosting read."""
    sanitize: bool | None = None
    """By default, as the target's `sanitizes` says. They are off whenever the monitors are."""

    def __post_init__(self) -> None:
        wanted, name = self.platform.target, self.step_set.name
        if wanted is not None and wanted.lower() != name:
            raise InputError(
                f"{self.platform.source}: target: is {quote(wanted)}, and"
                f" {declaration_of(self.target).place} is {quote(name)}",
                "hint: name the target's chip, with --platform FILE",
            )

    @property
    def step_set(self) -> StepSet:
        return declaration_of(self.target).step_set

    @property
    def origin(self) -> Origin:
        return Origin.of(self.image, self.platform_copy or self.platform.name)

    @property
    def variants(self) -> tuple[Setup, ...]:
        """The same on each of the platform's variants."""
        others = self.platform.variants if self.board is None else ()
        return tuple(replace(self, platform=each, platform_copy=None) for each in others)

    def play(
        self,
        scenario: Scenario,
        on_line: LineListener | None = None,
        debugger: Debugger | None = None,
    ) -> RunResult:
        """Play on a new chip. Only bad input raises: a failure of the firmware is returned.

        Monitors hear of loads and stores in batches, by when the controller has run on. So a run
        that fails at one is repeated, to stop at that very access.
        """
        bench = Bench(self)

        def work() -> RunResult:
            return bench.play(scenario, on_line)

        result = work() if debugger is None else debugger(bench, work)
        if result.crash_state is not None and result.crash_state.is_late:
            again = Bench(self)
            again.machine.debug.report_at_once()
            return again.play(scenario)
        return result


class Bench:
    """A chip at power-on, with its target and monitors. A snapshot of it holds all the host."""

    session: ChipSession
    """Set by `begin`."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        declaration = declaration_of(setup.target)
        declaration.as_loaded.restore()
        self.chip: Chip = Chip(setup, setup.board or _power_up(setup))
        self.target: Target = declaration.instantiate(self.chip)
        self.chip.host_keys.finish()
        if setup.monitors and setup.board is None:
            declaration.ask(self.target, "attach_monitors", self.chip.emulated.reporter)
        if setup.observe is not None:
            setup.observe(self)

    @property
    def machine(self) -> Machine:
        return self.chip.emulated.machine

    def begin(self, seed: int = 0, source: str = "scenario") -> Player:
        """Open a session, for a caller that plays step by step. Errors name the `source`."""
        self.session = call_hook(self.target, "open_session")
        self.session.seed = seed
        if not isinstance(self.session, PollingSession):
            _check_own_session(self.target)
        return Player(self.setup.step_set, self.session, source)

    def play(self, scenario: Scenario, on_line: LineListener | None = None) -> RunResult:
        """Check a whole scenario, and play it. `on_line` gets the account as it comes."""
        setup = self.setup
        check_scenario(scenario, setup.step_set, None if setup.board else setup.platform)
        player = self.begin(scenario.seed, scenario.source)
        self.session.on_line = on_line
        player.play(scenario.steps)
        return self.result(player.finish().doubted(scenario.doubts_on(setup.image)))

    def result(self, outcome: Outcome) -> RunResult:
        """Read what the chip shows, once its player has finished."""
        session, machine, has_failed = self.session, self.chip.machine, bool(outcome.failure)
        session.flush()
        counts = {"instructions": machine.instructions, "cycles": machine.now} if machine else {}
        if machine and (unread := machine.console_input.remaining_bytes):
            given = counted(len(self.setup.console_input), "bytes")
            note = f"console input: the firmware left {unread:,} of {given} unread"
            outcome = replace(outcome, unchecked=(*outcome.unchecked, note))
        return RunResult(
            **vars(outcome),
            counts=counts | session.counts(),
            counters=machine.counters() if machine else {},
            details=session.details(),
            log=tuple(call_hook(self.target, "firmware_log")),
            device=device_state(self.target) if has_failed else None,
            crash_state=keep_crash_state(machine) if machine and has_failed else None,
        )


def _check_own_session(target: Target) -> None:
    """For a target that does without the default session, and so without its monitors."""
    declaration = declaration_of(type(target))
    if isinstance(target.opening_step, AwaitBoot):
        raise InputError(f"{declaration.place}: has a session of its own, but no opening_step")
    for name in ("stack", "dma_reads", "dma_writes"):
        if declaration.gives(target, name) and target.chip.machine is not None:
            target.chip.emulated.reporter.note_off(f"{name}: only the default session checks it")


def _power_up(setup: Setup) -> EmulatedTransport:
    target = setup.target
    sanitizes = setup.monitors and (target.sanitizes if setup.sanitize is None else setup.sanitize)
    machine = Machine(setup.platform, setup.console_input, sanitizes)
    machine.load(setup.image, by_host=target.host_loads_image)
    reporter = Reporter(machine, partial(_requirements, target))
    transport = EmulatedTransport(reporter, setup.max_instructions, setup.monitors)
    if sanitizes:
        transport.read = SanitizerMonitor(reporter, setup.image).read
    elif setup.monitors and target.sanitizes:
        reporter.note_off("the firmware's use of memory: the sanitizers are off")
    return transport


def _requirements(target: type[Target]) -> tuple[Requirement, ...]:
    return (*call_hook(target, "protocol_requirements"), *SANITIZER_RULES)
