"""One report from the tables that single ranks wrote."""

import collections
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from haloperf.readers import table_builder
from haloperf.results import run, timer_report

_MOST_WARNINGS = 5


def of_one_rank(row: timer_report.Row, rank: int, total_s: float) -> timer_report.Row:
    """Mark a row as one rank's, to be merged."""
    return msgspec.structs.replace(row, totals_s={rank: total_s})


def merged(reports: Iterable[timer_report.Report]) -> list[timer_report.Report]:
    """Join neighbouring tables of different ranks of one job, and leave all others alone."""
    groups: list[list[timer_report.Report]] = []
    seen: set[int] = set()
    for one in reports:
        ranks = {rank for row in one.timers for rank in row.totals_s}
        alike = groups and (one.meaning, one.ranks) == (groups[-1][0].meaning, groups[-1][0].ranks)
        if not (alike and ranks and seen) or ranks & seen:
            groups.append([])
            seen = set()
        groups[-1].append(one)
        seen |= ranks
    return [_joined(group) if any(row.totals_s for row in group[0].timers) else group[0] for group in groups]


def _joined(tables: Sequence[timer_report.Report]) -> timer_report.Report:
    first = tables[0]
    present = {rank for table in tables for row in table.timers for rank in row.totals_s}
    warnings = list(dict.fromkeys(caveat for table in tables for caveat in table.warnings))[:_MOST_WARNINGS]
    if first.ranks and len(present) < first.ranks:
        message = f"Only {len(present):,} of {first.ranks:,} ranks are here, and all figures are over these."
        warnings.append(run.Caveat(kind="missing-ranks", message=message))
    sources = list(dict.fromkeys(table.source for table in tables))
    walls = [table.wall_s for table in tables if table.wall_s is not None]
    return msgspec.structs.replace(
        first,
        source=first.source if len(sources) == 1 else f"{first.source} and {len(sources) - 1:,} more",
        line=first.line if len(sources) == 1 else None,
        ranks=first.ranks or (len(present) if len(present) > 1 else None),  # One file may be one rank of many.
        wall_s=sum(walls) / len(walls) if walls else None,
        warnings=tuple(warnings),
        timers=tuple(_across_ranks(rows, first.format) for rows in _in_tree_order(tables)),
    )


def _in_tree_order(tables: Sequence[timer_report.Report]) -> Iterator[list[timer_report.Row]]:
    """Yield each timer's rows. A timer that only later ranks have goes below its parent."""
    alike = collections.defaultdict(list)
    children: dict[tuple[object, ...], list[tuple[object, ...]]] = collections.defaultdict(list)
    for table in tables:
        path: list[object] = []
        repeats: collections.Counter[tuple[object, ...]] = collections.Counter()
        for row in table.timers:
            path = path[: row.depth or 0]
            repeats[key := (*path, row.name, row.kind, *row.totals_s)] += 1  # Names that were cut can repeat.
            path.append((row.name, row.kind, repeats[key]))
            if tuple(path) not in alike:
                children[tuple(path[:-1])].append(tuple(path))
            alike[tuple(path)].append(row)
    waiting = children[()][::-1]
    while waiting:
        yield alike[key := waiting.pop()]
        waiting += children[key][::-1]


def _across_ranks(rows: Sequence[timer_report.Row], format: timer_report.Format) -> timer_report.Row:
    """As in ICON, ranks that never ran a timer are not in its figures."""
    if not (totals := {rank: total_s for row in rows for rank, total_s in row.totals_s.items()}):
        return rows[0]

    def column(name: str) -> dict[int, float]:
        return {rank: value for row in rows for rank in row.totals_s if (value := getattr(row, name)) is not None}

    calls, shortest, longest, selves = map(column, ("calls", "t_min_s", "t_max_s", "self_avg_s"))
    all_calls = sum(calls.values()) if len(calls) == len(totals) else None
    means = column("t_avg_s")  # Some formats print them with more digits than the total.
    exact_s = sum(means[rank] * calls[rank] if rank in means and rank in calls else totals[rank] for rank in totals)
    values = {name: [row.values.get(name) or 0 for row in rows] for name in rows[0].values}
    return msgspec.structs.replace(
        rows[0],
        ranks=len(totals),
        calls=max(calls.values(), default=None) if format == "PETSc" else all_calls,
        t_min_s=min(shortest.values(), default=None),
        t_min_rank=min(shortest, key=shortest.__getitem__, default=None),
        t_avg_s=table_builder.quotient(exact_s, all_calls),
        t_max_s=max(longest.values(), default=None),
        t_max_rank=max(longest, key=longest.__getitem__, default=None),
        total_min_s=min(totals.values()),
        total_min_rank=min(totals, key=totals.__getitem__),
        total_avg_s=sum(totals.values()) / len(totals),
        total_max_s=max(totals.values()),
        total_max_rank=max(totals, key=totals.__getitem__),
        total_sum_s=sum(totals.values()),
        self_avg_s=table_builder.quotient(sum(selves.values()), len(selves)),
        totals_s=totals,
        values={name: sum(of_ranks) / len(of_ranks) for name, of_ranks in values.items()},
    )
