"""The text for other profilers' reports: their tables, their split into causes, and the gap between two."""

from collections.abc import Iterator, Sequence

from haloperf import units
from haloperf.attribution import causes
from haloperf.attribution.logs import comparison, explanation, series, timer_matching
from haloperf.report.text import columns, icon, numbers
from haloperf.results import timer_report
from haloperf.results.bounds import Bounds

_COLUMNS = (
    "calls",
    "t_min_s",
    "t_avg_s",
    "t_max_s",
    "total_min_s",
    "total_avg_s",
    "total_max_s",
    "total_sum_s",
    "self_avg_s",
)
_MORE_COLUMNS = (
    "samples_avg",
    "imb_samples",
    "percent",
    "percent_time",
    "device_s",
    "compute_mean_s",
    "total_mean_s",
)
_CAUSE_NOTES: dict[causes.Cause, str] = {
    "compute": "all other time",
    "imbalance": "waiting for other ranks",
    "python": "the host's time in programs",
    "communication": "without the waiting",
    "unexplained": "what the timers do not part",
}
_KERNEL_AND_HOST_NOTES = {"compute": "kernels", "python": "host overhead, if none of it is hidden"}
_MOST_PAIRS = 30
_MOST_NAMES = 3
_PAIR_NAME_WIDTH = 60
_TIMER_NAME_WIDTH = 80
_ABOUT_EQUAL = 0.05  # Kernels that differ by no more than this share are called about equal.


def table(report: timer_report.Report) -> list[str]:
    """Return a report's table: in ICON's layout if it has all of ICON's columns, and else with those that it has."""
    caption = columns.paragraph(f"{report.place} ({report.format}, {_rank_count(report.ranks)}). {report.meaning}")
    lines = icon.table(report) if icon.fits(report) else _plain_table(report.timers)
    return [*caption, "", *lines]


def explained(split: explanation.Split) -> list[str]:
    """Return the causes with their bounds, and what they rest on."""
    heading = columns.paragraph(f"{split.source} ({split.format}, {_rank_count(split.ranks)})", "Report:   ")
    parts = [
        [*heading, *columns.provenance(split.measured, split.modelled)],
        _cause_table(split),
        columns.paragraph(", ".join(split.communication_timers), "Counted as communication: "),
        columns.paragraph(" ".join([*sentences(split), *split.notes])),
    ]
    if isinstance(split, series.LogSeries):
        parts.append(_scaling_table(split.scaling))
    return columns.joined(parts)


def sentences(split: explanation.Split) -> list[str]:
    """Say how much of the time is Python, communication and waiting."""
    communication = split.shares["communication"]
    waiting = split.shares["imbalance"]
    verdict = []
    if python := split.shares["python"]:
        verdict.append(f"Python overhead is {_percentages(python)} % of {split.scope}.")
    if split.ranks == 1:
        verdict.append("On one rank nothing waits, and no halo is sent.")
    elif communication and waiting:
        unexplained = split.shares["unexplained"]
        subject = "Timed communication" if unexplained and unexplained.high else "Communication"
        verdict.append(
            f"{subject} is {_percentages(communication)} % of {split.scope}, and waiting {_percentages(waiting)} %."
        )
    if split.late_rank is not None:
        verdict.append(f"The others wait for rank {split.late_rank}.")
    return verdict or [f"This report cannot settle where the time of {split.scope} goes."]


def compared(gap: comparison.Gap) -> list[str]:
    """Return the timers side by side, the causes, and the verdict."""
    heading = [
        *columns.paragraph(f"{gap.baseline.source} ({gap.baseline.format})", "Baseline:  "),
        *columns.paragraph(f"{gap.candidate.source} ({gap.candidate.format})", "Candidate: "),
        *columns.provenance(gap.measured, gap.modelled),
    ]
    verdict = columns.paragraph(" ".join(gap_sentences(gap)))
    return columns.joined([heading, _pair_table(gap), _difference_table(gap), verdict])


def gap_sentences(gap: comparison.Gap) -> list[str]:
    """Say which side is slower, and what the reports can tell of why."""
    if gap.ratio is None or gap.difference_s is None:
        return ["The reports have no whole time in common, so only their timers are compared."]
    spell = units.format_duration
    percent = numbers.percent(gap.ratio - 1, signed=True)
    verdict = [f"The candidate is {_change(gap.difference_s)} in {gap.scope} ({gap.ratio:.2f}x, {percent})."]
    old, new = gap.baseline.kernels, gap.candidate.kernels
    if old and new:
        relation = "are about equal" if abs(new.s - old.s) <= _ABOUT_EQUAL * old.s else "differ"
        verdict.append(f"Kernels {relation}: {spell(new.s)} against {spell(old.s)} a step.")
    if host := gap.candidate.host:
        amount = _from_to(spell(host.low_s), spell(host.high_s)) or spell(host.low_s)
        verdict.append(f"All of the candidate's host overhead is {amount} a step.")
    rest = gap.causes["unexplained"]
    python = gap.causes["python"]
    compute = gap.causes["compute"]
    if rest and python and compute and gap.difference_s > 0 and rest.low_s > 0:
        verdict.append(f"So at least {spell(rest.low_s)} is left unexplained, even if none of that overhead is hidden.")
    elif not (compute or python) and gap.candidate.format == "ICON":
        verdict.append("These timers cannot part kernels from host overhead. Add GT4Py's metrics with --programs.")
    return [*verdict, "Single reports have no interval, so a small difference may be noise."]


def unit_of(seconds: float) -> tuple[str, float]:
    """Choose the unit for times of about this size. Return it with the factor that turns seconds into it."""
    if seconds >= 1:
        return "s", 1
    if seconds >= 1e-3:
        return "ms", 1e3
    return "us", 1e6


def _rank_count(ranks: int | None) -> str:
    return units.counted(ranks, "rank") if ranks else "rank count not stated"


def _plain_table(timers: Sequence[timer_report.Row]) -> list[str]:
    """Return the timers with each column that any of them has."""
    values = [_values_by_column(timer) for timer in timers]
    filled = [column for column in (*_COLUMNS, *_MORE_COLUMNS) if any(row[column] is not None for row in values)]
    rows = [["name", *filled]]
    for timer, by_column in zip(timers, values, strict=True):
        name = "  " * (timer.depth or 0) + columns.shortened(timer.name, _TIMER_NAME_WIDTH)
        rows.append([units.printable(name), *(_cell(by_column[column]) for column in filled)])
    return columns.aligned(rows, "<" + ">" * len(filled), " ")


def _values_by_column(timer: timer_report.Row) -> dict[str, float | None]:
    common = {column: getattr(timer, column) for column in _COLUMNS}
    return common | {column: timer.values.get(column) for column in _MORE_COLUMNS}


def _cell(value: float | None) -> str:
    if value is None:
        return "-"
    return str(value) if isinstance(value, int) else f"{value:.6g}"


def _cause_table(split: explanation.Split) -> list[str]:
    unit, factor = unit_of(split.step_s or 1)
    title = f"One call of {split.scope}" if split.steps else f"All of {split.scope}"
    rows = [
        [units.printable(title), unit, "range", "share", "range", ""],
        ["  whole", *_value_and_bounds(split.step, factor), "", "", ""],
    ]
    for cause, time in split.causes.items():
        share_cells = ["", "", ""]
        if share := split.shares[cause]:
            share_cells = [numbers.percent(share.share), _percent_bounds(share), _cause_note(cause, split)]
        rows.append([f"  {cause}", *_value_and_bounds(time, factor), *share_cells])
    return columns.aligned(rows, "<>>>><", "")


def _cause_note(cause: causes.Cause, split: explanation.Split) -> str:
    if cause == "compute" and split.format == "GT4Py":
        return "the programs' kernels"
    if cause == "compute" and not split.shares["python"]:
        return f"{_CAUSE_NOTES[cause]}, with any Python overhead"
    return _CAUSE_NOTES[cause]


def _scaling_table(points: Sequence[series.LogPoint]) -> list[str]:
    unit, factor = unit_of(points[0].split.step_s or 1)
    rows = [["ranks", unit, "speed-up", "if strong", "if weak", "communication %", "waiting %"]]
    for point in points:
        step, _ = _value_and_bounds(point.split.step, factor)
        rows.append(
            [
                f"{point.ranks:,}",
                step,
                f"{point.speedup:.2f}" if point.speedup else "unknown",
                numbers.percent(point.strong_efficiency, decimals=0),
                numbers.percent(point.weak_efficiency, decimals=0),
                _percentages(point.split.shares["communication"]),
                _percentages(point.split.shares["imbalance"]),
            ]
        )
    title = "Scaling. A log does not say whether the problem grew with the ranks, so here are both efficiencies."
    return [title, *columns.aligned(rows, ">" * len(rows[0]))]


def _difference_table(gap: comparison.Gap) -> list[str]:
    unit, factor = unit_of(gap.baseline.step_s or 1)
    rows = [[units.printable(f"Difference in {gap.scope}"), unit, "range", ""]]
    if gap.difference_s is not None:
        rows.append(["  whole", f"{gap.difference_s * factor:+.2f}", "", ""])
    notes = _KERNEL_AND_HOST_NOTES if gap.candidate.host or gap.candidate.kernels else {}
    for cause, time in gap.causes.items():
        rows.append([f"  {cause}", *_value_and_bounds(time, factor, "+"), notes.get(cause, "")])
    return columns.aligned(rows, "<>><", "")


def _pair_table(gap: comparison.Gap) -> list[str]:
    """Return the longest of the timers that both sides have, in the report's order, and notes on the others."""
    shared = [pair for pair in gap.timers if pair.baseline_s is not None and pair.candidate_s is not None]
    longest = sorted(shared, key=lambda pair: -max(pair.baseline_s or 0, pair.candidate_s or 0))[:_MOST_PAIRS]
    has_means = any(pair.mean_ratio for pair in shared)
    rows = [["Timer", "baseline", "candidate", "ratio", "of the means" if has_means else "", ""]]
    rows += [_pair_row(pair) for pair in shared if pair in longest]
    notes = [f"The statistic is {gap.statistic}."]
    if has_means:
        notes.append("The means leave out first calls.")
    if len(shared) > len(longest):
        notes.append(f"{len(shared) - len(longest):,} shorter timers are in the JSON.")
    notes += _only_in("baseline", [pair.name for pair in gap.timers if pair.baseline_s and pair.candidate_s is None])
    notes += _only_in("candidate", [pair.name for pair in gap.timers if pair.candidate_s and pair.baseline_s is None])
    return [*columns.aligned(rows, "<>>>><", ""), *columns.paragraph(" ".join(notes))]


def _pair_row(pair: timer_matching.TimerPair) -> list[str]:
    name = columns.shortened(units.printable(pair.name), _PAIR_NAME_WIDTH)
    times = [units.format_duration(time_s or 0) for time_s in (pair.baseline_s, pair.candidate_s)]
    ratios = ["" if ratio is None else f"{ratio:.2f}" for ratio in (pair.ratio, pair.mean_ratio)]
    return [f"  {name}", *times, *ratios, pair.note or ""]


def _only_in(side: str, names: Sequence[str]) -> Iterator[str]:
    if names:
        listed = ", ".join(names[:_MOST_NAMES])
        if len(names) > _MOST_NAMES:
            listed += f" and {len(names) - _MOST_NAMES:,} more"
        yield f"Only the {side} has {listed}."


def _change(difference_s: float) -> str:
    if not difference_s:
        return "as fast"
    direction = "slower" if difference_s > 0 else "faster"
    return f"{units.format_duration(abs(difference_s))} {direction}"


def _percentages(share: explanation.Share | None) -> str:
    """Spell a share in percent, without the sign: as its bounds, or as one number if they print alike."""
    if share is None:
        return "unknown"
    return _percent_bounds(share) or f"{share.share * 100:.1f}"


def _percent_bounds(share: explanation.Share) -> str:
    return _from_to(f"{share.low * 100:.1f}", f"{share.high * 100:.1f}")


def _value_and_bounds(time: Bounds | None, factor: float, sign: str = "") -> list[str]:
    """Return two cells. `sign` is "+" for a difference."""
    if time is None:
        return ["unknown", ""]
    value, low, high = (f"{time_s * factor:{sign}z.2f}" for time_s in (time.s, time.low_s, time.high_s))
    return [value, _from_to(low, high)]


def _from_to(low: str, high: str) -> str:
    """Join the ends of bounds, or return nothing if they are the same."""
    return f"{low} to {high}" if low != high else ""
