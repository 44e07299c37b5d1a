"""The space-time-stack of Kokkos Tools, as text or JSON. Its bottom-up tree says the same again, and is left out."""

import re
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Final

import msgspec

from haloperf.readers import scanning, table_builder
from haloperf.results import run, timer_report

_PERCENT = r"(?:-?[\d.]{1,20}|-?nan|inf)%"
_ROW = re.compile(
    rf"\|-> ({table_builder.NUMBER}) sec +{_PERCENT} +{_PERCENT} +({_PERCENT}) +(?:-{{4,}} +|{_PERCENT} +\S+ +)?"
    r"(\d{1,18}) (.*) \[(\w+)\]$"
)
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


def from_json(document: Mapping[str, Any], source: str, *, complete: bool) -> timer_report.Report | None:
    """Return None if the document is something else."""
    draft, depths = table_builder.Draft(None), dict[str, int]()
    for number, given in enumerate(
        entries if isinstance(entries := document.get("space-time-stack-data"), list) else [], 1
    ):
        try:
            entry = msgspec.convert(given, _Entry)
        except msgspec.ValidationError as error:
            draft.doubts.append(f"Left out entry {number}: {error}.")
        else:
            depth = depths[entry.id] = depths.get(entry.parent_id, -1) + 1
            draft.add(
                _row(entry.name, entry.kernel_type, depth, entry.number_of_calls, entry.average_time, entry.imbalance)
            )
    draft.complete = complete
    return _report(draft, source, None) if draft.rows else None


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    tables: list[tuple[table_builder.Draft, float | None]] = []
    margin, wall_s, aligned = 0, None, any("    |" in line.text or "|   |" in line.text for line in lines)
    for line in lines:
        cells = _ROW.search(line.text)
        if wall := _WALL.search(line.text):
            wall_s = float(wall[1])
        elif "TOP-DOWN TIME TREE" in line.text or (cells and not tables):
            tables.append((table_builder.Draft(line.number), wall_s))
        if not tables or (draft := tables[-1][0]).complete:
            continue
        if cells:
            margin = margin if draft.rows else cells.start()
            offset = cells.start() - margin
            # With blanks collapsed, the indentation under a last child is gone.
            depth = max(0, offset // _INDENT) if aligned and not offset % _INDENT else None
            draft.add(
                _row(cells[4], cells[5], depth, int(cells[3]), float(cells[1]), table_builder.number(cells[2][:-1]))
            )
        elif re.search("BOTTOM-UP TIME TREE|END KOKKOS PROFILING", line.text):
            draft.close()
        else:
            draft.skip(line, like_a_row="|->" in line.text)
    return [_report(draft, source, wall_s) for draft, wall_s in tables if draft.rows]


def _row(
    name: str, kind: str, depth: int | None, calls: int, mean_s: float, imbalance: float | None
) -> timer_report.Row:
    return timer_report.Row(
        name=name,
        kind=kind,
        depth=depth,
        calls=calls,
        total_avg_s=mean_s,
        total_max_s=None if imbalance is None else mean_s * (1 + imbalance / 100),
        values={"imb_percent": imbalance},
    )


def _report(draft: table_builder.Draft, source: str, wall_s: float | None) -> timer_report.Report:
    return timer_report.Report(
        source=source,
        format="Kokkos",
        line=draft.line,
        meaning="Means over ranks, which include children. The tool hides rows under 0.1 %.",
        wall_s=wall_s,
        warnings=draft.warnings(),
        timers=tuple(table_builder.with_parents(draft.rows)),
    )


LAYOUT: Final = scanning.Layout(("TOP-DOWN TIME TREE",), re.compile(r"\|->\s\d"), _read)
