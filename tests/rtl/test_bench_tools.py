"""A bench must not pass, or catch a bug, for the wrong reason."""

import pytest

from support.rtl_bench import Coverage, CoverageMissed
from support.rtl_runner import BenchResult, PlantedBug


def test_a_coverage_point_that_is_never_hit_fails():
    def bench():
        with Coverage("hit", "false", "forgotten") as coverage:
            coverage.hit("hit")
            coverage.hit("false", False)

    with pytest.raises(CoverageMissed, match=r"never hit: false, forgotten$"):
        bench()


def test_a_misspelt_coverage_point_fails():
    with pytest.raises(KeyError):
        Coverage("wrap").hit("warp", False)


@pytest.mark.parametrize("failure", ["CoverageMissed: never hit: wrap", "NameError: dut"])
def test_a_broken_bench_neither_passes_nor_catches(failure):
    result = BenchResult({"traffic": failure}, "")
    for verdict in (result.assert_passed, result.assert_caught):
        with pytest.raises(AssertionError):
            verdict()


@pytest.mark.parametrize("text", ["not in the file", "write_data"])
def test_a_bug_must_have_exactly_one_place(tmp_path, text):
    with pytest.raises(AssertionError, match="exactly once"):
        PlantedBug("mailbox/mailbox.v", text, "").plant(tmp_path)


@pytest.mark.campaign
def test_a_run_of_no_tests_is_an_error(run_bench):
    with pytest.raises(RuntimeError, match="finished no test"):
        run_bench("rtl.mailbox_bench", "mailbox", only="misspelt")


def test_a_bug_that_does_not_compile_is_not_caught(run_bench):
    with pytest.raises(RuntimeError, match="return code"):
        run_bench(
            "rtl.mailbox_bench", "mailbox", bug=PlantedBug("mailbox/mailbox.v", "endmodule", "")
        )
