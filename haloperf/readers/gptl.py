"""GPTL's summary over all processes, as E3SM and CESM print it under GLOBAL STATISTICS, and as GPTL itself does."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Final

from haloperf.readers import scanning, table_builder
from haloperf.readers.table_builder import NUMBER, TableBuilder
from haloperf.results import timer_report

_TASKS = re.compile(r"(?:GLOBAL STATISTICS \(|Total ranks in communicator=) *(\d{1,8})")
_HEADING = re.compile(r"\bname((?: +[a-z_]+){1,8}) +wallmax \((?:proc|rank)")
# The longest and the shortest total, each with its process and perhaps its thread. Hardware counters may follow.
_EXTREMES = re.compile(
    rf" ({NUMBER}) \( *(\d{{1,8}})( +\d+)? *\) +({NUMBER}) \( *(\d{{1,8}})(?: +\d+)? *\)(?: |$)",
)
_LIKE_A_ROW = re.compile(r'^ *"|\de[+-]\d\d|\d \( *\d')
_STILL_RUNNING = "NOT PRINTED: timer is currently ON"
_USUAL_COLUMNS = ("on", "processes", "threads", "count", "walltotal")
_OTHER_NAMES = {"nranks": "processes", "ncalls": "count"}
_PRINTING_TIMER = "t_prf"  # It is around the code that prints the table, so it is always running.
_MEANING = (
    "Calls and totals are those of one thread, and are summed over the ranks that ran the timer. "
    "Timers overlap, so they do not add up."
)


@dataclasses.dataclass
class _Table:
    """`columns` are those between the name and wallmax, or None for rows that were pasted without their heading."""

    columns: Sequence[str] | None
    ranks: int | None
    builder: TableBuilder
    last_line: int = 0


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    tables = [_Table(None, None, TableBuilder(None))]
    ranks = None
    for line in lines:
        table = tables[-1]
        if tasks := _TASKS.search(line.text):
            ranks = int(tasks[1])
        elif heading := _HEADING.search(line.text):
            columns = [_OTHER_NAMES.get(column, column) for column in heading[1].split()]
            tables.append(_Table(columns, ranks, TableBuilder(line.number), line.number))
            ranks = None
        elif row := _row(line.text, table):
            table.builder.add(row)
            table.builder.line = table.builder.line or line.number
            table.last_line = line.number
        elif _STILL_RUNNING in line.text:
            table.builder.skip(line, like_a_row=True)
        elif table.builder.line:
            # The tables of single threads may follow, after an empty line, and their names are quoted too.
            is_next = line.number == table.last_line + 1
            table.builder.skip(line, like_a_row=is_next and bool(_LIKE_A_ROW.search(line.text)))
    return [_report(table, source) for table in tables if table.builder.rows]


def _report(table: _Table, source: str) -> timer_report.Report:
    table.builder.complete = True  # The table has no mark at its end.
    rows = table.builder.rows
    threads = [(row.values.get("all_threads") or 0) / row.ranks for row in rows if row.ranks]
    return timer_report.Report(
        source=source,
        format="GPTL",
        line=table.builder.line,
        meaning=_MEANING,
        ranks=max(table.ranks or 0, *(row.ranks or 0 for row in rows)) or None,
        threads=round(max(threads, default=0)) or None,
        warnings=table.builder.warnings(),
        timers=tuple(rows),
    )


def _row(text: str, table: _Table) -> timer_report.Row | None:
    """Read a row, or return None if the line is something else."""
    extremes = _EXTREMES.search(text)
    if not extremes:
        return None
    start = text[: extremes.start()]
    columns = table.columns or _columns_without_heading(start)
    parts = start.rsplit(maxsplit=len(columns))
    if not columns or len(parts) <= len(columns):
        return None
    name = parts[0].strip().removeprefix('"').removesuffix('"').strip()
    cells = dict(zip(columns, parts[1:], strict=True))
    state = cells.pop("on", "-")
    numbers = {column: number for column, cell in cells.items() if (number := _number(column, cell)) is not None}
    if not name or state not in ("-", "y") or len(numbers) < len(cells):
        return None
    if state == "y" and not name.endswith(_PRINTING_TIMER):
        table.builder.problems.append(f"{name} was still running when the table was printed, so it lacks some time.")
    if numbers.get("processes") == 0:
        return timer_report.Row(name=name, depth=None, kind="region", calls=0)
    return _with_times(name, numbers, extremes)


def _number(column: str, cell: str) -> float | None:
    if column in ("processes", "threads") and not cell.isdigit():
        return None
    return table_builder.parse_number(cell)


def _columns_without_heading(start: str) -> Sequence[str]:
    """Tell the columns of E3SM and CESM by their two numbers with exponents. Older versions lack `on`."""
    cells = start.split()
    if len(cells) < len(_USUAL_COLUMNS) or not all(re.fullmatch(r"\d\.\d+e[+-]\d\d", cell) for cell in cells[-2:]):
        return ()
    return _USUAL_COLUMNS if cells[-len(_USUAL_COLUMNS)] in ("-", "y") else _USUAL_COLUMNS[1:]


def _with_times(name: str, numbers: Mapping[str, float], extremes: re.Match[str]) -> timer_report.Row:
    """Turn the sums over processes and threads into a rank's figures. A rank's threads run at the same time."""
    most_s, most_rank, thread, least_s, least_rank = extremes.groups()
    processes = numbers.get("processes")
    threads = numbers.get("threads") if thread else processes  # GPTL itself names a thread only if there are several.
    count = numbers.get("count")
    mean_s = numbers.get("mean_time", table_builder.quotient(numbers.get("walltotal"), threads))
    calls = count * processes / threads if count is not None and processes and threads else None
    sum_s = mean_s * processes if mean_s is not None and processes else None
    return timer_report.Row(
        name=name,
        depth=None,
        kind="region",
        ranks=int(processes) if processes else None,
        calls=table_builder.as_count(calls),
        t_avg_s=table_builder.quotient(sum_s, calls),
        total_min_s=float(least_s),
        total_min_rank=int(least_rank),
        total_avg_s=mean_s,
        total_max_s=float(most_s),
        total_max_rank=int(most_rank),
        total_sum_s=sum_s,
        values={"all_threads": threads, "count": count, "walltotal_s": numbers.get("walltotal")},
    )


LAYOUT: Final = scanning.Layout(("wallmax (",), re.compile(r"\) +\d+\.\d{3} \( *\d"), _read)
