"""Bencher Metric Format. Its `latency` is in nanoseconds."""

import collections
from collections.abc import Iterable, Iterator, Mapping

from haloperf.attribution.logs import explanation as log_explanation
from haloperf.attribution.logs import programs
from haloperf.attribution.runs import explanation
from haloperf.errors import InputError
from haloperf.results import timer_report, timer_tree
from haloperf.results.statistics import Estimate

_LONGEST_NAME = 1000

Metrics = Iterator[tuple[str, Estimate]]


def document(groups: Iterable[Iterable[tuple[str, Estimate]]]) -> dict[str, Mapping[str, Mapping[str, float]]]:
    """Join the metrics of several inputs. Within one, a name that recurs gets a number."""
    joined: dict[str, Mapping[str, Mapping[str, float]]] = {}
    for group in groups:
        seen: collections.Counter[str] = collections.Counter()
        for name, value in group:
            seen[name := name[:_LONGEST_NAME]] += 1
            if (name := name + f" #{seen[name]}" * (seen[name] > 1)) in joined:
                raise InputError(f"Two inputs have the benchmark {name!r}. Export one at a time.")
            bounds = {"value": value.s, "lower_value": value.low_s, "upper_value": value.high_s}
            joined[name] = {"latency": {key: round(s * 1e9, 3) for key, s in bounds.items() if s is not None}}
    if not joined:
        raise InputError("The report has no time in seconds, which Bencher needs.")
    return joined


def of_timers(timers: timer_report.Report, prefix: str = "") -> Metrics:
    """Take the mean call between the shortest and the longest, or else the total between those of the ranks."""
    for row in timers.timers:
        if timers.format == "GT4Py":
            for metric in ("compute", "total"):
                if s := row.values.get(f"{metric}_steady_s") or row.values.get(f"{metric}_mean_s"):
                    yield f"{programs.name_of(row.name)}/{metric}", Estimate(s, None, None)
        elif timers.format == "haloperf" and row.name == timer_tree.TOTAL_TIMER:
            continue  # It grows with the number of steps.
        elif row.t_avg_s is not None:
            yield f"{prefix}{row.name}", Estimate(row.t_avg_s, row.t_min_s, row.t_max_s)
        elif (s := row.total_max_s if row.total_avg_s is None else row.total_avg_s) is not None:
            stage = f"{row.parent}/" * (row.kind == "event" and row.parent is not None)
            yield f"{stage}{row.name}", Estimate(s, row.total_min_s, row.total_max_s)


def of_causes(explained: explanation.Explanation | log_explanation.Split) -> Metrics:
    """Take each mode's step and each known cause, with their intervals or ranges."""
    prefix = f"{explained.mode}/" if isinstance(explained, explanation.Explanation) else ""
    yield from ((f"{mode}/step", step) for mode, step in explained.modes.items())
    yield from ((f"{prefix}cause/{cause}", part) for cause, part in explained.causes.items() if part)
