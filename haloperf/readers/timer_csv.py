"""A CSV of timers, into which a user can put any other table. `haloperf table --format csv` writes one too."""

import collections
import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Final, NamedTuple

import msgspec

from haloperf.errors import InputError
from haloperf.readers import csv_cells, merging, table_builder
from haloperf.readers.csv_cells import Header, Record
from haloperf.results import run, timer_report

_CALL_TIMES = ("t_min_s", "t_avg_s", "t_max_s")
_TOTALS = ("total_min_s", "total_avg_s", "total_max_s")
_ROW_TIMES = (*_CALL_TIMES, *_TOTALS, "total_sum_s", "self_avg_s")
_ROW_INTEGERS = ("depth", "t_min_rank", "t_max_rank", "total_min_rank", "total_max_rank")
_INTEGERS = (*_ROW_INTEGERS, "rank", "ranks", "threads")
_NUMBERS = (*_ROW_TIMES, *_INTEGERS, "total_s", "calls", "calls_per_rank")
_TEXTS = ("name", "parent", "kind")
# Rows that differ in one of these columns of `haloperf table` belong to different reports.
_REPORT_COLUMNS = ("source", "format", "line", "mode", "transport", "warmup", "ranks")
# For these formats, `haloperf table` writes all that a verdict rests on.
_WHOLE_FORMATS: Final[tuple[timer_report.Format, ...]] = ("haloperf", "ICON", "Vernier", "GPTL", "LFRic")
_CALLS_OF_ONE_RANK = ("PETSc", "CrayPat")
_MOST_RANKS = 10**8
_ROUNDING = 1.01
_ROUNDING_S = 1e-3
_KEPT_FROM_FORMULAS = re.compile(r"^'(?=\s*[=+@-])")


class _Entry(NamedTuple):
    """A row of the file, with the numbers that it has."""

    place: str
    texts: Mapping[str, str]
    numbers: Mapping[str, float]

    @property
    def name(self) -> str:
        return self.texts.get("name", "")

    @property
    def parent(self) -> str | None:
        return self.texts.get("parent") or None


def find_header(start: bytes) -> Header | None:
    """Return the header of a file that starts like a CSV of timers."""
    return csv_cells.find_header(start.decode("utf-8-sig", errors="replace").replace("\0", "?"), _is_header)


def _is_header(titles: Collection[str]) -> bool:
    return "name" in titles and any(title in titles for title in (*_TOTALS, "total_sum_s", "total_s", "t_avg_s"))


def read(content: bytes, header: Header, source: str) -> list[timer_report.Report]:
    """Return the reports in a file. Those of single ranks are still to be merged."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{source}, line {line} is not UTF-8. Save the file as 'CSV UTF-8'.") from error
    for title in (*_TEXTS, *_NUMBERS):
        if header.titles.count(title) > 1:
            raise InputError(f"{source}, line {header.line} has the column {title} twice.")
    records = list(csv_cells.records(text, header, source))
    notation = csv_cells.notation_of(records, _NUMBERS, header, source)
    entries = [_entry(record, notation, source) for record in records]
    if "format" in header.titles and "meaning" in header.titles:
        by_report = itertools.groupby(entries, lambda entry: [entry.texts.get(title) for title in _REPORT_COLUMNS])
        return [_exported_report(list(members), source) for _, members in by_report]
    return _users_reports(entries, source)


def _entry(record: Record, notation: csv_cells.Notation, source: str) -> _Entry:
    place = f"{source}, line {record.line}"
    numbers: dict[str, float] = {}
    for title, cell in record.cells.items():
        value = notation.number(cell) if title in _NUMBERS else None
        if value is None:
            continue
        if value < 0:
            raise InputError(f"{place}: {title} is {cell}, and cannot be negative.")
        if title in _INTEGERS and (not value.is_integer() or value > _MOST_RANKS):
            raise InputError(f"{place}: {title} is {cell}, and must be a whole number up to {_MOST_RANKS:,}.")
        numbers[title] = int(value) if title in _INTEGERS else value
    texts = {title: _KEPT_FROM_FORMULAS.sub("", cell) for title, cell in record.cells.items()}
    if numbers and not texts.get("name"):
        raise InputError(f"{place} has numbers, but no name.")
    return _Entry(place, texts, numbers)


def _row(entry: _Entry) -> timer_report.Row:
    """Return a row with the fields that are columns of the same name."""
    fields: dict[str, Any] = {title: entry.numbers.get(title) for title in (*_ROW_TIMES, *_ROW_INTEGERS)}
    fields["depth"] = fields["depth"] and min(fields["depth"], table_builder.DEEPEST)
    mean_s, sum_s = fields["total_avg_s"], fields["total_sum_s"]
    ranks = round(min(sum_s / mean_s, _MOST_RANKS)) if sum_s and mean_s else 0  # Some may not have run the timer.
    return timer_report.Row(
        name=entry.name,
        parent=entry.parent,
        kind=entry.texts.get("kind") or None,
        ranks=ranks or None,
        calls=table_builder.as_count(entry.numbers.get("calls")),
        **fields,
    )


def _exported_report(entries: Sequence[_Entry], source: str) -> timer_report.Report:
    """Read back what `haloperf table` wrote of one report."""
    first = entries[0]
    stated = first.texts.get("format", "")
    format: timer_report.Format = next((name for name in _WHOLE_FORMATS if name == stated), "CSV")
    ranks = int(first.numbers.get("ranks", 0)) or None
    rows = [_row(entry) for entry in entries if entry.name]
    has_sums = any(row.total_sum_s is not None for row in rows)
    warnings = []
    if stated != format:
        message = f"This CSV lacks facts of its {stated} report, such as the whole time. That gives a surer verdict."
        warnings.append(run.Caveat(kind="unknown-value", message=message))
    present = max((row.ranks or 0 for row in rows), default=0)
    if ranks and 0 < present < ranks:
        message = f"Only {present:,} of {ranks:,} ranks are here, and all figures are over these."
        warnings.append(run.Caveat(kind="missing-ranks", message=message))
        rows = [msgspec.structs.replace(row, total_sum_s=None) for row in rows]  # They are not the job's sums.
    return timer_report.Report(
        source=source,
        format=format,
        meaning=first.texts.get("meaning", ""),
        ranks=ranks,
        sums_calls=format in ("haloperf", "ICON") or (has_sums and stated not in _CALLS_OF_ONE_RANK),
        warnings=tuple(warnings),
        timers=tuple(rows),
    )


def _users_reports(entries: Sequence[_Entry], source: str) -> list[timer_report.Report]:
    """Return one report, or one for each rank."""
    parents = {entry.parent for entry in entries}
    timers = [entry for entry in entries if _has_time(entry) or (entry.name and entry.name in parents)]
    ranks = _same_in_all(timers, "ranks") or max((_row(entry).ranks or 0 for entry in timers), default=0) or None
    by_rank = _by_rank(timers)
    if ranks and len(by_rank) > ranks:
        raise InputError(f"{source} has rows of {len(by_rank):,} ranks, but its column ranks says {ranks:,}.")
    has_tree = any(entry.parent for entry in timers)
    warnings = tuple(_warnings(entries, timers, ranks))
    threads = _same_in_all(timers, "threads")
    return [
        timer_report.Report(
            source=source,
            format="CSV",
            meaning=f"Calls are summed over ranks. {'Times include children' if has_tree else 'Timers may overlap'}.",
            ranks=ranks,
            threads=threads,
            warnings=warnings,
            timers=tuple(_in_tree_order(members, ranks, has_tree=has_tree)),
        )
        for members in by_rank.values()
    ]


def _by_rank(entries: Sequence[_Entry]) -> Mapping[float | None, Sequence[_Entry]]:
    """Sort the rows by their rank, which is None if they are over all ranks."""
    by_rank = collections.defaultdict(list)
    for entry in entries:
        by_rank[entry.numbers.get("rank")].append(entry)
    if len(by_rank) > 1:
        last = entries[-1]
        if None in by_rank:
            raise InputError(f"{by_rank[None][0].place} has no rank, although other rows have one.")
        if last.name.lower() in ("total", "sum") and [entry.name for entry in entries].count(last.name) == 1:
            raise InputError(f"{last.place} seems to add up the rows above it. Delete it.")
    return by_rank


def _has_time(entry: _Entry) -> bool:
    return any(title in entry.numbers for title in (*_ROW_TIMES, "total_s"))


def _same_in_all(entries: Sequence[_Entry], title: str) -> int | None:
    """Return the value of a column that is about the whole job. One row is enough to state it."""
    stating = [entry for entry in entries if title in entry.numbers]
    for entry in stating:
        if entry.numbers[title] != stating[0].numbers[title]:
            raise InputError(f"{entry.place}: {title} differs from the rows above. Put each job in its own file.")
    return int(stating[0].numbers[title]) or None if stating else None


def _warnings(entries: Sequence[_Entry], timers: Sequence[_Entry], ranks: int | None) -> Iterator[run.Caveat]:
    kept = {entry.place for entry in timers}
    if left_out := [entry.place for entry in entries if entry.place not in kept]:
        message = f"Left out {len(left_out):,} of the rows, as they have no time. The first is in {left_out[0]}."
        yield run.Caveat(kind="unread-lines", message=message)
    summed = [entry for entry in timers if "rank" not in entry.numbers and "calls" in entry.numbers]
    if summed and not ranks:
        message = "Without a column ranks, the calls are taken as those of one rank."
        yield run.Caveat(kind="assumed-ranks", message=message)
    elif ranks and (odd := next((entry for entry in summed if entry.numbers["calls"] % ranks), None)):
        message = (
            f"The calls of {odd.name} are no multiple of the {ranks:,} ranks, over which they must be summed. "
            "If they are one rank's, name the column calls_per_rank."
        )
        yield run.Caveat(kind="unknown-value", message=message)


def _in_tree_order(entries: Sequence[_Entry], ranks: int | None, *, has_tree: bool) -> Iterator[timer_report.Row]:
    """Yield the rows of one table, each parent before its children."""
    children: dict[str | None, dict[str, _Entry]] = collections.defaultdict(dict)
    for entry in entries:
        if entry.name in children[entry.parent]:
            raise InputError(
                f"{entry.place} repeats {entry.name}. If the rows are of several ranks, add a column rank."
            )
        children[entry.parent][entry.name] = entry
    occurrences = collections.Counter(entry.name for entry in entries)
    for entry in entries:
        if entry.parent and occurrences[entry.parent] != 1:
            problem = "is the name of several rows" if occurrences[entry.parent] else "has no row"
            raise InputError(f"{entry.place}: the parent {entry.parent} {problem}.")
    stack = [(entry, 0) for entry in reversed(children.pop(None, {}).values())]
    while stack:
        entry, depth = stack.pop()
        yield _users_row(entry, ranks, min(depth, table_builder.DEEPEST) if has_tree else None)
        stack += ((child, depth + 1) for child in reversed(children.pop(entry.name, {}).values()))
    for members in children.values():
        raise InputError(f"{next(iter(members.values())).place}: this row's parents go round in a circle.")


def _users_row(entry: _Entry, ranks: int | None, depth: int | None) -> timer_report.Row:
    """Return a row, with the figures that follow from those it has."""
    _require_order(entry)
    numbers = entry.numbers
    row = msgspec.structs.replace(_row(entry), depth=depth)
    calls_per_rank = numbers.get("calls_per_rank")
    if "rank" in numbers:
        row = msgspec.structs.replace(row, calls=table_builder.as_count(numbers.get("calls", calls_per_rank)))
        total_s = numbers.get("total_s", row.total_avg_s)
        if total_s is None:
            raise InputError(f"{entry.place} has a rank, so it needs that rank's total_s.")
        return merging.of_one_rank(row, int(numbers["rank"]), total_s)
    callers = row.ranks or ranks or 1
    calls = row.calls if calls_per_rank is None else calls_per_rank * callers
    mean_s = numbers.get("total_avg_s", numbers.get("total_s"))
    if mean_s is None and ranks and row.total_sum_s is not None:
        mean_s = row.total_sum_s / ranks
    if mean_s is None and calls is not None and row.t_avg_s is not None:
        mean_s = calls * row.t_avg_s / callers
    return msgspec.structs.replace(
        row,
        calls=table_builder.as_count(calls),
        t_avg_s=row.t_avg_s or table_builder.quotient(mean_s, calls and calls / callers),
        total_avg_s=mean_s,
        total_sum_s=mean_s * ranks if row.total_sum_s is None and mean_s is not None and ranks else row.total_sum_s,
    )


def _require_order(entry: _Entry) -> None:
    """Refuse a minimum above the mean and the like, which shows that columns were mixed up."""
    for titles in (_CALL_TIMES, _TOTALS):
        for lower, higher in itertools.pairwise(title for title in titles if title in entry.numbers):
            if entry.numbers[lower] > _ROUNDING * entry.numbers[higher] + _ROUNDING_S:
                raise InputError(f"{entry.place}: {lower} is larger than {higher}.")
