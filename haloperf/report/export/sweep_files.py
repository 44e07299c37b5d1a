"""A sweep's launches for spreadsheets and for Extra-P."""

from collections.abc import Iterator, Sequence

import msgspec

from haloperf.attribution import causes
from haloperf.attribution.sweeps import cases, series
from haloperf.report.export import tables
from haloperf.report.text import sweep as sweep_text
from haloperf.results import provenance, sweep

_OUTCOME_TITLES = ("status", "exit_code", "wall_s", "run", "explanation", "log_tail")
_MEASUREMENT_TITLES = (
    "step_s", "step_low_s", "step_high_s", *(f"{cause}_s" for cause in causes.CAUSES),
    "measured_mode", "measured", "modelled", "nodes", "placement",
)  # fmt: skip


def cases_as_csv(stored: sweep.StoredSweep) -> str:
    """Return a table with one row for each launch that has ended."""
    plan = stored.plan
    varied_keys = [key for key in plan.values(plan.cases[0]) if key != "ranks"]
    rows: list[Sequence[object]] = [["case", "repeat", "ranks", *varied_keys, *_OUTCOME_TITLES, *_MEASUREMENT_TITLES]]
    for launch, outcome in stored.ended():
        values = plan.values(launch.case)
        run_folder = str(launch.folder.relative_to(stored.folder))
        row: list[object] = [launch.case.id, launch.repeat, launch.case.setting.ranks]
        row += [values[key] for key in varied_keys]
        row += [outcome.status, outcome.exit_code, outcome.wall_s, run_folder, outcome.explanation, outcome.log_tail]
        if outcome.status == "ok":
            row += _measurement_cells(cases.measure(launch.folder))
        else:
            row += [None] * len(_MEASUREMENT_TITLES)
        rows.append(row)
    return tables.as_csv(rows) + "\n"


def scaling_for_extrap(stored: sweep.StoredSweep, studies: Sequence[series.Series]) -> str:
    """Return Extra-P's JSON Lines. Each launch gives a value for its series' step, and one for each cause."""
    tallies = {tally.case.id: tally for tally in cases.tallies(stored)}
    records: list[dict[str, object]] = []
    for study in studies:
        where = sweep_text.spelled(study.where).replace("->", "- >")  # In a call path, -> leads to a callee.
        for point in study.points:
            for measurement in tallies[point.case].measurements:
                records += _extrap_records(f"step {where}".strip(), measurement)
    return msgspec.json.Encoder().encode_lines(records).decode()


def _measurement_cells(measurement: cases.LaunchFigures) -> list[object]:
    step = measurement.step
    return [
        step.s,
        step.low_s,
        step.high_s,
        *measurement.causes_s.values(),
        measurement.mode,
        provenance.spelled(measurement.provenance, "measured"),
        provenance.spelled(measurement.provenance, "modelled"),
        len(measurement.placement),
        sweep.spelled_placement(measurement.placement),
    ]


def _extrap_records(step_path: str, measurement: cases.LaunchFigures) -> Iterator[dict[str, object]]:
    """Yield the step's time, and each known cause as a callee of the step."""
    times_s = {step_path: measurement.step.s}
    for cause, cause_s in measurement.causes_s.items():
        if cause_s is not None:
            times_s[f"{step_path}->{cause}"] = cause_s
    for call_path, time_s in times_s.items():
        yield {"params": {"p": measurement.ranks}, "callpath": call_path, "metric": "time", "value": time_s}
