"""A target that is described by its commands and rings. docs/rings.md is its guide."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

from ringcheck.checks.requirements import Requirement
from ringcheck.describe.commands import Command, Resource
from ringcheck.describe.rings import RingPair
from ringcheck.scenario import GENERIC_STEPS, Step
from ringcheck.target.commands.generator import CommandGenerator
from ringcheck.target.commands.ledger import Holding
from ringcheck.target.commands.rules import RING_RULES
from ringcheck.target.commands.session import CommandSession
from ringcheck.target.commands.steps import AwaitResults, Churn, Enqueue, HostAction, StopCollecting
from ringcheck.target.general_monitors import GENERAL_RULES
from ringcheck.target.generator import CaseGenerator
from ringcheck.target.interface import Target
from ringcheck.target.messages.steps import AwaitBoot, ProbeProgress


class RingTarget(Target):
    """Define `name`, `host_memory`, `commands` and `rings`."""

    commands: Mapping[str, Command] = MappingProxyType({})
    host_memory: range = range(0)
    """The memory that holds the rings, and from which the host allocates."""
    always_granted: Sequence[range] = ()
    """Parts of it that the device may write at any time, such as a status page."""
    never_allocated: Sequence[range] = ()
    """Parts of it in which the host puts no buffer."""
    fault_statuses: Collection[int] = ()
    """Those that only a fault of the hardware justifies, such as that of a timeout."""
    malformed_statuses: Collection[int] = ()
    """Those that only a command with a field outside its valid values may get."""
    step_types = (
        *GENERIC_STEPS,
        *(AwaitBoot, Enqueue, Churn, AwaitResults, StopCollecting, HostAction, ProbeProgress),
    )

    def __init_subclass__(cls) -> None:
        if cls.commands or "name" in vars(cls):
            _check_description(cls)
        cls.messages = cls.commands

    def rings(self, queue: Holding | None) -> RingPair:
        """Those of a queue that a command has made, or with None those of the first queue."""
        raise NotImplementedError

    def acknowledge(self) -> None:
        """Clear the host interrupt. With this defined, results are collected only at one."""

    def allocate(self, size_bytes: int) -> int:
        """The address of fresh memory, which is the device's until the next reset."""
        memory = self._session.allocate(size_bytes, is_granted=True)
        if memory is None:
            raise ValueError(f"host_memory has no room for {size_bytes:,} more bytes")
        return memory.start

    def wait_until(self, condition: Callable[[], object], what: str = "the awaited state") -> None:
        """Let time pass in `start` or a host action, for up to `boot_cycles`."""
        self._session.pause_until(condition, what)

    # For Ringcheck

    def open_session(self) -> CommandSession:
        self._session = CommandSession(self)
        return self._session

    def case_generator(self) -> CaseGenerator:
        return CommandGenerator(self)

    def queue_lines(self) -> list[str]:
        return self._session.queue_lines() if hasattr(self, "_session") else []

    @classmethod
    def protocol_requirements(cls) -> Iterable[Requirement]:
        return (*GENERAL_RULES, *RING_RULES)

    @classmethod
    def seed_steps(cls, step: Step) -> Iterable[Step]:
        return (cls.without_expectations(step),)

    @classmethod
    def without_expectations(cls, step: Step) -> Step:
        return replace(step, expect=None) if isinstance(step, Enqueue) else step

    @classmethod
    def simpler_steps(cls, step: Step) -> Iterable[Step]:
        if isinstance(step, Enqueue):
            for count in sorted({1, step.count // 2, step.count - 1} - {0}):
                yield replace(step, count=count)
            yield from (replace(step, wait=False), replace(step, size=None))
            yield from (replace(step, tag=None), replace(step, rewrite={}))
            for name in step.fields:
                if not isinstance(step.fields[name], str) or not step.fields[name].isidentifier():
                    yield replace(step, fields={n: v for n, v in step.fields.items() if n != name})


def _check_description(target: type[RingTarget]) -> None:
    commands, memory = target.commands, target.host_memory
    if not commands:
        raise ValueError("commands: is empty; describe at least one, as in docs/rings.md")
    is_mapping = isinstance(commands, Mapping)
    if not is_mapping or not all(isinstance(each, Command) for each in commands.values()):
        raise ValueError("commands: must map names to instances of Command")
    if not isinstance(memory, range) or not memory or memory.step != 1:
        raise ValueError("host_memory: must be a range of addresses")
    if target.rings is RingTarget.rings:
        raise ValueError(f"{target.__name__} defines no rings")
    if not all(
        isinstance(each, int) for each in (*target.fault_statuses, *target.malformed_statuses)
    ):
        raise ValueError("fault_statuses and malformed_statuses must be lists of numbers")
    makers: dict[Resource, Command] = {}
    for command in commands.values():
        if command.makes is not None:
            makers.setdefault(command.makes, command)

    def require_makable(command: Command, path: tuple[Resource, ...]) -> None:
        for resource in filter(None, (command.on, *command.handles.values())):
            if resource not in makers or resource in path:
                raise ValueError(f"commands: none can make the first {resource.name}")
            require_makable(makers[resource], (*path, resource))

    for name, command in commands.items():
        require_makable(command, ())
        made, related = command.makes, (command.on, *command.handles.values())
        if made and made.owner and made.owner not in related:
            cause = f"{name} makes a {made.name}, so it must go on its {made.owner.name} or use it"
            raise ValueError(f"commands: {cause}")
