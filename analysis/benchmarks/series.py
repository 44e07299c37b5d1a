"""Predictions from the three smallest runs of real scaling series, beside Extra-P's and two simple laws'."""

import itertools
import json
import os
import subprocess
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from analysis.benchmarks import harness
from haloperf.prediction.series import laws

KNOWN = 3
FARTHEST = 16  # Times the largest known run.
PRIORS = [
    laws.Prior(by_term_count, scatter)
    for by_term_count in ((1, 1, 1), (1, 3, 1), (1, 10, 1), (1, 3, 3), (1, 1, 3))
    for scatter in ((0.01, 0.05), (0.01, 0.1), (0.02, 0.1), (0.02, 0.2), (0.05, 0.2))
]


class Series(NamedTuple):
    name: str
    is_strong: bool
    sizes: list[int]
    times_s: list[float]

    @property
    def targets(self):
        return self.sizes[KNOWN:]

    def by_laws(self, prior=None):
        family = laws.STRONG if self.is_strong else laws.WEAK
        curve = laws.Curve(self.sizes[:KNOWN], self.times_s[:KNOWN], family, prior)
        return [curve.at(size) for size in self.targets]

    def errors(self, predicted_s):
        return [abs(s / real_s - 1) * 100 for s, real_s in zip(predicted_s, self.times_s[KNOWN:], strict=True)]


def by_command(samples):
    """Return the series of the samples, and what `haloperf predict` says from their logs."""
    all_series, ranges = [], []
    for name, listed in json.loads((samples / "series.json").read_text()).items():
        runs = listed["runs"]
        series = Series(name, True, [run["ranks"] for run in runs], [run["step_s"] for run in runs])
        logs = [samples / run["file"] for run in runs[:KNOWN]]
        ranks = ",".join(map(str, series.targets))
        answer = harness.json_of("predict", *logs, "--step", listed["step"], "--ranks", ranks)
        all_series.append(series)
        ranges.append([laws.Range(**size["step"]) for size in answer["predictions"]])
    return all_series, ranges


def public_series():
    for listed in tomllib.loads(Path(__file__).with_name("public_series.toml").read_text())["series"]:
        times_s = listed.get("times_s") or [1 / rate for rate in listed["rates"]]
        sizes = [size for size in listed["sizes"] if size <= FARTHEST * listed["sizes"][KNOWN - 1]]
        yield Series(listed["name"], listed["scaling"] == "strong", sizes, times_s[: len(sizes)])


def report_errors(what, all_series, predicted_s, median=None, worst=None):
    errors = [
        error for series, times_s in zip(all_series, predicted_s, strict=True) for error in series.errors(times_s)
    ]
    harness.report(f"{what}, median error of {len(errors)} points", np.median(errors), "%", at_most=median)
    harness.report(f"{what}, worst error", max(errors), "%", at_most=worst)


def report_ranges(what, all_series, ranges, *, has_targets):
    median, worst, held, width = (4, 15, 85, 15) if has_targets else (None,) * 4
    report_errors(what, all_series, [[step.s for step in steps] for steps in ranges], median, worst)
    steps = list(itertools.chain(*ranges))
    real_s = [time_s for series in all_series for time_s in series.times_s[KNOWN:]]
    holds = [step.low_s <= time_s <= step.high_s for step, time_s in zip(steps, real_s, strict=True)]
    half_widths = [(step.high_s - step.low_s) / 2 / step.s for step in steps]
    harness.report(f"{what}, points within the range", np.mean(holds) * 100, "%", at_least=held)
    harness.report(f"{what}, median half-width", np.median(half_widths) * 100, "%", at_most=width)


def left_out(all_series):
    """Predict each series with the prior that does best on the others, so that none has a part in its own model."""
    ranges = {prior: [series.by_laws(prior) for series in all_series] for prior in PRIORS}

    def error_without(prior, place):
        pairs = [pair for other, pair in enumerate(zip(all_series, ranges[prior], strict=True)) if other != place]
        return np.mean([error for series, steps in pairs for error in series.errors([step.s for step in steps])])

    places = range(len(all_series))
    return [ranges[min(PRIORS, key=lambda prior: error_without(prior, place))][place] for place in places]


def amdahl(series):
    slope, fixed_s = np.polyfit(1 / np.array(series.sizes[:KNOWN]), series.times_s[:KNOWN], 1)
    return fixed_s + slope / np.array(series.targets)


def power_law(series):
    line = np.polyfit(np.log(series.sizes[:KNOWN]), np.log(series.times_s[:KNOWN]), 1)
    return np.exp(np.polyval(line, np.log(series.targets)))


def extrap(all_series):
    questions = [
        {"sizes": one.sizes[:KNOWN], "times_s": one.times_s[:KNOWN], "targets": one.targets, "is_strong": one.is_strong}
        for one in all_series
    ]
    command = [os.environ["EXTRAP_PYTHON"], Path(__file__).with_name("extrap_models.py")]
    done = subprocess.run(command, input=json.dumps(questions), stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout)


def report_peers(what, all_series):
    report_errors(f"{what}, Extra-P", all_series, extrap(all_series))
    report_errors(f"{what}, Amdahl's law", all_series, map(amdahl, all_series))
    report_errors(f"{what}, a power law", all_series, map(power_law, all_series))


def main():
    if samples := os.environ.get("HALOPERF_SAMPLES"):
        e3sm, ranges = by_command(Path(samples, "gptl"))
        report_ranges("E3SM", e3sm, ranges, has_targets=True)
        report_ranges("E3SM, each series left out", e3sm, left_out(e3sm), has_targets=False)
        report_peers("E3SM", e3sm)
    else:
        print("The E3SM series need HALOPERF_SAMPLES.")
    others = list(public_series())  # None of these had a part in choosing the prior.
    report_ranges("Other codes", others, [series.by_laws() for series in others], has_targets=False)
    report_peers("Other codes", others)
    harness.finish()


if __name__ == "__main__":
    main()
