"""PETSc's -log_view :FILE:ascii_csv, which has a row for each stage, event and rank."""

import collections
import csv
import re
from collections.abc import Iterator, Sequence
from typing import Final

from haloperf.errors import InputError
from haloperf.readers import merging, scanning, table_builder
from haloperf.readers.table_builder import TableBuilder
from haloperf.results import timer_report

_COUNTERS = ("messages", "message_bytes", "reductions", "flop")
_SPARE_COLUMNS = 16  # Most rows omit these.
_HIGHEST_RANK = 1e8
_NUMBER = re.compile(rf"-?{table_builder.NUMBER}")
_SIGNATURE = re.compile(r' *"?(Main Stage|Stage Name)"?,')
_PADDING = re.compile(r'\0|(,|""){1,40}$')  # Null bytes, and empty cells at the end.
_STAGE_AND_EVENT = re.compile(r"(.+),(?! )(.+)")  # A comma before a blank is part of a name.
_LIKE_A_ROW = re.compile(r',"?\d+"?,"?[\d.]')
_OTHER_SEPARATOR = re.compile(r'Stage Name"?(?:;|,? ) *"?Event Name')


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    """Return a report for each rank, to be merged."""
    _require_commas(lines, source)
    if not any(_SIGNATURE.match(line.text) for line in lines):
        return []
    builder = TableBuilder(None)
    ranks = None
    stage = None
    has_calls: bool | None = None  # The heading tells it, or else the first row.
    for line in lines:
        cells = _cells(line.text)
        if cells[0] == "Stage Name":
            ranks = int(cells[-1]) if re.fullmatch(r"\d{1,8}", cells[-1]) else None
            has_calls = "Count" in cells
        elif (row := _row(cells, stage)) and has_calls in (None, row.calls is not None):
            has_calls = row.calls is not None
            stage = row.parent or row.name
            builder.add(row)
        else:
            builder.skip(line, like_a_row=bool(_LIKE_A_ROW.search(line.text)))
    builder.complete = True  # The table has no mark at its end.

    rows_by_rank = collections.defaultdict(list)
    for row in builder.rows:
        [rank] = row.totals_s
        rows_by_rank[rank].append(row)
    warnings = builder.warnings()
    return [
        timer_report.Report(
            source=source,
            format="PETSc",
            meaning="Merged from each rank's rows; calls are the maximum. Events overlap, so they do not add up.",
            ranks=ranks,
            sums_calls=False,
            warnings=warnings,
            timers=tuple(_under_their_stages(rows)),
        )
        for rows in rows_by_rank.values()
    ]


def _require_commas(lines: Sequence[scanning.Line], source: str) -> None:
    for line in lines:
        if _OTHER_SEPARATOR.search(line.text):
            raise InputError(
                f"{source}, line {line.number}: this CSV has other separators than PETSc's commas, so a spreadsheet "
                "may have changed its numbers too. Give the file as PETSc wrote it."
            )


def _cells(text: str) -> list[str]:
    """Split a line into at least one cell."""
    return next(csv.reader([_PADDING.sub("", text.strip())]), None) or [""]


def _row(cells: Sequence[str], last_stage: str | None) -> timer_report.Row | None:
    """Read a row: the stage, the event, the rank, perhaps the calls, the time and the counters.

    Names are not quoted and may hold commas, so the numbers are taken from the right.
    """
    first_number = len(cells)
    while first_number > 2 and _NUMBER.fullmatch(cells[first_number - 1].strip()):
        first_number -= 1
    names = _stage_and_event(cells[:first_number], last_stage)
    numbers = [float(cell.strip()) for cell in cells[first_number:]]
    if len(numbers) > _SPARE_COLUMNS:
        numbers = numbers[:-_SPARE_COLUMNS]
    if not names or len(numbers) not in (6, 7) or min(numbers) < 0:
        return None
    rank, *calls, time_s = numbers[: -len(_COUNTERS)]
    if not rank.is_integer() or rank > _HIGHEST_RANK:
        return None
    stage, event = names
    is_stage = event == "summary"
    row = timer_report.Row(
        name=stage if is_stage else event,
        parent=None if is_stage else stage,
        depth=0 if is_stage else 1,
        kind="stage" if is_stage else "event",
        calls=table_builder.as_count(calls[0]) if calls else None,
        values=dict(zip(_COUNTERS, numbers[-len(_COUNTERS) :], strict=True)),
    )
    return merging.of_one_rank(row, int(rank), time_s)


def _stage_and_event(cells: Sequence[str], last_stage: str | None) -> tuple[str, str] | None:
    """Part the two names. PETSc indents some events, so a comma before a blank may part them too."""
    text = ",".join(cells)
    if last_stage and text.startswith(f"{last_stage},") and cells[-1] != "summary":
        return last_stage, text.removeprefix(f"{last_stage},").strip()
    if names := _STAGE_AND_EVENT.fullmatch(text):
        return names[1], names[2]
    return (",".join(cells[:-1]), cells[-1].strip()) if len(cells) > 1 else None


def _under_their_stages(rows: Sequence[timer_report.Row]) -> Iterator[timer_report.Row]:
    """Yield each stage's row and then its events. A stage without a summary gets a row without times."""
    by_stage = collections.defaultdict(list)
    for row in rows:
        by_stage[row.parent or row.name].append(row)
    for stage, members in by_stage.items():
        summaries = [row for row in members if row.kind == "stage"]
        yield summaries[0] if summaries else timer_report.Row(name=stage, kind="stage")
        yield from (row for row in members if row.kind == "event")


LAYOUT: Final = scanning.Layout(("Stage Name",), re.compile(rf"Stage Name|{_LIKE_A_ROW.pattern}"), _read)
