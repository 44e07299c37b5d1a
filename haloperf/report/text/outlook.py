"""Predictions from a series, for people."""

import math
from collections.abc import Iterator

from haloperf import units
from haloperf.attribution import causes
from haloperf.prediction import forecast
from haloperf.prediction.series import outlook
from haloperf.report.text import columns, logs, numbers

_NAME_WIDTH = 50


def lines(answer: outlook.Outlook) -> list[str]:
    """Return the verdict, the sizes, what stops scaling, and what it all rests on."""
    return columns.joined(
        [
            columns.paragraph(" ".join([headline(answer), *limit(answer)])),
            _size_table(answer),
            _part_table(answer),
            ["Assumptions", *(line for text in answer.assumptions for line in columns.paragraph(text, "  - "))],
            columns.provenance(answer.measured, answer.modelled),
        ]
    )


def headline(answer: outlook.Outlook) -> str:
    """Say what the most ranks give."""
    last, spell = answer.predictions[-1], units.format_duration
    time = f"is predicted to take {spell(last.step.s)} ({spell(last.step.low_s)} to {spell(last.step.high_s)})"
    if _was_run(last, answer):
        time = f"was measured to take {spell(last.step.s)}"
    return (
        f"On {units.counted(last.ranks, 'rank')}, {answer.scope} {time}, which is a {answer.scaling} scaling "
        f"efficiency of {numbers.percent(last.efficiency, decimals=0)}."
    )


def limit(answer: outlook.Outlook) -> Iterator[str]:
    """Say how far more ranks pay."""
    found = answer.limit
    basis = "As measured" if found.measured else "By the prediction"
    if found.next_speedup is None:
        yield f"{basis}, doubling the ranks pays all the way to {found.ranks:,}."
        return
    gain = "a speed-up of" if answer.scaling == "strong" else "a gain in throughput of"
    cause = f", mostly because of {causes.NAMES[found.cause]}" if found.cause else ""
    if found.cause == "compute" and not answer.compute_is_sure:
        cause = ", mostly because of time outside the exchange timers, which may be compute or untimed messages"
    speedup = math.floor(found.next_speedup * 100 + 1e-9) / 100  # Rounded up, it could read as a gain that pays.
    yield (
        f"{basis}, more ranks stop paying at {found.ranks:,}: twice as many give {gain} {speedup:.2f} "
        f"(under {forecast.PAYING_SPEEDUP}){cause}."
    )


def _was_run(size: outlook.Size, answer: outlook.Outlook) -> bool:
    return any((size.ranks, size.resources) == (point.ranks, point.resources) for point in answer.points)


def _size_table(answer: outlook.Outlook) -> list[str]:
    unit, factor = logs.unit_of(min(size.step.s for size in (*answer.points, *answer.predictions)))
    knows_nodes = answer.predictions[-1].node_hours is not None
    hours = "node-hours" if knows_nodes else f"{answer.resource}-hours"
    counts = [] if answer.resource == "rank" else [f"{answer.resource}s"]
    rows = [["", "ranks", *counts, unit, f"{answer.coverage * 100:.0f} % range", "efficiency", hours]]
    not_run = [size for size in answer.predictions if not _was_run(size, answer)]
    for origin, sizes in (("measured", answer.points), ("predicted", not_run)):
        for size in sizes:
            step = size.step
            rows.append(
                [
                    origin,
                    f"{size.ranks:,}",
                    *(f"{size.resources:,}" for _ in counts),
                    f"{step.s * factor:,.2f}",
                    f"{step.low_s * factor:,.2f} to {step.high_s * factor:,.2f}" if step.high_s > step.low_s else "",
                    numbers.percent(size.efficiency, decimals=0),
                    _hours(size.node_hours or size.resource_hours),
                ]
            )
    note = f"The hours are for {units.counted(round(answer.steps), 'step')}, as in the largest run."
    if not knows_nodes:
        note += " --ranks-per-node gives node-hours."
    return [*columns.aligned(rows, "<" + ">" * (len(rows[0]) - 1), ""), *columns.paragraph(note)]


def _hours(hours: float) -> str:
    return f"{hours:,.0f}" if hours >= 100 else f"{hours:.3g}"


def _part_table(answer: outlook.Outlook) -> list[str]:
    """List each cause, and the timers that scale worse than the step, at both ends of the series and beyond it."""
    smallest, largest, last = answer.points[0], answer.points[-1], answer.predictions[-1]
    rows = [["Causes", f"on {smallest.ranks:,}", f"on {largest.ranks:,}", f"predicted on {last.ranks:,}"]]
    for cause in causes.CAUSES:
        times_s = [size.causes_s[cause] for size in (smallest, largest, last)]
        if any(times_s):
            name = "compute, or untimed messages" if cause == "compute" and not answer.compute_is_sure else cause
            rows.append([f"  {name}", *map(_duration, times_s)])
    if answer.timers:
        rows.append(["Timers that scale worse than the step", "", "", ""])
    for timer in answer.timers:
        label = units.printable(columns.shortened(timer.name, _NAME_WIDTH))
        rows.append([f"  {label}", *map(_duration, (timer.smallest_s, timer.largest_s, timer.predicted_s))])
    lines = columns.aligned(rows, "<>>>", "")
    if answer.timers and not answer.timers_are_inside:
        lines += columns.paragraph(
            f"The logs have no tree, so these timers may also count time outside {answer.scope}."
        )
    return lines


def _duration(time_s: float | None) -> str:
    return "unknown" if time_s is None else units.format_duration(max(0.0, time_s))
