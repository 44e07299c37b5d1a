"""Merging into one report the tables that single ranks wrote."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

import msgspec

from haloperf.readers import table_builder
from haloperf.results import run, timer_report

_MOST_WARNINGS = 5

# A timer's place in the tree: the name, kind and occurrence of each of its ancestors, and then its own.
_TreePath: TypeAlias = tuple[tuple[str, str | None, int], ...]


def of_one_rank(row: timer_report.Row, rank: int, total_s: float) -> timer_report.Row:
    """Mark a row as one rank's, to be merged."""
    return msgspec.structs.replace(row, totals_s={rank: total_s})


def merged(reports: Iterable[timer_report.Report]) -> list[timer_report.Report]:
    """Join neighbouring tables of different ranks of one job, and leave all others alone."""
    return [_joined(tables) if _ranks_in(tables[0]) else tables[0] for tables in _grouped_by_job(reports)]


def _ranks_in(report: timer_report.Report) -> set[int]:
    """Return the single ranks that a report lists. There are none if its figures are over all ranks."""
    return {rank for row in report.timers for rank in row.totals_s}


def _grouped_by_job(reports: Iterable[timer_report.Report]) -> list[list[timer_report.Report]]:
    """Group tables of one layout and rank count, until a rank comes a second time."""
    groups: list[list[timer_report.Report]] = []
    ranks_so_far: set[int] = set()
    for report in reports:
        ranks = _ranks_in(report)
        adds_ranks = ranks and ranks_so_far and ranks.isdisjoint(ranks_so_far)
        if adds_ranks and (report.meaning, report.ranks) == (groups[-1][0].meaning, groups[-1][0].ranks):
            groups[-1].append(report)
            ranks_so_far |= ranks
        else:
            groups.append([report])
            ranks_so_far = ranks
    return groups


def _joined(tables: Sequence[timer_report.Report]) -> timer_report.Report:
    first = tables[0]
    present = len({rank for table in tables for rank in _ranks_in(table)})
    warnings = list(dict.fromkeys(caveat for table in tables for caveat in table.warnings))[:_MOST_WARNINGS]
    if first.ranks and present < first.ranks:
        message = f"Only {present:,} of {first.ranks:,} ranks are here, and all figures are over these."
        warnings.append(run.Caveat(kind="missing-ranks", message=message))
    further_files = len({table.source for table in tables}) - 1
    walls_s = [table.wall_s for table in tables if table.wall_s is not None]
    return msgspec.structs.replace(
        first,
        source=f"{first.source} and {further_files:,} more" if further_files else first.source,
        line=None if further_files else first.line,
        ranks=first.ranks or (present if present > 1 else None),  # One file may be one rank of many.
        wall_s=table_builder.quotient(sum(walls_s), len(walls_s)),
        warnings=tuple(warnings),
        timers=tuple(_across_ranks(rows, first.format) for rows in _in_tree_order(tables)),
    )


def _in_tree_order(tables: Sequence[timer_report.Report]) -> Iterator[list[timer_report.Row]]:
    """Yield each timer's rows from all tables. A timer that only later ranks have goes below its parent."""
    rows_at: dict[_TreePath, list[timer_report.Row]] = collections.defaultdict(list)
    children: dict[_TreePath, list[_TreePath]] = collections.defaultdict(list)
    for table in tables:
        path: _TreePath = ()
        occurrences = collections.Counter[object]()  # Names that were cut can repeat.
        for row in table.timers:
            parent = path[: row.depth or 0]
            identity = (parent, row.name, row.kind, *row.totals_s)
            occurrences[identity] += 1
            path = (*parent, (row.name, row.kind, occurrences[identity]))
            if path not in rows_at:
                children[parent].append(path)
            rows_at[path].append(row)
    stack = children[()][::-1]
    while stack:
        path = stack.pop()
        yield rows_at[path]
        stack += reversed(children[path])


def _across_ranks(rows: Sequence[timer_report.Row], format: timer_report.Format) -> timer_report.Row:
    """Merge the rows of one timer. As in ICON, ranks that never ran it are not in its figures."""
    totals_s = {rank: total_s for row in rows for rank, total_s in row.totals_s.items()}
    if not totals_s:
        return rows[0]
    calls = _by_rank(rows, "calls")
    shortest_s = _by_rank(rows, "t_min_s")
    longest_s = _by_rank(rows, "t_max_s")
    self_s = _by_rank(rows, "self_avg_s")
    all_calls = sum(calls.values()) if len(calls) == len(totals_s) else None
    # Some formats print the mean call with more digits than the total.
    from_means_s = {rank: mean_s * calls[rank] for rank, mean_s in _by_rank(rows, "t_avg_s").items() if rank in calls}
    precise_sum_s = sum((totals_s | from_means_s).values())
    return msgspec.structs.replace(
        rows[0],
        ranks=len(totals_s),
        calls=max(calls.values(), default=None) if format == "PETSc" else all_calls,
        t_min_s=min(shortest_s.values(), default=None),
        t_min_rank=min(shortest_s, key=shortest_s.__getitem__, default=None),
        t_avg_s=table_builder.quotient(precise_sum_s, all_calls),
        t_max_s=max(longest_s.values(), default=None),
        t_max_rank=max(longest_s, key=longest_s.__getitem__, default=None),
        total_min_s=min(totals_s.values()),
        total_min_rank=min(totals_s, key=totals_s.__getitem__),
        total_avg_s=sum(totals_s.values()) / len(totals_s),
        total_max_s=max(totals_s.values()),
        total_max_rank=max(totals_s, key=totals_s.__getitem__),
        total_sum_s=sum(totals_s.values()),
        self_avg_s=table_builder.quotient(sum(self_s.values()), len(self_s)),
        totals_s=totals_s,
        values={column: _mean_value(rows, column) for column in rows[0].values},
    )


def _by_rank(rows: Sequence[timer_report.Row], field: str) -> dict[int, float]:
    """Return a field's value on each rank that has one."""
    values = {}
    for row in rows:
        if (value := getattr(row, field)) is not None:
            for rank in row.totals_s:
                values[rank] = value
    return values


def _mean_value(rows: Sequence[timer_report.Row], column: str) -> float:
    return sum(row.values.get(column) or 0 for row in rows) / len(rows)
