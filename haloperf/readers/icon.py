"""ICON's aggregated timer table, of one rank or several."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Final

import msgspec

from haloperf.readers import scanning, table_builder
from haloperf.results import timer_report, timer_tree

SPELLED: Final = r"(?:\d{1,2}\.\d{4,5}s|\d\dm\d\ds|\d\dh\d\dm|\d\dd\d\dh|>99d|negative)"
LIKE_A_ROW: Final = re.compile(r"^ *L \S+ +\d|\d\.\d{4,5}s\b.*\d\.\d|\dm\d\ds .*\d\.\d")
_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_CALLS, _TOTAL, _RANK = r"(?P<calls>\d{1,12}|\d\.\dE\+?\d\d)", r"\d{1,12}\.\d{3}", r"\[(\d{1,7})\]"
_ONE = re.compile(rf"(?<=\S) +{_CALLS} +({SPELLED}) +({SPELLED}) +({SPELLED}) +({_TOTAL}) +({_TOTAL}) +({_TOTAL})$")
_SEVERAL = re.compile(
    rf"(?<=\S) +{_CALLS} +({SPELLED}) +{_RANK} +({SPELLED}) +({SPELLED}) +{_RANK}"
    rf" +({_TOTAL}) +{_RANK} +({_TOTAL}) +{_RANK} +({_TOTAL})(?: +(\d{{1,7}}))?$"
)
_STILL_ACTIVE = re.compile(r"(?<=\S) +(?P<calls><err>) +<still active>")
_HEADER = re.compile(r"name +# calls +t_min +(min rank)?")
_TITLE = re.compile(r"Timer report, ranks (\d{1,7}(?:[-,] ?\d{1,7})*)")
_INDENT = 3


@dataclasses.dataclass
class _Table:
    several: bool
    titled_ranks: int | None
    draft: table_builder.Draft
    # For each row: where its name starts, and how far it is from there to the calls.
    places: list[tuple[int, int]] = dataclasses.field(default_factory=list)


def seconds(spelled: str) -> float | None:
    """Read a duration. From a minute on, ICON has truncated it."""
    parts = re.findall(r"([\d.]+)([smhd])", spelled) if spelled[0].isdigit() else []
    return sum(float(value) * _UNITS_S[unit] for value, unit in parts) if parts else None


def split_name(text: str) -> tuple[str, bool]:
    """Return a name without the tree's marker, and whether it had one."""
    name = text.strip()
    return name.removeprefix("L ").strip(), name.startswith("L ")


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    tables: list[_Table] = []
    current: dict[bool, _Table] = {}  # An I/O rank's table and the workers' may be interleaved.
    last: _Table | None = None
    titled_ranks = None

    def begin(several: bool, line: int) -> _Table:
        current[several] = _Table(several, titled_ranks, table_builder.Draft(line))
        tables.append(current[several])
        return current[several]

    for line in lines:
        if cells := _SEVERAL.search(line.text) or _ONE.search(line.text) or (last and _STILL_ACTIVE.search(line.text)):
            name, nested = split_name(line.text[: cells.start()])
            several = last.several if last and cells.re is _STILL_ACTIVE else cells.re is _SEVERAL
            last = current.get(several)
            if not last or (not nested and [name] == [row.name for row in last.draft.rows[:1]]):
                last = begin(several, line.number)
            last.draft.add(_row(name, nested, cells))
            last.places.append((cells.start() - len(name), cells.start("calls") - cells.start() + len(name)))
            if cells.re is _STILL_ACTIVE:
                last.draft.doubts.append(f"The timer {name} was never stopped, so it has no times.")
        elif header := _HEADER.search(line.text):
            last = begin(bool(header[1]), line.number)
        elif title := _TITLE.search(line.text):
            spans = (list(map(int, span.split("-"))) for span in title[1].split(","))
            titled_ranks = sum(abs(span[-1] - span[0]) + 1 for span in spans)
        elif last and last.draft.rows and re.fullmatch(r" *-{20,}", line.text):
            last.draft.close()
        elif like_a_row := LIKE_A_ROW.search(line.text):
            (last := last or begin("[" in line.text, line.number)).draft.skip(line, like_a_row=like_a_row)
        elif last and not last.draft.complete:
            last.draft.skip(line)
    return [_report(table, source) for table in tables if table.draft.rows]


def _row(name: str, nested: bool, cells: re.Match[str]) -> timer_report.Row:
    if cells.re is _STILL_ACTIVE:
        return timer_report.Row(name=name, depth=int(nested))
    calls, *values = cells.groups()
    if cells.re is _ONE:
        t_min, t_avg, t_max, total_min, total_max, total_avg = values
        values = [t_min, None, t_avg, t_max, None, total_min, None, total_max, None, total_avg, None]
    t_min, _, t_avg, t_max, _, total_min, _, total_max, _, total_avg, _ = values
    min_rank, max_rank, total_min_rank, total_max_rank, ranks = (
        int(values[n]) if values[n] else None for n in (1, 4, 6, 8, 10)
    )
    return timer_report.Row(
        name=name,
        depth=int(nested),
        ranks=ranks,
        calls=table_builder.count(float(calls)),
        t_min_s=seconds(t_min),
        t_min_rank=min_rank,
        t_avg_s=seconds(t_avg),
        t_max_s=seconds(t_max),
        t_max_rank=max_rank,
        total_min_s=float(total_min),
        total_min_rank=total_min_rank,
        total_avg_s=float(total_avg),
        total_max_s=float(total_max),
        total_max_rank=total_max_rank,
    )


def _report(table: _Table, source: str) -> timer_report.Report:
    ranks = _ranks(table)

    def sum_s(row: timer_report.Row) -> float | None:
        if not table.several:
            return row.total_max_s  # Old versions divide an I/O rank's `total avg` by the count of workers.
        divisor = row.ranks or ranks
        return row.total_avg_s * divisor if row.total_avg_s is not None and divisor else None

    pairs = zip(table.draft.rows, _depths(table), strict=True)
    rows = (msgspec.structs.replace(row, depth=depth, total_sum_s=sum_s(row)) for row, depth in pairs)
    return timer_report.Report(
        source=source,
        format="ICON",
        line=table.draft.line,
        meaning="Calls are summed over ranks, and times include children.",
        ranks=ranks,
        warnings=table.draft.warnings(),
        timers=tuple(table_builder.with_parents(rows)),
    )


def _ranks(table: _Table) -> int | None:
    if not table.several:
        return 1
    # Each rank calls `total` once.
    counted = next((int(row.calls or 0) for row in table.draft.rows if row.name == timer_tree.TOTAL_TIMER), None)
    return max(row.ranks or 0 for row in table.draft.rows) or table.titled_ranks or counted or None


def _depths(table: _Table) -> Iterator[int | None]:
    """Go by the indentation, or if that was stripped, by the padding of the names. Pasting may have lost both."""
    nested = [bool(row.depth) for row in table.draft.rows]
    padded = all(gap >= len(row.name) + _INDENT for row, (_, gap) in zip(table.draft.rows, table.places, strict=True))
    for offsets in ([start for start, _ in table.places], [-gap for _, gap in table.places] * padded):
        tops = {offset for offset, is_nested in zip(offsets, nested, strict=False) if not is_nested}
        if len(tops) == 1:
            steps = [divmod(offset - min(tops), _INDENT) for offset in offsets]
            if all(not rest and (depth > 0) == inner for (depth, rest), inner in zip(steps, nested, strict=True)):
                return (depth for depth, _ in steps)
    return (None if is_nested else 0 for is_nested in nested)


LAYOUT: Final = scanning.Layout(
    ("# calls", "L integrate_nh", "L nh_solve"), re.compile(r"s(?:(?<=\.\d{4}s)|(?<=\.\d{5}s)|(?<=m\d\ds))\s"), _read
)
