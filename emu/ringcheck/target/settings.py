"""What to test, by name: the options of the command line, for Python callers too."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from ringcheck.files import StrPath
from ringcheck.machine.image import MAX_LOADS, Image, load_image, split_load
from ringcheck.machine.loader import require_apart
from ringcheck.machine.platform import DEFAULT_PLATFORM, Platform, load_platform
from ringcheck.machine.user_devices import BlockTypes
from ringcheck.scenario import Scenario, StepSet, load_scenario
from ringcheck.target.bench import Setup
from ringcheck.target.console import read_console_input
from ringcheck.target.declaration import declaration_of
from ringcheck.target.interface import Target
from ringcheck.target.mistaken_files import refuse_as_image
from ringcheck.target.registry import installed_target, load_target
from ringcheck.target.user_transport import UserTransport
from ringcheck.text import command_line
from ringcheck_protocol.errors import InputError
from ringcheck_protocol.frozen import frozen

if TYPE_CHECKING:
    from ringcheck.cosim.simulation import Simulation


@frozen(kw_only=True)
class Settings:
    """Each field is the option of the same name. None stands for its default."""

    image: StrPath | None = None
    platform: StrPath | None = None
    target: str | type[Target] | None = None
    device_modules: Sequence[str] = ()
    load_address: int | None = None
    max_instructions: int | None = None
    host_folder: str | None = None
    rtl: Sequence[str] = ()
    waves: str | None = None
    transport: str | None = None
    check_results: bool = True
    sanitize: bool | None = None
    loads: Sequence[StrPath] = ()
    """Each is the `FILE[@ADDRESS]` of one `--load`."""
    console_input: StrPath | None = None
    """A file, or "-" for standard input, which `load` reads to its end."""

    @contextlib.contextmanager
    def open(self, show: Callable[[str], object] = print) -> Iterator[Setup]:
        """Load it all, and start any simulator or transport. `show` gets what Verilog prints."""
        with Connections(self, show) as connections:
            yield connections.connect(self.load(needs_host=False))

    def load(
        self, platform: Platform | None = None, image: Image | None = None, needs_host: bool = True
    ) -> Setup:
        """On the Python models. A platform or an image that is given is used as it is."""
        platform = platform or self.load_platform()
        target = self.load_target(platform, needs_host)
        image = image or replace(self.load_image(target), loads=self.load_further_images())
        require_apart(platform, image)
        default = target.default_image
        if default and not image.source_folder and image.data == default.read_bytes():
            image = replace(image, source_folder=target.default_image_sources)
        if self.host_folder is not None and (self.target or platform.target):
            raise InputError(
                f"{platform.source}: has a target, and so no semihosting for --host-folder"
            )
        limit, folder = self.max_instructions, self.host_folder
        setup = Setup(
            target, image, platform, limit, True, self.check_results, folder, sanitize=self.sanitize
        )
        if self.console_input is None:
            return setup
        return replace(setup, console_input=read_console_input(self.console_input))

    def load_platform(self) -> Platform:
        name = DEFAULT_PLATFORM if self.platform is None else self.platform
        return load_platform(name, BlockTypes(self.device_modules))

    def load_target(self, platform: Platform, needs_host: bool = True) -> type[Target]:
        """That of the option, or else the installed one that the platform names."""
        if self.target is not None:
            return load_target(self.target) if isinstance(self.target, str) else self.target
        if platform.target is not None:
            return installed_target(platform.target, f"{platform.source}: target")
        if needs_host:
            raise InputError(
                f"{platform.source}: names no target, so it has no host to play a scenario",
                "hint: --target MODULE:NAME gives it a protocol of your own",
            )
        from ringcheck.target.hostless.session import NoHost

        return NoHost

    def load_image(self, target: type[Target]) -> Image:
        """Without those of `loads`."""
        path = target.default_image if self.image is None else self.image
        if path is None:
            raise InputError("no firmware image was given, and this platform has no default one")
        if os.path.isdir(path):
            build = command_line("build", path, "-o", "firmware.elf")
            raise InputError(
                f"{path}: is a folder, not a firmware image",
                f"hint: if it holds the sources, {build}",
            )
        return _read_image(path, self.load_address)

    def load_further_images(self) -> tuple[Image, ...]:
        """Those of `loads`."""
        if isinstance(self.loads, str | os.PathLike):
            raise InputError(f"loads: must be a list, as in [{os.fspath(self.loads)!r}]")
        if len(self.loads) > MAX_LOADS:
            raise InputError(f"--load: is given {len(self.loads)} times; the limit is {MAX_LOADS}")
        images = tuple(_read_image(*split_load(each)) for each in self.loads)
        for image in images:
            if image.container == "raw" and image.load_address is None:
                raise InputError(
                    f"{image.name}: is a raw image, so --load needs its address",
                    f"hint: --load {image.name}@ADDRESS",
                )
        return images

    def load_scenario(self, path: StrPath) -> Scenario:
        """Read a scenario of the option's target, or else of the installed one that it names."""
        return load_scenario(path, self.step_set)

    def step_set(self, name: str, place: str) -> StepSet:
        """For a file that names a target at this place."""
        target = installed_target(name, place) if self.target is None else self.target
        return declaration_of(load_target(target) if isinstance(target, str) else target).step_set

    def command_line(self, *words: object, **options: object) -> str:
        """A command that ends in these options, and then those that say what it runs on."""
        chip: dict[str, object] = {
            "load": (*self.loads,),
            "platform": self.platform,
            "device_module": (*self.device_modules,),
        }
        chip |= {"target": self.target, "rtl": ",".join(self.rtl) or None}
        chip |= {"sanitize": self.sanitize, "no_sanitize": self.sanitize is False}
        return command_line(*words, **options, **{k: chip[k] for k in chip if k not in options})


def _read_image(path: StrPath, load_address: int | None) -> Image:
    image = load_image(path, load_address)
    if image.container == "raw":
        refuse_as_image(image.name, image.data)
    return image


class Connections(contextlib.ExitStack[bool | None]):
    """What runs outside this process for one command: a simulator for each platform, or a board."""

    def __init__(self, settings: Settings, show: Callable[[str], object]) -> None:
        super().__init__()
        self._settings, self._show = settings, show
        self._simulations: dict[str, Simulation] = {}

    def connect(self, setup: Setup) -> Setup:
        settings, source = self._settings, setup.platform.source
        if settings.transport is not None:
            if settings.loads or settings.console_input is not None:
                option = "--load" if settings.loads else "--console-input"
                raise InputError(f"{option}: needs the emulator, not --transport")
            if settings.sanitize:
                raise InputError("--sanitize: needs the emulator, not --transport")
            board = self.enter_context(contextlib.closing(UserTransport(settings.transport)))
            return replace(setup, board=board)
        if not settings.rtl:
            return setup
        from ringcheck.cosim.simulation import Simulation

        if source not in self._simulations:
            if self._simulations and settings.waves is not None:
                raise InputError(
                    "the findings are of several platforms, which one --waves file cannot cover",
                    "hint: choose one with --platform NAME|FILE",
                )
            simulation = Simulation(setup.platform, settings.rtl, self._show, settings.waves)
            self._simulations[source] = self.enter_context(simulation)
        return replace(setup, platform=self._simulations[source].platform)

    @property
    def figures(self) -> dict[str, int]:
        """Keys for the command's JSON."""
        clocks = [each.clocks for each in self._simulations.values()]
        return {"rtl_cycles": sum(clocks)} if clocks else {}
