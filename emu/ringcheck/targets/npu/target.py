"""The reference NPU as a `Target`. What only some commands need is imported by its hook."""

from __future__ import annotations

import dataclasses
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ringcheck.machine.image import Image, Segment
from ringcheck.scenario import GENERIC_STEPS, Failure, Player, Step
from ringcheck.target.chip import Chip
from ringcheck.target.interface import Target
from ringcheck.targets.npu.chip import packed_bytes
from ringcheck.targets.npu.driver.raw import request_cold_reset
from ringcheck.targets.npu.fuzzing import relaxing, shrinking
from ringcheck.targets.npu.monitors import attach_monitors
from ringcheck.targets.npu.requirements import requirements
from ringcheck.targets.npu.session import RingSession
from ringcheck.targets.npu.steps import device, keys, objects, queues, services, trace
from ringcheck_firmware.reference import IMAGE_PATH, SOURCE_FOLDER
from ringcheck_models.cache_unit.model import CacheUnit
from ringcheck_protocol.constants import Feature
from ringcheck_protocol.image import (
    MAX_IMAGE_BYTES,
    ImageHeader,
    image_crc,
    page_table,
    read_header,
)

if TYPE_CHECKING:
    from ringcheck.checks.reporter import Reporter
    from ringcheck.checks.requirements import Requirement
    from ringcheck.conformance.case import Case
    from ringcheck.conformance.probe import Probe
    from ringcheck.debug.bundle.manifest import InferWork
    from ringcheck.debug.gdb.monitor import MonitorCommand
    from ringcheck.debug.timeline.routing import Tracker
    from ringcheck.debug.timeline.trace_writer import TraceWriter
    from ringcheck.machine.machine import Machine
    from ringcheck.machine.platform import Platform
    from ringcheck.target.generator import CaseGenerator

_PAGING_RULES = ("CODE-004", "CODE-005", "CODE-006")


class Npu(Target):
    name = "ring"
    default_image, default_image_sources = IMAGE_PATH, SOURCE_FOLDER
    default_scenario = Path(__file__).with_name("sample.toml")
    host_loads_image = True
    step_types = (
        *GENERIC_STEPS,
        *device.STEPS,
        *objects.STEPS,
        *queues.STEPS,
        *services.STEPS,
        keys.GiveKey,
        trace.ConsumeTrace,
    )
    opening_step = device.Boot()
    progress_step_type = queues.CheckProgress
    boot_requirement = "BOOT-001"

    seed_steps = staticmethod(relaxing.seed_steps)
    simpler_steps = staticmethod(shrinking.simpler_steps)
    setup_step_count = staticmethod(relaxing.setup_step_count)
    closing_steps = staticmethod(relaxing.closing_steps)
    without_expectations = staticmethod(relaxing.without_expectations)

    def __init__(self, chip: Chip) -> None:
        super().__init__(chip)
        if chip.machine is None:
            self.image_bytes = chip.setup.image.flatten(0, MAX_IMAGE_BYTES)
            return
        self.image_bytes = packed_bytes(chip.setup.image, chip.setup.platform)
        caches = (each for each in chip.machine.blocks.values() if isinstance(each, CacheUnit))
        if (cache := next(caches, None)) is not None:
            chip.emulated.read, chip.emulated.write = cache.host.read, cache.host.write

    def open_session(self) -> RingSession:
        if self.chip.machine is None:
            request_cold_reset(self.chip.transport)
        self._session = RingSession(self.chip, self.image_bytes)
        return self._session

    def attach_monitors(self, reporter: Reporter) -> None:
        attach_monitors(reporter, self.image_bytes, self.chip.setup.check_results)

    def case_generator(self) -> CaseGenerator:
        from ringcheck.targets.npu.fuzzing.generator import RingGenerator

        return RingGenerator(self._session)

    @classmethod
    def scaled_step(cls, step: Step, factor: float) -> Step:
        return shrinking.scaled_step(step, factor) or super().scaled_step(step, factor)

    @classmethod
    def depends_on_layout(cls, failure: Failure) -> bool:
        return failure.requirement in _PAGING_RULES

    @classmethod
    def protocol_requirements(cls) -> Iterable[Requirement]:
        return requirements().values()

    @classmethod
    def conformance_cases(cls) -> Iterable[Case]:
        from ringcheck.conformance.case import cases_in

        return cases_in("ringcheck.targets.npu.cases")

    def conformance_probe(self, player: Player) -> Probe:
        from ringcheck.targets.npu.stimuli.probe import NpuProbe

        return NpuProbe(player)

    def offered_features(self) -> Feature:
        return self._session.device.features

    @classmethod
    def repair_checksums(cls, image: Image) -> Iterable[Segment]:
        flat = bytearray(image.flatten(0, MAX_IMAGE_BYTES))
        header, table = ImageHeader.unpack(bytes(flat)), b""
        for page in page_table(header, bytes(flat)):
            content = flat[page.image_offset : page.image_offset + page.length_bytes]
            table += page.replace(crc=zlib.crc32(content)).pack()
        flat[header.page_table_offset : header.page_table_offset + len(table)] = table
        yield Segment(header.page_table_offset, table, "page table")
        yield Segment(0, header.replace(crc=image_crc(header, bytes(flat))).pack(), "header")

    def firmware_log(self) -> Sequence[str]:
        return self._session.raw.log()

    def dump_device_state(self) -> dict[str, Any]:
        from ringcheck.targets.npu.views.device_state import read_device_state

        return dataclasses.asdict(read_device_state(self._session.raw, self._session.booted_device))

    @classmethod
    def explain_device_state(cls, state: dict[str, Any]) -> tuple[list[str], dict[str, Any]]:
        from ringcheck.targets.npu.views.device_text import explain

        return explain(state)

    @classmethod
    def timeline_trackers(cls, writer: TraceWriter, machine: Machine) -> Sequence[Tracker]:
        from ringcheck.targets.npu.views.host_tracks import Host, Shares
        from ringcheck.targets.npu.views.layer_tracks import Layers
        from ringcheck.targets.npu.views.queue_tracks import Queues

        return Layers(writer, machine), Host(writer), Shares(writer), Queues(writer)

    @classmethod
    def debugger_commands(cls) -> Iterable[MonitorCommand]:
        from ringcheck.targets.npu.views.gdb_commands import COMMANDS

        return COMMANDS

    @classmethod
    def linked_segments(cls, image: Image) -> Iterable[Segment]:
        flat = image.flatten(0)
        for page in page_table(read_header(flat, image.name), flat):
            data = flat[page.image_offset :][: page.length_bytes]
            yield Segment(page.window_address, data, "page")

    @classmethod
    def bundled_inference(cls, work: InferWork, folder: Path, platform: Platform) -> Step:
        from ringcheck.targets.npu.steps.inference import bundled_inference

        return bundled_inference(work, folder, platform)
