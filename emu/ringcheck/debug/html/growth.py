"""A chart of one count of a campaign over time, with its runs laid end to end."""

import math
from collections.abc import Sequence
from itertools import accumulate

from markupsafe import Markup

from ringcheck.debug.html.markup import Content, element
from ringcheck.fuzz.history import History

_HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 220, 56, 20, 10, 26
_TIME_UNITS = ((3_600_000, "h"), (60_000, "min"), (1000, "s"))


def growth_chart(runs: Sequence[History], count: str, image_sha256: str, width: int) -> Markup:
    """`count` names a field of the samples. Every run must have some."""
    starts = [0, *accumulate(max(each.milliseconds for each in run.samples) for run in runs)]
    span = max(starts[-1], 1)
    highest = max(1, *(getattr(each, count) for run in runs for each in run.samples))
    count_step = max(round(_round_step(highest / 4)), 1)
    top = -(-highest // count_step) * count_step

    def x(milliseconds: float) -> float:
        return round(_LEFT + (width - _LEFT - _RIGHT) * milliseconds / span, 1)

    def y(value: int) -> float:
        return round(_HEIGHT - _BOTTOM - (_HEIGHT - _BOTTOM - _TOP) * value / top, 1)

    parts: list[Content] = []
    for value in range(0, top + 1, count_step):
        parts.append(element("path", d=f"M{x(0)} {y(value)}H{x(span)}", class_="grid"))
        parts.append(element("text", value, x=_LEFT - 8, y=y(value) + 4, text_anchor="end"))
    for milliseconds, label in _time_ticks(span, width // 100):
        parts.append(element("text", label, x=x(milliseconds), y=_HEIGHT - 6, text_anchor="middle"))
    for run, start in zip(runs, starts, strict=False):
        points = [(x(start + each.milliseconds), y(getattr(each, count))) for each in run.samples]
        line = " ".join(f"{across},{up}" for across, up in points)
        area = f"{points[0][0]},{y(0)} {line} {points[-1][0]},{y(0)}"
        parts.append(
            element(
                "g",
                element("title", f"{getattr(run.samples[-1], count):,} with seed {run.seed}"),
                element("polygon", points=area),
                element("polyline", points=line),
                class_="run" if run.image_sha256 == image_sha256 else "run other",
            )
        )
        if start:
            parts.append(element("path", d=f"M{x(start)} {y(0)}V{y(top)}", class_="resumed"))
        for before, sample, (across, up) in zip(
            run.samples, run.samples[1:], points[1:], strict=False
        ):
            if sample.findings > before.findings:
                hint = element("title", f"Findings after {sample.cases:,} cases: {sample.findings}")
                parts.append(element("circle", hint, cx=across, cy=up, r=4))
    return element(
        "svg", parts, viewBox=f"0 0 {width} {_HEIGHT}", role="img", aria_label=f"{count} over time"
    )


def _time_ticks(span_milliseconds: int, most: int) -> list[tuple[float, str]]:
    fitting = (each for each in _TIME_UNITS if span_milliseconds >= 3 * each[0])
    unit_milliseconds, unit = next(fitting, _TIME_UNITS[-1])
    step = _round_step(span_milliseconds / unit_milliseconds / most)
    count = int(span_milliseconds / unit_milliseconds / step) + 1
    return [(n * step * unit_milliseconds, f"{n * step:g} {unit}") for n in range(count)]


def _round_step(least: float) -> float:
    power = 10.0 ** math.floor(math.log10(least))
    return next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= least)
