"""PETSc's -log_view :FILE:ascii_csv, which has a row for each stage, event and rank."""

import collections
import csv
import re
from collections.abc import Sequence
from typing import Final

from haloperf.errors import InputError
from haloperf.readers import merging, scanning, table_builder
from haloperf.results import timer_report

_COUNTERS = ("messages", "message_bytes", "reductions", "flop")
_SPARE = 16  # Columns that most rows omit.
_LIKE_A_ROW = re.compile(r',"?\d+"?,"?[\d.]')
_OTHER_SEPARATOR = re.compile(r'Stage Name"?(?:;|,? ) *"?Event Name')


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    if resaved := next((line for line in lines if _OTHER_SEPARATOR.search(line.text)), None):
        raise InputError(
            f"{source}, line {resaved.number}: this CSV has other separators than PETSc's commas, so a spreadsheet may "
            "have changed its numbers too. Give the file as PETSc wrote it."
        )
    if not any(re.match(r' *"?(Main Stage|Stage Name)"?,', line.text) for line in lines):
        return []
    draft, ranks = table_builder.Draft(None), None
    counted: bool | None = None  # Whether there is a column Count.
    for line in lines:
        cells = next(csv.reader([re.sub(r'\0|(,|""){1,40}$', "", line.text.strip())]), None) or [""]
        if cells[0] == "Stage Name":
            ranks, counted = int(cells[-1]) if re.fullmatch(r"\d{1,8}", cells[-1]) else None, "Count" in cells
        elif (parsed := _row(cells)) and counted in (None, parsed.calls is not None):
            counted = parsed.calls is not None
            draft.add(parsed)
        else:
            draft.skip(line, like_a_row=_LIKE_A_ROW.search(line.text))
    draft.complete = True  # The table has no mark at its end.
    if not draft.rows:
        return []
    by_rank: dict[int, dict[str, list[timer_report.Row]]] = collections.defaultdict(
        lambda: collections.defaultdict(list)
    )
    for row in draft.rows:
        by_rank[next(iter(row.totals_s))][row.parent or row.name].append(row)
    return [
        timer_report.Report(
            source=source,
            format="PETSc",
            meaning="Merged from each rank's rows; calls are the maximum. Events overlap, so they do not add up.",
            ranks=ranks,
            warnings=draft.warnings(),
            timers=tuple(row for rows in stages.values() for row in _under_stage(rows)),
        )
        for stages in by_rank.values()
    ]


def _row(cells: Sequence[str]) -> timer_report.Row | None:
    """Names are not quoted and may hold commas, so the numbers are taken from the right."""
    numbers: list[float] = []
    while len(numbers) < len(cells) - 2 and re.fullmatch(
        rf"-?{table_builder.NUMBER}", cell := cells[-1 - len(numbers)].strip()
    ):
        numbers.insert(0, float(cell))
    names = re.fullmatch(r"(.+),(?! )(.+)", ",".join(cells[: len(cells) - len(numbers)]))
    numbers = numbers[: -_SPARE if len(numbers) > _SPARE else None]
    if not names or len(numbers) not in (6, 7) or min(numbers) < 0 or not numbers[0].is_integer() or numbers[0] > 1e8:
        return None
    is_stage = names[2] == "summary"
    row = timer_report.Row(
        name=names[1] if is_stage else names[2],
        parent=None if is_stage else names[1],
        depth=int(not is_stage),
        kind="stage" if is_stage else "event",
        calls=table_builder.count(numbers[1]) if len(numbers) == 7 else None,
        values=dict(zip(_COUNTERS, numbers[-4:], strict=True)),
    )
    return merging.of_one_rank(row, int(numbers[0]), numbers[-5])


def _under_stage(rows: Sequence[timer_report.Row]) -> list[timer_report.Row]:
    stage = next(
        (row for row in rows if row.kind == "stage"), timer_report.Row(name=rows[0].parent or "", kind="stage")
    )
    return [stage, *(row for row in rows if row.kind == "event")]


LAYOUT: Final = scanning.Layout(("Stage Name",), re.compile(rf"Stage Name|{_LIKE_A_ROW.pattern}"), _read)
