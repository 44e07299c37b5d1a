"""A timer report in the layout of ICON's `mo_real_timer`, trailing blanks included."""

import datetime
from collections.abc import Callable

from haloperf import units
from haloperf.report.text import columns
from haloperf.results import run, timer_report

_NAME_LIMIT = 80
_CELL_WIDTH = 12

# Each title has the function that makes its cell of a row.
_COLUMNS: dict[str, Callable[[timer_report.Row], str]] = {
    "# calls": lambda row: f"{row.calls:.0f}" if (row.calls or 0) < 2**31 else f"{row.calls:.1E}",
    "t_min": lambda row: spell(row.t_min_s or 0).rjust(_CELL_WIDTH),
    "min rank": lambda row: f"[{row.t_min_rank}]",
    "t_avg": lambda row: spell(row.t_avg_s or 0).rjust(_CELL_WIDTH),
    "t_max": lambda row: spell(row.t_max_s or 0).rjust(_CELL_WIDTH),
    "max rank": lambda row: f"[{row.t_max_rank}]",
    "total min (s)": lambda row: f"{row.total_min_s:{_CELL_WIDTH}.3f}",
    "total min rank": lambda row: f"[{row.total_min_rank}]",
    "total max (s)": lambda row: f"{row.total_max_s:{_CELL_WIDTH}.3f}",
    "total max rank": lambda row: f"[{row.total_max_rank}]",
    "total avg (s)": lambda row: f"{row.total_avg_s:{_CELL_WIDTH}.3f}",
}
_NEEDED_FIELDS = ("calls", "t_min_s", "t_avg_s", "t_max_s", "total_min_s", "total_max_s", "total_avg_s")


def fits(timers: timer_report.Report) -> bool:
    """Tell whether a report has all that ICON's layout shows."""
    if not timers.ranks:
        return False
    needed = _NEEDED_FIELDS if timers.ranks == 1 else (*_NEEDED_FIELDS, "t_min_rank")
    return all(getattr(row, name) is not None for row in timers.timers for name in needed)


def spell(seconds: float) -> str:
    """Spell a duration as ICON does. From a minute on, it is truncated."""
    if seconds < 0:
        return "negative"
    if seconds < 1:
        return f"{seconds:.5f}s"
    if seconds < 60:
        return f"{seconds:.4f}s"
    minutes, whole_seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days > 99:
        return ">99d"
    if days:
        return f"{days:02}d{hours:02}h"
    if hours:
        return f"{hours:02}h{minutes:02}m"
    return f"{minutes:02}m{whole_seconds:02}s"


def table(timers: timer_report.Report) -> list[str]:
    """Return ICON's lines, from the title to the closing rule."""
    ranks = timers.ranks or 1
    cell_makers = _columns_for(ranks)
    titles = ["name", *cell_makers]
    rows = []
    for row in timers.timers:
        cells = [make_cell(row) for make_cell in cell_makers.values()]
        rows.append([_indented_name(row), *cells])
    widths = [max(map(len, column)) for column in zip(titles, *rows, strict=True)]

    def line(texts: list[str]) -> str:
        return " " + "".join(f"{text:{width}}   " for text, width in zip(texts, widths, strict=True)) + " "

    heading = f" Timer report, ranks 0-{ranks - 1}" if ranks > 1 else " Timer report"
    rule = line(["-" * width for width in widths])
    closing_rule = " " + "-" * len(rule.strip())
    return [heading, " ", rule, line(titles), rule, " ", *map(line, rows), closing_rule]


def captioned(timers: timer_report.Report) -> list[str]:
    """Return the table, with the mode above it and the clocks below."""
    return [*columns.paragraph(_caption(timers)), "", *table(timers), *columns.paragraph(_clocks(timers), " ")]


def dated(source: str, description: run.Description) -> list[str]:
    """Name a run, with its start and end as `date` spells them. probtest needs two lines that hold nothing else."""
    return [
        *columns.paragraph(source, "Run: "),
        "It started and finished at:",
        f"     {_date(description.started)}",
        f"     {_date(description.finished)}",
    ]


def _columns_for(ranks: int) -> dict[str, Callable[[timer_report.Row], str]]:
    """Return ICON's columns. On one rank it leaves out those that name or count ranks."""
    if ranks == 1:
        return {title: make_cell for title, make_cell in _COLUMNS.items() if not title.endswith("rank")}
    return _COLUMNS | {"# PEs": lambda row: str(row.ranks or ranks)}


def _indented_name(row: timer_report.Row) -> str:
    name = units.printable(row.name[:_NAME_LIMIT])
    if row.depth is None:
        return f"L {name}"  # A depth that was lost is drawn off the grid, so that it is not read back as known.
    if row.depth == 0:
        return name
    indent = "   " * (row.depth - 1)
    return f"{indent} L {name}"


def _caption(timers: timer_report.Report) -> str:
    if timers.warmup:
        steps = units.counted(timers.steps or 0, "warm-up step")
    else:
        steps = f"{units.counted(timers.steps or 0, 'step')}, warm-up left out"
    transport = "" if timers.transport in (None, run.OWN) else f" over {timers.transport}"
    return f"Mode {timers.mode}{transport} on the {timers.device} device: {steps}"


def _clocks(timers: timer_report.Report) -> str:
    """Say which rows hold the host's time, and which the device's."""
    if not any(row.clock == "device" for row in timers.timers):
        return "Host time in all rows."
    # The host's rows are few, and those below `.exch` go without saying.
    names = [row.name for row in timers.timers if row.clock == "host" and not (row.parent or "").endswith(".exch")]
    return f"Host time: {', '.join(names)} and any .exch.* row. Device time: the other rows."


def _date(moment: datetime.datetime) -> str:
    return f"{moment.astimezone(datetime.UTC):%a %b %d %H:%M:%S UTC %Y}"
