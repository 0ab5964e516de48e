"""A finding or a fault bundle, matched with its firmware and chip, and playing it again."""

from dataclasses import replace
from pathlib import Path

from ringcheck.debug.tested import Tested
from ringcheck.fuzz.inputs import (
    is_same_platform,
    recorded_image,
    recorded_loads,
    recorded_platform,
)
from ringcheck.fuzz.replaying import suited
from ringcheck.machine.image import Image
from ringcheck.scenario import Failure, Origin, Scenario, Verdict
from ringcheck.scenario.signature import UNRECORDED
from ringcheck.target.bench import Debugger, RunResult, Setup
from ringcheck.target.settings import Settings
from ringcheck.text import labelled
from ringcheck_protocol.frozen import frozen


@frozen
class Replay:
    path: Path
    setup: Setup
    work: Scenario | list[str]
    """A scenario, or the IDs of requirements to test."""
    origin: Origin | None
    is_recorded_platform: bool
    recorded: Failure | None = None
    """A bundle's."""
    doubts: tuple[str, ...] = ()
    """Why a pass would prove nothing."""

    def play(self, setup: Setup, debugger: Debugger | None) -> RunResult:
        """`setup` is its own, with any simulator and observer."""
        if isinstance(self.work, Scenario):
            return setup.play(suited(setup, self.work), None, debugger).doubted(self.doubts)
        from ringcheck.conformance.runner import ConformanceRun, Grade

        results = ConformanceRun(setup).results(self.work)
        broken = {r.requirement.id: r.breach for r in results if r.grade is Grade.FAILED}
        recorded_id = self.recorded and self.recorded.requirement
        if breach := broken.get(recorded_id or "") or next(iter(broken.values()), None):
            return replace(breach.result, account=())
        gaps = (each for each in results if each.grade in (Grade.SKIPPED, Grade.UNTESTED))
        doubts = tuple(f"{r.requirement.id} was {r.grade.value}, as {r.reason}" for r in gaps)
        return RunResult(Verdict.PASSED, None, (), ()).doubted(doubts + self.doubts)

    @property
    def is_recorded_image(self) -> bool:
        return self.origin is not None and self.origin.has_image(self.setup.image)

    @property
    def notes(self) -> list[str]:
        """What it is played on, and whether that is what it was found on."""
        origin, played = self.origin, self.setup.image
        image, *loads = Tested(played).image_texts
        if origin is None:
            notes = labelled("image", [f"{image}; the scenario records none"])
            return notes + labelled("loaded", loads)
        difference = f"which differs from the recorded {origin.image_sha256[:12]}"
        is_same = origin.image_sha256 == played.sha256
        notes = labelled("image", [f"{image}, {'as recorded' if is_same else difference}"])
        loads = [
            f"{text}, {'as recorded' if file in origin.loads else 'which is not as recorded'}"
            for text, file in zip(loads, played.loaded_files, strict=True)
        ]
        missing = [each for each in origin.loads if each not in played.loaded_files]
        notes += labelled("loaded", loads + [f"without the recorded {each}" for each in missing])
        if not self.is_recorded_platform:
            difference = f"which differs from the recorded {origin.platform}"
            notes += labelled("platform", [f"{self.setup.platform.source}, {difference}"])
        return notes


def finding_replay(path: Path, given: Settings, images: dict[object, Image]) -> Replay:
    """`images` are those loaded so far, by their hashes, since many findings share one."""
    scenario = given.load_scenario(path)
    origin = scenario.origin
    is_recorded = origin is not None and given.platform is None
    chip = (
        recorded_platform(scenario, given.device_modules) if is_recorded else given.load_platform()
    )
    target = given.load_target(chip)
    is_recorded = origin is not None and given.image is None
    image = recorded_image(scenario, target) if is_recorded else given.load_image(target)
    image = replace(image, loads=given.load_further_images() or recorded_loads(scenario))
    build = image.sha256, image.loaded_files
    setup = given.load(chip, images.get(build, image))
    images[build] = setup.image
    is_same = origin is not None and is_same_platform(origin.platform, chip)
    return Replay(path, setup, scenario, origin, is_same)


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
