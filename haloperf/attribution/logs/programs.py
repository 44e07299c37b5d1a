"""What GT4Py's programs cost the device and the host, per call and per step."""

import collections
import dataclasses
import math
import re
from collections.abc import Mapping, Sequence

from haloperf import units
from haloperf.errors import InputError
from haloperf.results import bounds, run, timer_report
from haloperf.results.bounds import Bounds


class ProgramCost(run.Record, frozen=True):
    """One call. `estimated` says that a first call had to be taken out of a mean."""

    calls_per_step: float
    kernel: Bounds | None
    host: Bounds | None
    estimated: bool


@dataclasses.dataclass(frozen=True)
class Programs:
    """The programs that run in every step. `assumed` says what their counts rest on."""

    costs: dict[str, ProgramCost]
    assumed: str
    warnings: tuple[run.Caveat, ...]

    def per_step(self, part: str) -> Bounds | None:
        """Sum `kernel` or `host`, if every program has it."""
        parts = [(getattr(cost, part), cost.calls_per_step) for cost in self.costs.values()]
        return bounds.total(time * calls for time, calls in parts) if all(value for value, _ in parts) else None


def name_of(key: str) -> str:
    """Take the back end and the variant off a key."""
    return re.split(r"[<\[]", key, maxsplit=1)[0]


def costs(
    reports: Sequence[timer_report.Report], schedule: tuple[str, Mapping[str, int]] | None, steps: float | None
) -> Programs:
    """`schedule` names a workload and has its calls per step. Several reports are separate runs of one build."""
    by_report: list[dict[str, list[timer_report.Row]]] = []
    for timers in reports:
        if timers.format != "GT4Py":
            raise InputError(f"{timers.place} is a report of {timers.format}, where GT4Py metrics are needed.")
        by_report.append(collections.defaultdict(list))
        for row in timers.timers:
            if any(value is not None for key, value in row.values.items() if key.endswith("_std_s")):  # Not set-up.
                by_report[-1][name_of(row.name)].append(row)
    counts, assumed = _counts({name: rows for found in by_report for name, rows in found.items()}, schedule, steps)
    found: dict[str, ProgramCost] = {}
    for name, calls in counts.items():
        alternatives = [_cost(of[name], calls, steps if schedule else None) for of in by_report if name in of]
        if alternatives:
            kernel, host = (
                next(filter(None, (getattr(c, part) for c in alternatives)), None) for part in ("kernel", "host")
            )
            found[name] = ProgramCost(calls, kernel, host, any(cost.estimated for cost in alternatives))
    if not found:
        raise InputError(f"{reports[0].place} has no program that was called more than once.")
    strays = {
        "have no metrics": [name for name in counts if name not in found],
        "are not in the workload": [name for of in by_report for name in of if name not in counts],
    }
    warnings = tuple(
        run.Caveat(
            kind="unmatched", message=f"Left out {units.counted(len(names), 'program')} that {why}, such as {names[0]}."
        )
        for why, names in strays.items()
        if names
    )
    return Programs(found, assumed, warnings)


def _counts(
    rows: Mapping[str, Sequence[timer_report.Row]], schedule: tuple[str, Mapping[str, int]] | None, steps: float | None
) -> tuple[Mapping[str, float], str]:
    if schedule:
        return schedule[1], f"each program's calls per step, from the workload {schedule[0]}"
    calls = {name: sum(row.calls or 0 for row in variants) for name, variants in rows.items()}
    if not (calls and all(calls.values())):
        return dict.fromkeys(rows, 1), "a step as one call of each program, as the table has no counts"
    assumed = "the metrics as from the timers' own run" if steps else "a step as one call of the rarest program"
    return {name: count / (steps or min(calls.values())) for name, count in calls.items()}, assumed


def _cost(variants: Sequence[timer_report.Row], calls: float, steps: float | None) -> ProgramCost:
    """Only what one run measured is ever subtracted."""
    samples = calls * steps / len(variants) if steps else None
    kernel, whole = (_mean(variants, metric, samples) for metric in ("compute", "total"))
    host = (whole - kernel).clipped() if whole and kernel else None
    if whole and not kernel and "gpu" in variants[0].name.lower().removeprefix(name_of(variants[0].name).lower()):
        host = whole  # Without `compute`, the call only launches.
    estimated = any(value and value.low_s != value.high_s for value in (kernel, whole))
    return ProgramCost(calls, kernel, host, estimated)


def _mean(variants: Sequence[timer_report.Row], metric: str, samples: float | None) -> Bounds | None:
    found = [(_steady(row, metric, samples), row.calls or 1) for row in variants]
    weight = sum(calls for value, calls in found if value)
    return bounds.total((value * (calls / weight)) for value, calls in found if value) if weight else None


def _steady(row: timer_report.Row, metric: str, samples: float | None) -> Bounds | None:
    """One long call among n adds d/n to the mean and makes the deviation d/sqrt(n)."""
    if (steady_s := row.values.get(f"{metric}_steady_s")) is not None:
        return bounds.exactly(steady_s)
    mean_s, deviation_s = row.values.get(f"{metric}_mean_s"), row.values.get(f"{metric}_std_s")
    if mean_s is None or (deviation_s or 0) <= mean_s:
        return None if mean_s is None else bounds.exactly(mean_s)
    floor_s = (row.values.get("compute_mean_s") or 0) if metric == "total" else 0
    steady_s = max(floor_s, mean_s - (deviation_s or 0) / math.sqrt(samples)) if samples else floor_s
    return bounds.between(steady_s, steady_s, mean_s)
