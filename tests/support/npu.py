"""The reference NPU, with any image."""

from dataclasses import replace

from ringcheck.machine.platform import load_platform
from ringcheck.scenario import load_scenario
from ringcheck.target.bench import Bench
from ringcheck.target.declaration import declaration_of
from ringcheck.target.settings import Settings
from ringcheck.targets.npu.target import Npu

RING_STEPS = declaration_of(Npu).step_set
SAMPLE_PATH = Npu.default_scenario


def npu_setup(image=None, platform=None, **options):
    return replace(Settings(target=Npu).load(platform or load_platform("npu"), image), **options)


def npu_bench(image=None, platform=None, **options):
    return Bench(npu_setup(image, platform, **options))


def load_ring_scenario(path):
    return load_scenario(path, RING_STEPS)


def sample_scenario():
    return load_ring_scenario(SAMPLE_PATH)
