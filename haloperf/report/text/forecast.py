"""Predictions, for people."""

from haloperf import units
from haloperf.attribution import causes
from haloperf.prediction import forecast
from haloperf.report.text import columns, numbers, verdict

_SHOWN = causes.CAUSES[:-1]


def lines(answer: forecast.Forecast) -> list[str]:
    """Return the run, the assumptions, the predictions, and how far to trust them."""
    start = (
        f"{answer.source}, mode {answer.mode}: {' '.join(numbers.milliseconds(answer.measured_step))} ms per step "
        f"on {units.counted(answer.measured_ranks, 'rank')}"
    )
    title = f"Predicted (modelled){' with ' if answer.inject else ''}{', '.join(answer.inject)}; times in ms"
    rows = [["ranks", "nodes", "step", "95 %", "speed-up", "efficiency", *_SHOWN, "partition"]]
    for p in answer.predictions:
        parts = ("unknown" if (s := p.causes_s[cause]) is None else f"{s * 1e3:z.2f}" for cause in _SHOWN)
        ratios = f"{p.speedup:.2f}", numbers.percent(p.efficiency, decimals=0)
        rows.append([f"{p.ranks:,}", f"{p.nodes:,}", *numbers.milliseconds(p.step), *ratios, *parts, p.partition])
    checks = [verdict.model_check(answer.mode, answer.model_check)]
    if answer.law_checks:
        errors = (f"{c.grid} on {c.ranks:,} ranks {numbers.percent(c.error, signed=True)}" for c in answer.law_checks)
        checks.append(f"The halo law against real partitions: {', '.join(errors)}.")
    return columns.joined(
        [
            [*columns.paragraph(start, "Run:      "), *columns.provenance(answer.measured, answer.modelled)],
            ["Assumptions", *(line for text in answer.assumptions for line in columns.paragraph(text, "  - "))],
            [*columns.paragraph(title), *columns.aligned(rows, ">" * 10 + "<")],
            columns.paragraph(" ".join([*_limit(answer.limit), *checks])),
        ]
    )


def _limit(limit: forecast.Limit | None) -> list[str]:
    if limit is None:
        return []
    if limit.cause is None:
        return [f"Doubling the ranks pays all the way to {limit.ranks:,}."]
    return [
        f"Scaling stops paying at {limit.ranks:,} ranks: twice as many give a speed-up of {limit.next_speedup:.2f} "
        f"(under {forecast.PAYING_SPEEDUP}), mostly because of {causes.NAMES[limit.cause]}."
    ]
