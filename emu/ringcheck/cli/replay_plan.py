"""What `replay` knows of a finding or a fault bundle before it plays it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ringcheck.cli.outcome import labelled
from ringcheck.cli.output import command_line
from ringcheck.cli.tested import Tested
from ringcheck.machine.image import Image
from ringcheck.machine.machine import Machine
from ringcheck.machine.platform import Platform
from ringcheck.machine.scene import Scene
from ringcheck.scenario import Failure, Origin, Outcome
from ringcheck.scenario.signature import UNRECORDED

Observe = Callable[[Machine], None]


@dataclass(frozen=True)
class Given:
    """The command's options."""

    image: str | None
    platform: str | None
    host_folder: str | None
    gdb_port: int | None

    def repeat(self, file: Path) -> str:
        path = "./" * str(file).startswith("-") + str(file)
        return command_line(
            "replay", path, image=self.image, platform=self.platform, host_folder=self.host_folder
        )


@dataclass(frozen=True)
class Played:
    outcome: Outcome
    scene: Scene | None
    log: Sequence[str]
    """The firmware's, if its protocol has one."""


@dataclass(frozen=True)
class Plan:
    source: str
    origin: Origin | None
    image: Image
    platform: Platform
    is_recorded_platform: bool
    repeat: str
    play: Callable[[Observe], Played]
    recorded: Failure | None = None
    """A bundle's."""

    @property
    def is_recorded_image(self) -> bool:
        return self.origin is not None and self.origin.image_sha256 == self.image.sha256

    @property
    def notes(self) -> list[str]:
        """What it is played on, and whether that is what it was found on."""
        origin = self.origin
        image = Tested(self.image).image_text
        if origin is None:
            return labelled("image", [f"{image}; the scenario records none"])
        difference = f"which differs from the recorded {origin.image_sha256[:12]}"
        notes = labelled(
            "image", [f"{image}, {'as recorded' if self.is_recorded_image else difference}"]
        )
        if not self.is_recorded_platform:
            difference = f"which differs from the recorded {origin.platform}"
            notes += labelled("platform", [f"{self.platform.source}, {difference}"])
        return notes


def is_same_failure(recorded: Failure | None, failure: Failure | None) -> bool | None:
    """None unless a bundle recorded one."""
    if recorded is None:
        return None
    if failure is None or recorded.signature == UNRECORDED:
        return failure is not None and failure.requirement == recorded.requirement
    return failure.signature.portable == recorded.signature.portable


def comparison_lines(recorded: Failure | None, failure: Failure | None) -> list[str]:
    if recorded is None:
        return []
    if failure is None:
        text = f"the recorded failure did not come: {recorded.heading}"
    elif not is_same_failure(recorded, failure):
        text = f"this is not the recorded failure, which was {recorded.heading}"
    elif failure.instructions == recorded.instructions:
        text = "the recorded failure came again, at the same instruction"
    else:
        text = "the recorded failure came again"
    return labelled("bundle", [text])
