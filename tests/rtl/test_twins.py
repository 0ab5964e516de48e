"""The benches of the mailbox, the reset controller and the compute datapath."""

import pytest

from support.rtl_runner import PlantedBug

TOPS = ("mailbox", "reset_controller", "compute_datapath")
REGISTERS = "verilog/axil_registers.v"
MAILBOX = "mailbox/mailbox.v"
RESETS = "reset_controller/reset_controller.v"
REQUANTIZE = "compute_core/requantize.v"

# The first of each top runs in `make test`.
BUGS = {
    "mailbox": {
        "a doorbell rung with its old value is silent": PlantedBug(
            MAILBOX,
            "consumed[write_queue] <= write_data;",
            "consumed[write_queue] <= write_data; if (consumed[write_queue] != write_data)",
        ),
        "a write during a cold reset is answered and lost": PlantedBug(
            MAILBOX, ".write_ready(!cold_reset)", ".write_ready(1'b1)"
        ),
        "the host interrupt ignores high bits": PlantedBug(
            MAILBOX, "= host_interrupt_value != 0", "= host_interrupt_value[15:0] != 0"
        ),
        "write data outlives a reset": PlantedBug(
            REGISTERS,
            "has_write_data <= 0;\n            has_all_strobes <= 0;",
            "if (has_write_data !== 1) has_write_data <= 0; has_all_strobes <= 0;",
        ),
        "a second write overwrites a waiting response": PlantedBug(
            REGISTERS, "has_write_data && !s_axil_bvalid", "has_write_data"
        ),
    },
    "reset_controller": {
        "the bite wins a tie": PlantedBug(
            RESETS,
            "is_not_before(bite_deadline, bark_deadline)",
            "!is_not_before(bark_deadline, bite_deadline)",
        ),
        "deadlines compare wrongly across the wrap": PlantedBug(
            RESETS, "$signed(moment - deadline) >= 0", "moment >= deadline"
        ),
        "a bite resets a held controller": PlantedBug(
            RESETS, "(asks_warm || bites) && !held", "asks_warm && !held || bites"
        ),
        "a write is lost while the watchdog acts": PlantedBug(
            RESETS, ".write_ready(!is_due)", ".write_ready(1'b1)"
        ),
        "busy hides a bite that is due": PlantedBug(
            RESETS, "bus_busy || is_due", "bus_busy || barks"
        ),
    },
    "compute_datapath": {
        "a negative tie rounds up": PlantedBug(
            REQUANTIZE, "scaled3 < 0 ? 64'sd1", "scaled3 < 0 ? 64'sd0"
        ),
        "a sum outlives a reset": PlantedBug(
            "compute_core/compute_datapath.v",
            "starts_sum1 <= 1;",
            "if (starts_sum1 !== 0) starts_sum1 <= 1;",
        ),
        "the short multiplier wraps": PlantedBug(
            REQUANTIZE, "? 16'h7fff", "? 16'h7fff + multiplier[15]"
        ),
        "a left shift stops one short": PlantedBug(
            REQUANTIZE, "is_wide ? 14 : 30", "is_wide ? 14 : 29"
        ),
        "the accumulator has 32 bits": PlantedBug(
            "compute_core/multiply_accumulate.v",
            "starts_sum ? 0 : sum",
            "starts_sum ? 0 : {{16{sum[31]}}, sum[31:0]}",
        ),
    },
}


@pytest.mark.parametrize("top", TOPS)
def test_a_twin_matches_its_model(run_bench, top):
    run_bench(f"rtl.{top}_bench", top).assert_passed()


@pytest.mark.campaign
@pytest.mark.parametrize("seed", [2, 3])
@pytest.mark.parametrize("top", TOPS)
def test_a_twin_matches_its_model_for_longer(run_bench, top, seed):
    run_bench(f"rtl.{top}_bench", top, seed=seed, scale=10).assert_passed()


@pytest.mark.campaign
@pytest.mark.parametrize(("lanes", "multiplies"), [(1, 1), (3, 5), (8, 16)])
def test_the_datapath_matches_at_other_sizes(run_bench, lanes, multiplies):
    sizes = {"LANES": lanes, "MULTIPLIES_PER_LANE": multiplies}
    run_bench("rtl.compute_datapath_bench", "compute_datapath", parameters=sizes).assert_passed()


@pytest.mark.parametrize(
    ("top", "bug"),
    [
        pytest.param(top, bug, id=name, marks=[pytest.mark.campaign] if place else [])
        for top, bugs in BUGS.items()
        for place, (name, bug) in enumerate(bugs.items())
    ],
)
def test_a_bench_catches_a_planted_bug(run_bench, top, bug):
    run_bench(f"rtl.{top}_bench", top, bug=bug).assert_caught()
