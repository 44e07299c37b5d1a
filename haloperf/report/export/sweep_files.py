"""A sweep's launches for spreadsheets and for Extra-P."""

from collections.abc import Sequence

import msgspec

from haloperf.attribution import causes
from haloperf.attribution.sweeps import cases
from haloperf.attribution.sweeps import series as scaling
from haloperf.report.export import tables
from haloperf.report.text import sweep as text
from haloperf.results import sweep

_MEASURED = ("step_s", "step_low_s", "step_high_s", *(f"{cause}_s" for cause in causes.CAUSES))


def cases_as_csv(stored: sweep.StoredSweep) -> str:
    """Return one row for each launch that has ended."""
    plan = stored.plan
    keys = [key for key in plan.values(plan.cases[0]) if key != "ranks"]
    titles = ["case", "repeat", "ranks", *keys, "status", "exit_code", "wall_s", "run", "explanation", "log_tail"]
    rows: list[Sequence[object]] = [[*titles, *_MEASURED, "measured_mode", "measured", "modelled"]]
    for launch, outcome in stored.ended():
        case, values = launch.case, plan.values(launch.case)
        row: list[object] = [case.id, launch.repeat, case.setting.ranks, *(values[key] for key in keys), outcome.status]
        row += [outcome.exit_code, outcome.wall_s, str(launch.folder.relative_to(stored.folder))]
        row += [outcome.explanation, outcome.log_tail]
        if outcome.status == "ok":
            m = cases.measure(launch.folder)
            row += [*msgspec.structs.astuple(m.step), *m.causes_s.values(), m.mode, m.measured, m.modelled]
        rows.append([*row, *[None] * (len(rows[0]) - len(row))])
    return tables.as_csv(rows) + "\n"


def scaling_for_extrap(stored: sweep.StoredSweep, studies: Sequence[scaling.Series]) -> str:
    """Return Extra-P's JSON Lines: a value per launch, with the causes as callees of each series' step."""
    tallies = {tally.case.id: tally for tally in cases.tallies(stored)}
    lines = []
    for series in studies:
        step = f"step {text.spelled(series.where).replace('->', '- >')}".strip()
        for m in (m for point in series.points for m in tallies[point.case].measurements):
            values = {step: m.step.s} | {f"{step}->{cause}": s for cause, s in m.causes_s.items() if s is not None}
            lines += [
                {"params": {"p": m.ranks}, "callpath": at, "metric": "time", "value": s} for at, s in values.items()
            ]
    return msgspec.json.Encoder().encode_lines(lines).decode()
