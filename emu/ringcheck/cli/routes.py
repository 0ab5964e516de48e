"""Showing where a model's operators run, why, and what they cost."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import click
import numpy as np

from ringcheck.cli.output import print_lines, print_table

Row = Mapping[str, Any]

profile_option = click.option(
    "--profile", metavar="NAME|FILE", help="What the NPU may run. [default: reference]"
)


def tensor_form(tensor: Row) -> str:
    return f"{tensor['dtype']} {'dynamic' if tensor['shape'] is None else tensor['shape']}"


def print_operators(operators: Sequence[Row], columns: Iterable[str] = ()) -> None:
    """A table with these further columns, and then the reason for each operator on the CPU."""
    keys = tuple(columns)

    def cell(row: Row, key: str) -> object:
        if key == "outputs":
            return ", ".join(map(tensor_form, row[key]))
        return row[key]

    print_table(
        ("#", "operator", "on", *(key.replace("_", " ") for key in keys)),
        (
            (row["index"], row["name"], row["processor"].upper(), *(cell(row, key) for key in keys))
            for row in operators
        ),
    )
    for row in operators:
        if row["violations"]:
            print_lines("", f"Operator {row['index']} ({row['name']}) runs on the CPU.")
        for violation in row["violations"]:
            print_lines(
                f"  rule    {violation['rule']}: {violation['cause']}",
                f"  remedy  {violation['remedy']}",
            )


def print_costs(report: Row) -> None:
    operators, on_cpu = len(report["operators"]), report["cpu_operators"]
    secrecy = ", encrypted" * report["encrypted"]
    print_lines(
        "",
        f"  operators         {operators - on_cpu:,} on the NPU, {on_cpu:,} on the CPU",
        f"  partitions        {', '.join(report['partitions']).upper()}",
        f"  weights in DDR    {report['weight_bytes']:,} bytes{secrecy}",
        f"  bytes moved       {report['bytes_moved']:,}",
        f"  peak TCM          {report['peak_tensor_bytes']:,} of {report['tensor_bytes']:,} bytes",
        f"  estimated cycles  {report['estimated_cycles']:,}",
    )


def print_stages(stages: Sequence[Row]) -> None:
    def cells(stage: Row) -> tuple[object, ...]:
        passing = f"shared in {stage['shares']}" if stage["shares"] else "copied"
        return stage["name"], stage["processor"].upper(), passing, stage["cycles"] or 0

    print_lines("")
    print_table(("stage", "on", "its result is", "cycles"), map(cells, stages))
    for stage in stages:
        if stage["reason"]:
            print_lines(f"The stage {stage['name']!r} runs on the CPU: {stage['reason']}.")


def print_postprocessed(name: str, values: Sequence[Any]) -> None:
    print_lines("", f"{name}:")
    if not all(isinstance(each, dict) for each in values):
        print_lines(f"  {np.array2string(np.array(values), precision=4, threshold=16)}")
        return
    for each in values:
        box = "".join(f" {side:7.3f}" for side in each.get("box", ()))
        print_lines(f"  {each['score']:.4f}{box}  {each['label'] or each['class']}")
