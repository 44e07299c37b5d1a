"""The space-time-stack of Kokkos Tools, as text or JSON. Its bottom-up tree says the same again, and is left out."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Final, NamedTuple

import msgspec

from haloperf.readers import scanning, table_builder
from haloperf.readers.table_builder import TableBuilder
from haloperf.results import run, timer_report

_PERCENT = r"(?:-?[\d.]{1,20}|-?nan|inf)%"
_ROW = re.compile(
    rf"\|-> (?P<mean_s>{table_builder.NUMBER}) sec +{_PERCENT} +{_PERCENT} +(?P<imbalance>{_PERCENT})"
    rf" +(?:-{{4,}} +|{_PERCENT} +\S+ +)?(?P<calls>\d{{1,18}}) (?P<name>.*) \[(?P<kind>\w+)\]$"
)
_END = re.compile("BOTTOM-UP TIME TREE|END KOKKOS PROFILING")
_WALL = re.compile(rf"TOTAL TIME: ({table_builder.NUMBER}) seconds")
_INDENT = 4


class _Entry(msgspec.Struct, rename="kebab"):
    name: str
    id: str
    parent_id: str
    average_time: run.Seconds
    imbalance: Annotated[float, msgspec.Meta(ge=-1, le=1e12)]
    number_of_calls: run.Count
    kernel_type: str


class _Table(NamedTuple):
    builder: TableBuilder
    wall_s: float | None


def from_json(document: Mapping[str, Any], source: str, *, complete: bool) -> timer_report.Report | None:
    """Read the JSON form, or return None if the document is something else. A cut file is not `complete`."""
    builder = TableBuilder(None)
    depths: dict[str, int] = {}  # By the entry's id.
    for number, fields in enumerate(table_builder.json_list(document, "space-time-stack-data"), 1):
        try:
            entry = msgspec.convert(fields, _Entry)
        except msgspec.ValidationError as error:
            builder.problems.append(f"Left out entry {number}: {error}.")
            continue
        depth = depths.get(entry.parent_id, -1) + 1
        depths[entry.id] = depth
        builder.add(
            _row(entry.name, entry.kernel_type, depth, entry.number_of_calls, entry.average_time, entry.imbalance)
        )
    builder.complete = complete
    return _report(builder, source, None) if builder.rows else None


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    tables: list[_Table] = []
    wall_s = None
    # With blanks collapsed, the indentation under a last child is gone.
    aligned = any("    |" in line.text or "|   |" in line.text for line in lines)
    for line in lines:
        cells = _ROW.search(line.text)
        if wall := _WALL.search(line.text):
            wall_s = float(wall[1])
        elif "TOP-DOWN TIME TREE" in line.text or (cells and not tables):
            tables.append(_Table(TableBuilder(line.number), wall_s))
        if not tables or tables[-1].builder.complete:
            continue
        builder = tables[-1].builder
        if cells:
            builder.add(_row_of_text(cells, cells.start() if aligned else None))
        elif _END.search(line.text):
            builder.close()
        else:
            builder.skip(line, like_a_row="|->" in line.text)
    for table in tables:
        table.builder.rows = _with_depths(table.builder.rows)
    return [_report(table.builder, source, table.wall_s) for table in tables if table.builder.rows]


def _with_depths(rows: Sequence[timer_report.Row]) -> list[timer_report.Row]:
    """Turn the rows' indentations into depths. An excerpt may start deep, so they count from the shallowest row."""
    margin = min((row.depth for row in rows if row.depth is not None), default=0)
    with_depths = []
    for row in rows:
        depth, remainder = divmod((row.depth or 0) - margin, _INDENT)
        with_depths.append(msgspec.structs.replace(row, depth=None if row.depth is None or remainder else depth))
    return with_depths


def _row_of_text(cells: re.Match[str], depth: int | None) -> timer_report.Row:
    imbalance = table_builder.parse_number(cells["imbalance"].removesuffix("%"))
    return _row(cells["name"], cells["kind"], depth, int(cells["calls"]), float(cells["mean_s"]), imbalance)


def _row(
    name: str, kind: str, depth: int | None, calls: int, mean_s: float, imbalance: float | None
) -> timer_report.Row:
    """Make a row. `imbalance` is by how many percent the slowest rank exceeds the mean."""
    return timer_report.Row(
        name=name,
        kind=kind,
        depth=depth,
        calls=calls,
        total_avg_s=mean_s,
        total_max_s=None if imbalance is None else mean_s * (1 + imbalance / 100),
        values={"imb_percent": imbalance},
    )


def _report(builder: TableBuilder, source: str, wall_s: float | None) -> timer_report.Report:
    return timer_report.Report(
        source=source,
        format="Kokkos",
        line=builder.line,
        meaning="Means over ranks, which include children. The tool hides rows under 0.1 %.",
        sums_calls=False,
        wall_s=wall_s,
        warnings=builder.warnings(),
        timers=tuple(table_builder.with_parents(builder.rows)),
    )


LAYOUT: Final = scanning.Layout(("TOP-DOWN TIME TREE",), re.compile(r"\|->\s\d"), _read)
