import re
from pathlib import Path

import pytest

from ringcheck.convert.operators import LOWERINGS
from ringcheck.convert.profile import FirstConvolution, Limits, Profile, load_profile
from ringcheck.machine.platform import load_platform
from ringcheck_protocol.errors import InputError

SAMPLE = Path(__file__).resolve().parents[2] / "fixtures" / "profile-v1.toml"


@pytest.fixture
def load_text(tmp_path):
    def load_text(text):
        path = tmp_path / "my profile.toml"
        path.write_bytes(text.encode())
        return load_profile(path)

    return load_text


def test_the_sample_of_version_1():
    both = ("int8", "int16")
    operators = {
        "AVERAGE_POOL_2D": Limits(both, global_only=True, min_inputs=4),
        "CONV_2D": Limits(both, 8, 3, 5, ((1, 1), (2, 1)), 1, first=FirstConvolution(3, 7, 9)),
        "DEPTHWISE_CONV_2D": Limits(("int8",), max_depth_multiplier=2),
        "RESHAPE": Limits(both),
    }
    assert load_profile(SAMPLE) == Profile("sample", False, 64 << 10, 4, 2, operators)


def test_the_reference_profile_is_the_reference_chip_with_every_operator():
    profile = load_profile("Reference")
    assert profile == profile.fit(64, 7, 7).fit_platform(load_platform("npu"))
    assert list(profile.operators) == list(LOWERINGS)


def test_a_platform_without_engines_is_refused():
    with pytest.raises(InputError, match="virt: is not an NPU"):
        load_profile().fit_platform(load_platform("virt"))


def test_the_digest_follows_the_meaning_and_not_the_spelling(load_text):
    text, digest = SAMPLE.read_text(), load_profile(SAMPLE).digest
    respelled = text.replace('"64K"', "65536").replace('"1x1", "2x1"', '"2 X 1", "1x1"')
    respelled = "\ufeff" + respelled.replace("CONV_2D", "conv_2d").replace("\n", "\r\n\r\n")
    assert load_text(respelled).digest == digest
    numbers = list(re.finditer(r"(?<!version) = (\d)", text))
    changed = [f"{text[: at.start(1)]}{int(at[1]) + 1}{text[at.end(1) :]}" for at in numbers]
    assert len({digest, *(load_text(each).digest for each in changed)}) == len(changed) + 1 > 10


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("version = 1", "version = 2", "version: is 2"),
        ("allow_fallback", "allow_falback", 'unknown key\n  hint: did you mean "allow_fallback"'),
        ("compute_cores", "compute_core", "chip.compute_core: unknown key"),
        ("max_dilation", "max_dilaton", 'did you mean "max_dilation"'),
        ("max_kernel_width = 9", "max_width = 9", "conv_2d.first.max_width: unknown key"),
        ("operators.RESHAPE", "operators.RESHAPES", 'did you mean "reshape"'),
        ("global_only", "max_dilation", "average_pool_2d.max_dilation: unknown key"),
        ('tensor_memory = "64K"', "", "chip.tensor_memory: is missing"),
        ('"64K"', "8", "tensor_memory: must be 64 to"),
        ("compute_cores = 4", "compute_cores = 9", "must be 1 to 8"),
        ("channel_multiple = 8", "channel_multiple = 0", "channel_multiple: must be 1 to"),
        ('"2x1"', '"2x0"', '"2x0" is not a height and width'),
        ('["1x1", "2x1"]', "[]", "strides: is empty"),
        ('"int16"', '"int61"', 'unknown value "int61"\n  hint: did you mean "int16"'),
        ('["int8"]', "[]", "precisions: is empty"),
        ('"sample"', '"a\\u001b[2J"', "name: must be 1 to 64 printable"),
    ],
)
def test_mistakes_are_refused(load_text, old, new, expected):
    with pytest.raises(InputError) as refusal:
        load_text(SAMPLE.read_text().replace(old, new))
    assert "my profile.toml: " in refusal.value.message
    assert expected in str(refusal.value)


def test_a_profile_needs_an_operator(load_text):
    with pytest.raises(InputError, match="operators: lists none"):
        load_text(SAMPLE.read_text().partition("[operators")[0])


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(InputError, match='did you mean "microcontroller"'):
        load_profile("microcontroler")
