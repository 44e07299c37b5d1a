"""Other profilers' reports, their split and the gap between two, for people."""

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
_FURTHER = ("samples_avg", "imb_samples", "percent", "percent_time", "device_s", "compute_mean_s", "total_mean_s")
_NOTES: dict[causes.Cause, str] = {
    "compute": "all other time",
    "imbalance": "waiting for other ranks",
    "python": "the host's time in programs",
    "communication": "without the waiting",
    "unexplained": "what the timers do not part",
}
_MOST_PAIRS, _NAME_WIDTH = 30, 60


def table(timers: timer_report.Report) -> list[str]:
    """Use ICON's layout if the report has all its columns, and else those that it has."""
    ranks = units.counted(timers.ranks, "rank") if timers.ranks else "rank count not stated"
    caption = columns.paragraph(f"{timers.place} ({timers.format}, {ranks}). {timers.meaning}")
    if icon.fits(timers):
        return [*caption, "", *icon.table(timers)]
    cells = {name: [getattr(row, name) for row in timers.timers] for name in _COLUMNS}
    cells |= {name: [row.values.get(name) for row in timers.timers] for name in _FURTHER}
    cells = {name: column for name, column in cells.items() if any(value is not None for value in column)}
    names = [units.printable("  " * (row.depth or 0) + columns.shortened(row.name, 80)) for row in timers.timers]
    spelled = (
        ["-" if v is None else str(v) if isinstance(v, int) else f"{v:.6g}" for v in column]
        for column in cells.values()
    )
    return [
        *caption,
        "",
        *columns.aligned([["name", *cells], *zip(names, *spelled, strict=True)], "<" + ">" * len(cells), " "),
    ]


def explained(found: explanation.Split) -> list[str]:
    """Return the causes with their ranges, and what they rest on."""
    points = found.scaling if isinstance(found, series.LogSeries) else ()
    ranks = units.counted(found.ranks, "rank") if found.ranks else "rank count not stated"
    start = columns.paragraph(f"{found.source} ({found.format}, {ranks})", "Report:   ")
    unit, factor = unit_of(found.step_s or 1)
    title = f"One call of {found.scope}" if found.steps else f"All of {found.scope}"
    rows = [
        [units.printable(title), unit, "range", "share", "range", ""],
        ["  whole", *_ranged(found.step, factor), "", "", ""],
    ]
    for cause, part in found.causes.items():
        share = found.shares[cause]
        shares = [numbers.percent(share.share), _span(share.low, share.high, 100, ".1f")] if share else ["", ""]
        note = _NOTES[cause] + ", with any Python overhead" * (cause == "compute" and not found.shares["python"])
        note = "the programs' kernels" if (cause, found.format) == ("compute", "GT4Py") else note
        rows.append([f"  {cause}", *_ranged(part, factor), *shares, note if share else ""])
    counted = columns.paragraph(", ".join(found.communication_timers), "Counted as communication: ")
    said = columns.paragraph(" ".join([*sentences(found), *found.notes]))
    parts = [*start, *columns.provenance(found.measured, found.modelled)], columns.aligned(rows, "<>>>><", "")
    return columns.joined([*parts, counted, said, _scaling(points)])


def sentences(found: explanation.Split) -> list[str]:
    """Say how much is communication and waiting."""
    communication, waiting, python = (found.shares[cause] for cause in ("communication", "imbalance", "python"))
    said = []
    if python:
        said.append(f"Python overhead is {_amount(python)} of {found.scope}.")
    if found.ranks == 1:
        said.append("On one rank nothing waits, and no halo is sent.")
    elif communication and waiting:
        subject = "Timed communication" if (rest := found.shares["unexplained"]) and rest.high else "Communication"
        said.append(f"{subject} is {_amount(communication)} of {found.scope}, and waiting {_amount(waiting)}.")
    if found.late_rank is not None:
        said.append(f"The others wait for rank {found.late_rank}.")
    return said or [f"This report cannot settle where the time of {found.scope} goes."]


def compared(found: comparison.Gap) -> list[str]:
    """Return the timers side by side, the causes, and the verdict."""
    sides = {"Baseline:  ": found.baseline, "Candidate: ": found.candidate}
    start = [
        line for label, side in sides.items() for line in columns.paragraph(f"{side.source} ({side.format})", label)
    ]
    unit, factor = unit_of(found.baseline.step_s or 1)
    rows = [[units.printable(f"Difference in {found.scope}"), unit, "range", ""]]
    if found.difference_s is not None:
        rows.append(["  whole", f"{found.difference_s * factor:+.2f}", "", ""])
    notes = (
        {"compute": "kernels", "python": "host overhead, if none of it is hidden"}
        if found.candidate.host or found.candidate.kernels
        else {}
    )
    rows += [[f"  {cause}", *_ranged(part, factor, "+"), notes.get(cause, "")] for cause, part in found.causes.items()]
    parts = (
        [*start, *columns.provenance(found.measured, found.modelled)],
        _pairs(found),
        columns.aligned(rows, "<>><", ""),
    )
    return columns.joined([*parts, columns.paragraph(" ".join(gap_sentences(found)))])


def gap_sentences(found: comparison.Gap) -> list[str]:
    """Say which is slower, and what the reports can tell of why."""
    if found.ratio is None or found.difference_s is None:
        return ["The reports have no whole time in common, so only their timers are compared."]
    spell, parts, gap_s = units.format_duration, found.causes, found.difference_s
    change = f"{spell(abs(gap_s))} {'slower' if gap_s > 0 else 'faster'}" if gap_s else "as fast"
    percent = numbers.percent(found.ratio - 1, signed=True)
    said = [f"The candidate is {change} in {found.scope} ({found.ratio:.2f}x, {percent})."]
    if (old := found.baseline.kernels) and (new := found.candidate.kernels):
        about = "are about equal" if abs(new.s - old.s) <= 0.05 * old.s else "differ"
        said.append(f"Kernels {about}: {spell(new.s)} against {spell(old.s)} a step.")
    if host := found.candidate.host:
        amount = " to ".join(dict.fromkeys(map(spell, (host.low_s, host.high_s))))
        said.append(f"All of the candidate's host overhead is {amount} a step.")
    rest = parts["unexplained"]
    if rest and parts["python"] and parts["compute"] and gap_s > 0 and rest.low_s > 0:
        said.append(f"So at least {spell(rest.low_s)} is left unexplained, even if none of that overhead is hidden.")
    elif not (parts["compute"] or parts["python"]) and found.candidate.format == "ICON":
        said.append("These timers cannot part kernels from host overhead. Add GT4Py's metrics with --programs.")
    return [*said, "Single reports have no interval, so a small difference may be noise."]


def unit_of(seconds: float) -> tuple[str, float]:
    """Choose a unit for a table, with its factor."""
    return ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("us", 1e6)


def _pairs(found: comparison.Gap) -> list[str]:
    both = [pair for pair in found.timers if None not in (pair.baseline_s, pair.candidate_s)]
    longest = sorted(both, key=lambda pair: -max(pair.baseline_s or 0, pair.candidate_s or 0))[:_MOST_PAIRS]
    has_means = any(pair.mean_ratio for pair in both)
    rows = [["Timer", "baseline", "candidate", "ratio", "of the means" * has_means, ""]]
    for pair in (pair for pair in both if pair in longest):
        name = columns.shortened(units.printable(pair.name), _NAME_WIDTH)
        times = (units.format_duration(s or 0) for s in (pair.baseline_s, pair.candidate_s))
        ratios = ("" if ratio is None else f"{ratio:.2f}" for ratio in (pair.ratio, pair.mean_ratio))
        rows.append([f"  {name}", *times, *ratios, pair.note or ""])
    notes = [f"The statistic is {found.statistic}.", *["The means leave out first calls."] * has_means]
    notes += [f"{len(both) - len(longest):,} shorter timers are in the JSON."] * (len(both) > len(longest))
    return [*columns.aligned(rows, "<>>>><", ""), *columns.paragraph(" ".join([*notes, *_one_sided(found.timers)]))]


def _one_sided(pairs: Sequence[timer_matching.TimerPair]) -> Iterator[str]:
    for side, other in (("baseline", "candidate"), ("candidate", "baseline")):
        if names := [pair.name for pair in pairs if getattr(pair, f"{other}_s") is None and getattr(pair, f"{side}_s")]:
            yield f"Only the {side} has {', '.join(names[:3])}{f' and {len(names) - 3:,} more' * (len(names) > 3)}."


def _scaling(points: Sequence[series.LogPoint]) -> list[str]:
    if not points:
        return []
    unit, factor = unit_of(points[0].split.step_s or 1)
    rows = [["ranks", unit, "speed-up", "if strong", "if weak", "communication %", "waiting %"]]
    for point in points:
        shares = (point.split.shares[cause] for cause in ("communication", "imbalance"))
        rows.append(
            [
                f"{point.ranks:,}",
                _ranged(point.split.step, factor)[0],
                f"{point.speedup:.2f}" if point.speedup else "unknown",
                *(numbers.percent(share, decimals=0) for share in (point.strong_efficiency, point.weak_efficiency)),
                *(_span(s.low, s.high, 100, ".1f") or f"{s.share * 100:.1f}" if s else "unknown" for s in shares),
            ]
        )
    title = "Scaling. A log does not say whether the problem grew with the ranks, so here are both efficiencies."
    return [title, *columns.aligned(rows, ">" * len(rows[0]))]


def _amount(share: explanation.Share) -> str:
    return f"{_span(share.low, share.high, 100, '.1f') or f'{share.share * 100:.1f}'} %"


def _ranged(value: Bounds | None, factor: float, sign: str = "") -> list[str]:
    if value is None:
        return ["unknown", ""]
    return [f"{value.s * factor:{sign}z.2f}", _span(value.low_s, value.high_s, factor, f"{sign}z.2f")]


def _span(low: float, high: float, factor: float, style: str) -> str:
    ends = f"{low * factor:{style}}", f"{high * factor:{style}}"
    return " to ".join(ends) if ends[0] != ends[1] else ""
