"""Bencher Metric Format, in which CI tracks times from commit to commit. Its `latency` is in nanoseconds."""

import collections
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from haloperf.attribution.logs import explanation as log_explanation
from haloperf.attribution.logs import means, programs
from haloperf.attribution.runs import explanation
from haloperf.errors import InputError
from haloperf.results import timer_report, timer_tree

_LONGEST_NAME = 1000


class Benchmark(NamedTuple):
    """A named time. Its lower and upper values are the ends of an interval, bounds, or a timer's extremes."""

    name: str
    value_s: float
    lower_s: float | None = None
    upper_s: float | None = None


def document(by_input: Iterable[Iterable[Benchmark]]) -> dict[str, Mapping[str, Mapping[str, float]]]:
    """Join the benchmarks of several inputs. A name that recurs within one input gets a number."""
    measures: dict[str, Mapping[str, Mapping[str, float]]] = {}
    for benchmarks in by_input:
        uses: collections.Counter[str] = collections.Counter()
        for benchmark in benchmarks:
            name = benchmark.name[:_LONGEST_NAME]
            uses[name] += 1
            if uses[name] > 1:
                name = f"{name} #{uses[name]}"
            if name in measures:
                raise InputError(f"Two inputs have the benchmark {name!r}. Export one at a time.")
            measures[name] = {"latency": _in_nanoseconds(benchmark)}
    if not measures:
        raise InputError("The report has no time in seconds, which Bencher needs.")
    return measures


def of_timers(report: timer_report.Report, prefix: str = "") -> Iterator[Benchmark]:
    """Yield each timer's mean call between its shortest and longest, or else its total between the ranks' extremes.

    A log's first call is left out where it spoils the mean, as it does when it compiles.
    """
    for timer in means.table_of(report).timers:
        row = timer.row
        if report.format == "GT4Py":
            yield from _of_program(row)
        elif report.format == "haloperf" and row.name == timer_tree.TOTAL_TIMER:
            continue  # It grows with the number of steps.
        elif timer.first_call and report.format != "haloperf":
            yield Benchmark(row.name, timer.first_call.steady.s, row.t_min_s)
        elif row.t_avg_s is not None:
            yield Benchmark(f"{prefix}{row.name}", row.t_avg_s, row.t_min_s, row.t_max_s)
        else:
            yield from _of_total(row)


def of_causes(explained: explanation.Explanation | log_explanation.Split) -> Iterator[Benchmark]:
    """Yield each mode's step and each known cause, with a run's intervals or a log's bounds."""
    prefix = f"{explained.mode}/" if isinstance(explained, explanation.Explanation) else ""
    for mode, step in explained.modes.items():
        yield Benchmark(f"{mode}/step", step.s, step.low_s, step.high_s)
    for cause, time in explained.causes.items():
        if time:
            yield Benchmark(f"{prefix}cause/{cause}", time.s, time.low_s, time.high_s)


def _of_program(row: timer_report.Row) -> Iterator[Benchmark]:
    """Yield a program's mean calls without the first. A mean in text that the first call spoils is left out."""
    for metric in ("compute", "total"):
        is_only_first_call = row.values.get(f"{metric}_std_s") is None
        call = None if is_only_first_call else programs.steady_call(row, metric, None)
        if call and call.is_exact and call.s:
            yield Benchmark(f"{programs.name_of(row.name)}/{metric}", call.s)


def _of_total(row: timer_report.Row) -> Iterator[Benchmark]:
    total_s = row.total_max_s if row.total_avg_s is None else row.total_avg_s
    if total_s is not None:
        in_stage = row.kind == "event" and row.parent is not None
        name = f"{row.parent}/{row.name}" if in_stage else row.name
        yield Benchmark(name, total_s, row.total_min_s, row.total_max_s)


def _in_nanoseconds(benchmark: Benchmark) -> dict[str, float]:
    times_s = {"value": benchmark.value_s, "lower_value": benchmark.lower_s, "upper_value": benchmark.upper_s}
    return {key: round(time_s * 1e9, 3) for key, time_s in times_s.items() if time_s is not None}
