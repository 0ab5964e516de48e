"""Sums for the compute datapath's bench: random, or aimed at the edges of the arithmetic."""

from dataclasses import dataclass

import numpy as np

from ringcheck_models.compute_core.arithmetic import multiply, product_type
from ringcheck_models.compute_core.plan import Saturations, activation_bound
from ringcheck_models.compute_core.scaling import requantize
from ringcheck_protocol.commands import Precision
from ringcheck_protocol.jobs import ChannelScale, ComputeJob

INT32_MIN, INT32_MAX = -(1 << 31), (1 << 31) - 1
ARITHMETIC_POINTS = (
    *(precision.name for precision in Precision),
    "largest product",
    "partial sum passes 32 bits",
    "bias wraps 32 bits",
    "bias wraps 48 bits",
    "left shift wraps",
    "shift below its range",
    "shift above its range",
    "both factors most negative",
    "short multiplier saturates",
    "short multiplier rounds a tie",
    *(
        f"{sign} tie in {rounding}"
        for sign in ("positive", "negative")
        for rounding in ("high", "round_shift", "wide")
    ),
    "rounding twice differs from once",
    "clamped below",
    "clamped above",
)


@dataclass(frozen=True)
class Sum:
    job: ComputeJob
    activations: np.ndarray
    """By lane, then term, as are the weights."""
    weights: np.ndarray
    scales: list[ChannelScale]
    totals: list[int]
    results: list[int]
    """From the Python model."""


def random_sum(dice, lanes):
    is_long = dice.random() < 0.04
    job = _random_job(dice, Precision.INT16 if is_long else dice.choice(list(Precision)))
    bound = activation_bound(job)
    if is_long:
        # Long enough, with the largest products, to pass 32 bits well before the last beat.
        job = job.replace(input_zero_point=bound - 1)
        activations = np.full((lanes, 300), -bound)
        weights = np.array([[dice.choice((-128, 127))] * 300 for _ in range(lanes)])
    else:
        depth = dice.choice((0, 1, 1, 2, 3, 4, 5, 9))
        activations, weights = (
            np.array([[_signed(dice, limit) for _ in range(depth)] for _ in range(lanes)], int)
            for limit in (bound, 128)
        )
    totals = [_total(job, *lane) for lane in zip(activations, weights, strict=True)]
    scales = [_random_scale(dice, job, total) for total in totals]
    records = b"".join(scale.pack() for scale in scales)
    results = (
        requantize(job, np.array([totals], np.float64), records, Saturations()).ravel().tolist()
    )
    return Sum(job, activations, weights, scales, totals, results)


def _total(job, activations, weights):
    if not weights.size:
        return 0
    element = product_type(job)
    vectors = activations.astype(element)[None, :] - job.input_zero_point
    return int(multiply(job, vectors, weights.astype(element)[:, None]).item())


def _signed(dice, bound):
    if dice.random() < 0.3:
        return dice.choice((-bound, -1, 0, 1, bound - 1))
    return dice.randrange(-bound, bound)


def _random_job(dice, precision):
    bound = 128 if precision == Precision.INT8 else 1 << 15
    limits = sorted(_signed(dice, bound) for _ in range(2))
    is_open = dice.random() < 0.75
    return ComputeJob(
        precision=precision,
        input_zero_point=_signed(dice, bound),
        output_zero_point=dice.randint(-9, 9) if is_open else _signed(dice, bound),
        output_min=-bound if is_open else limits[0],
        output_max=bound - 1 if is_open else limits[1],
    )


def _random_scale(dice, job, total):
    """Most aim `total + bias` so that the result is not clamped, where a wrong bit would hide."""
    is_wide = job.precision == Precision.INT16
    multiplier = dice.choice(
        (INT32_MIN, INT32_MAX, 0x7FFF_8000, 0x7FFF_7FFF, 0x4000_8000, -0x4000_8000)
        if dice.random() < 0.4
        else (dice.randint(1 << 30, INT32_MAX), dice.randint(INT32_MIN, INT32_MAX))
    )
    shift = dice.choice((dice.randint(-31, 2), dice.randint(-31, 2), _signed(dice, 128)))
    right = min(max(-shift, 0), 31)
    kind = dice.random()
    if kind < 0.1:
        return ChannelScale(bias=_signed(dice, 1 << 63), multiplier=multiplier, shift=shift)
    if kind < 0.2:
        # The bias at its own limit, so that a small total wraps it.
        limit = 1 << (47 if is_wide else 31)
        bias = dice.choice((-limit, limit - 1))
        multiplier = 1 << 16 if is_wide else multiplier
        return ChannelScale(bias=bias, multiplier=multiplier, shift=dice.randint(-31, -26))
    if kind < 0.25:
        aim, multiplier, shift = INT32_MIN, INT32_MIN, dice.randint(-31, -26)
    elif kind < 0.6:
        # With a multiplier of one half, at a tie or next to one.
        multiplier, right = dice.choice((1 << 30, -1 << 30)), dice.choice((0, 1, 2, 7, 24))
        aim, shift = (2 * dice.randint(-20, 20) + 1 << right) + dice.randint(-2, 2), -right
    elif kind < 0.7:
        # A left shift that leaves little but for what it pushes out.
        aim, multiplier, shift = dice.randint(-9, 9), dice.randint(-99, 99), dice.randint(28, 33)
        multiplier <<= 16 * is_wide
        shift -= 16 * is_wide
    else:
        aim = _signed(dice, max(activation_bound(job) << right >> max(shift, 0), 2))
    return ChannelScale(bias=aim - total, multiplier=multiplier, shift=shift)


def cover_arithmetic(coverage, checked):
    """Apart from the clamps, only a lane that is not clamped counts."""
    job, hit = checked.job, coverage.hit
    hit(Precision(job.precision).name)
    products = (checked.activations - job.input_zero_point) * checked.weights
    for lane, result in enumerate(checked.results):
        hit("clamped below", result == job.output_min)
        hit("clamped above", result == job.output_max)
        if job.output_min < result < job.output_max:
            total, scale = checked.totals[lane], checked.scales[lane]
            hit("largest product", 0xFFFF * 128 in products[lane])
            early = int(products[lane, :-32].sum())
            is_wide = job.precision == Precision.INT16
            hit("partial sum passes 32 bits", is_wide and _wrap(early, 32) != early)
            hit("shift below its range", scale.shift < -31)
            (_cover_wide if is_wide else _cover_narrow)(hit, total, scale)


def _cover_narrow(hit, total, scale):
    biased = total + _wrap(scale.bias, 32)
    left, right = min(max(scale.shift, 0), 30), min(max(-scale.shift, 0), 31)
    value = _wrap(biased << left, 32)
    product = value * scale.multiplier
    high = product + (1 << 30) >> 31
    hit("bias wraps 32 bits", _wrap(biased, 32) != biased)
    hit("left shift wraps", value != _wrap(biased, 32) << left)
    hit("shift above its range", scale.shift > 30)
    hit("both factors most negative", value == scale.multiplier == INT32_MIN)
    _cover_tie(hit, "high", product, 31)
    if right:
        is_tie = _cover_tie(hit, "round_shift", high, right)
        hit("rounding twice differs from once", is_tie and abs(product) < abs(high) << 31)


def _cover_wide(hit, total, scale):
    biased = total + _wrap(scale.bias, 48)
    short = scale.multiplier + (1 << 15) >> 16
    hit("bias wraps 48 bits", _wrap(biased, 48) != biased)
    hit("short multiplier saturates", short > 0x7FFF)
    hit("short multiplier rounds a tie", scale.multiplier & 0xFFFF == 0x8000)
    _cover_tie(hit, "wide", _wrap(biased, 48) * short, 15 - min(max(scale.shift, -31), 14))


def _cover_tie(hit, rounding, value, bits):
    is_tie = value % (1 << bits) == 1 << bits - 1
    hit(f"{'negative' if value < 0 else 'positive'} tie in {rounding}", is_tie)
    return is_tie


def _wrap(value, bits):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)
