"""The scenario type, its steps, and the targets that give steps their meaning."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, TypeVar

from ringcheck.machine.image import Image, LoadedFile
from ringcheck.machine.platform import Platform
from ringcheck.scenario.signature import Signature
from ringcheck.tomlfile import quote, suggestion
from ringcheck_protocol.frozen import frozen

MAX_STEPS = 20_000

_NAME = re.compile(r"[a-z_][a-z0-9_-]{0,39}")
_S = TypeVar("_S", bound="Step")


class StepError(Exception):
    """A step cannot be played as it is written. `check_scenario` adds the file and the step."""

    def __init__(self, key: str, cause: str, *notes: str) -> None:
        super().__init__(key, cause, *notes)
        self.key = key
        self.cause = cause
        self.notes = notes


@frozen
class Step(ABC):
    """One action. A subclass is a frozen dataclass whose fields are declared with `keys.key`."""

    action: ClassVar[str]
    """Its name in a file. It is empty for a step that only Python makes."""
    is_hostile: ClassVar[bool] = False
    """Whether it breaks the host's side of the protocol. No finding keeps one that it can lose."""
    is_slow: ClassVar[bool] = False
    """Whether it takes seconds. Shrinking then tries first to do without it."""

    @property
    def own_cycles(self) -> int:
        """The time that the step asks for, beyond what its session allows any step."""
        return 0

    def check(self, scope: Scope) -> None:  # noqa: B027 (optional)
        """Raise StepError if it cannot follow the steps before it. Then note what it names."""

    @abstractmethod
    def play(self, session: Any) -> None: ...


@frozen
class StepSet:
    """The steps that one target's scenarios may have."""

    name: str
    steps: tuple[type[Step], ...]
    opening: Step
    """Played first, unless the scenario begins with a step of the same type."""
    messages: Mapping[str, Any] = field(default_factory=dict)
    """Those that a `send` step may name."""
    host_actions: Collection[str] = ()

    def scope(self, platform: Platform | None) -> Scope:
        """Before the first step."""
        return Scope(platform, self.messages, host_actions=self.host_actions)


@frozen
class Origin:
    """What a scenario was recorded on. It may be played on anything."""

    image_sha256: str
    platform: str
    loads: tuple[LoadedFile, ...] = ()

    @classmethod
    def of(cls, image: Image, platform: str) -> Origin:
        return cls(image.sha256, platform, image.loaded_files)

    def has_image(self, image: Image) -> bool:
        """Whether this is the recorded image, with the recorded `loads`."""
        return self.image_sha256 == image.sha256 and set(self.loads) == set(image.loaded_files)


@frozen
class Scenario:
    target: str
    steps: tuple[Step, ...]
    description: str = ""
    seed: int = 0
    origin: Origin | None = None
    source: str = field(default="scenario", compare=False)
    """What messages call it."""
    fragile: bool = False
    """Whether what it shows hangs on the timing or the layout of the image that it was found on."""
    signature: Signature | None = None
    """Of the failure that it was saved for."""

    def doubts_on(self, image: Image) -> tuple[str, ...]:
        """Why it would prove nothing to pass on this image."""
        if not self.fragile or self.origin is None or self.origin.has_image(image):
            return ()
        return (
            "it hangs on the timing or layout of another image, so this one may only have dodged "
            "it; only a replay on Python models can try other timings",
        )


@dataclass
class Scope:
    """What the steps so far have named. `platform` is None while it is unknown."""

    platform: Platform | None = None
    messages: Mapping[str, Any] = field(default_factory=dict)
    step_count: int = 0
    makers: dict[str, Step] = field(default_factory=dict)
    freed: set[str] = field(default_factory=set)
    host_actions: Collection[str] = ()
    marked: tuple[Step, ...] | None = None
    """A `mark` that has had no `repeat` yet, and the steps since."""

    def copy(self) -> Scope:
        return replace(self, makers=dict(self.makers), freed=set(self.freed))

    def admit(self, step: Step) -> None:
        step.check(self)
        self.step_count += 1
        if self.marked is not None:
            self.marked += (step,)

    def define(self, name: str, maker: Step) -> None:
        if not _NAME.fullmatch(name):
            raise StepError(
                "name",
                f"{quote(name)} is not a name",
                "hint: use up to 40 letters, digits, - and _, starting with a letter",
            )
        if name in self.makers:
            raise StepError("name", f"{quote(name)} is already taken")
        self.makers[name] = maker

    def find(self, key: str, name: str, *kinds: type[_S], may_be_freed: bool = False) -> _S:
        """The step that made this name, which must be of one of these kinds."""
        maker = self.makers.get(name)
        if not isinstance(maker, kinds):
            wanted = " or ".join(kind.action for kind in kinds)
            known = [other for other, step in self.makers.items() if isinstance(step, kinds)]
            cause = f"no earlier {wanted} step is named {quote(name)}"
            raise StepError(key, cause, suggestion(name, known))
        if name in self.freed and not may_be_freed:
            raise StepError(key, f"{quote(name)} has been freed")
        return maker
