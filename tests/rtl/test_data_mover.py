"""The Verilog data mover: its bench passes, and fails on each planted bug."""

import pytest

from support.rtl_runner import PlantedBug

BENCH = ("rtl.data_mover_bench", "data_mover")
_TOP, _BURSTS, _ALIGNER, _CHECKER = (
    f"data_mover/data_mover{part}.v" for part in ("", "_bursts", "_aligner", "_checker")
)

# Each with the bench's test that meets it first. The campaign gives each bug the whole bench.
BUGS = {
    "a burst may cross 4 KiB by one beat": (
        PlantedBug(_BURSTS, "page_room < burst_room ?", "page_room + 13'd8 < burst_room ?"),
        "random_transfers",
    ),
    "a failed read beat is written": (
        PlantedBug(_ALIGNER, "if (read_failed) write_strobes <= 0;", ""),
        "error_responses",
    ),
    "ABORT in the last cycle is lost": (
        PlantedBug(_TOP, "if (aborted || aborts)", "if (aborted)"),
        "aborts",
    ),
    "the size wraps at 32 bits": (
        PlantedBug(_CHECKER, "if (!too_big) size_bytes <= product;", "size_bytes <= product;"),
        "job_checks",
    ),
    "a backward plane stride is left out of the span's start": (
        PlantedBug(_CHECKER, "check_address <= check_address - reach_below;", ""),
        "job_checks",
    ),
    "a row that ends at a beat's end reads one more": (
        PlantedBug(_ALIGNER, "read_lane > ~last_column[2:0]", "read_lane >= ~last_column[2:0]"),
        "random_transfers",
    ),
    "a write address is withdrawn on a stop": (
        PlantedBug(_BURSTS, "if (burst_ready) burst_valid", "if (burst_ready || stop) burst_valid"),
        "stalls_and_resets",
    ),
    "START is answered before the record is fetched": (
        PlantedBug(_TOP, ".write_ready(!starts && !fetching)", ".write_ready(1'b1)"),
        "random_transfers",
    ),
    "ABORT has too much to drain": (
        PlantedBug(_BURSTS, "LOOKAHEAD_BEATS = 12", "LOOKAHEAD_BEATS = 60"),
        "aborts",
    ),
    "reads are not asked for ahead": (
        PlantedBug(_BURSTS, "MAX_OPEN = 4", "MAX_OPEN = 1"),
        "cycle_counts",
    ),
    "a slow bus looks hung": (
        PlantedBug(_TOP, "write_beat || bus_alive", "write_beat"),
        "signs_of_life",
    ),
}
_QUICK_BUGS = list(BUGS)[1:4]


def test_the_bench_passes(run_bench):
    run_bench(*BENCH).assert_passed()


@pytest.mark.parametrize("name", _QUICK_BUGS)
@pytest.mark.campaign
def test_a_planted_bug_is_caught(run_bench, name):
    bug, bench_test = BUGS[name]
    run_bench(*BENCH, bug=bug, only=bench_test).assert_caught()


@pytest.mark.campaign
@pytest.mark.parametrize("name", BUGS)
def test_the_whole_bench_catches_a_planted_bug(run_bench, name):
    run_bench(*BENCH, bug=BUGS[name][0]).assert_caught()


@pytest.mark.campaign
@pytest.mark.parametrize("seed", [2, 3])
def test_the_bench_passes_with_more_traffic(run_bench, seed):
    result = run_bench(*BENCH, seed=seed, scale=10)
    result.assert_passed()
    print(*(line for line in result.log.splitlines() if "slowest ABORT" in line))


@pytest.mark.campaign
def test_cycle_counts_of_many_transfers(run_bench):
    result = run_bench(*BENCH, scale=25, only="cycle_counts")
    result.assert_passed()
    print(*(line for line in result.log.splitlines() if "model against RTL" in line))
