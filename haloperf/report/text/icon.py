"""A timer report in the layout of ICON's `mo_real_timer`, trailing blanks included."""

import datetime
from collections.abc import Callable

from haloperf import units
from haloperf.report.text import columns
from haloperf.results import run, timer_report

_NAME_LIMIT = 80
_CELL = 12

_COLUMNS: dict[str, Callable[[timer_report.Row], str]] = {
    "# calls": lambda row: f"{row.calls:.0f}" if (row.calls or 0) < 2**31 else f"{row.calls:.1E}",
    "t_min": lambda row: spell(row.t_min_s or 0).rjust(_CELL),
    "min rank": lambda row: f"[{row.t_min_rank}]",
    "t_avg": lambda row: spell(row.t_avg_s or 0).rjust(_CELL),
    "t_max": lambda row: spell(row.t_max_s or 0).rjust(_CELL),
    "max rank": lambda row: f"[{row.t_max_rank}]",
    "total min (s)": lambda row: f"{row.total_min_s:{_CELL}.3f}",
    "total min rank": lambda row: f"[{row.total_min_rank}]",
    "total max (s)": lambda row: f"{row.total_max_s:{_CELL}.3f}",
    "total max rank": lambda row: f"[{row.total_max_rank}]",
    "total avg (s)": lambda row: f"{row.total_avg_s:{_CELL}.3f}",
}
_TIMES = ("calls", "t_min_s", "t_avg_s", "t_max_s", "total_min_s", "total_max_s", "total_avg_s")


def fits(timers: timer_report.Report) -> bool:
    """Tell whether a report has all that ICON's layout shows."""
    needed = _TIMES if timers.ranks == 1 else (*_TIMES, "t_min_rank")
    return bool(timers.ranks) and all(getattr(row, name) is not None for row in timers.timers for name in needed)


def spell(seconds: float) -> str:
    """Spell a duration as ICON does. From a minute on, it is truncated."""
    if seconds < 0:
        return "negative"
    if seconds < 60:
        return f"{seconds:.5f}s" if seconds < 1 else f"{seconds:.4f}s"
    minutes, whole_seconds = divmod(int(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days:02}d{hours:02}h" if days <= 99 else ">99d"
    return f"{hours:02}h{minutes:02}m" if hours else f"{minutes:02}m{whole_seconds:02}s"


def table(timers: timer_report.Report) -> list[str]:
    """Return ICON's lines, from the title to the closing rule."""
    ranks = timers.ranks or 1
    several = ranks > 1
    cells = {title: cell for title, cell in _COLUMNS.items() if several or not title.endswith("rank")}
    if several:
        cells["# PEs"] = lambda row: str(row.ranks or ranks)
    rows = []
    for row in timers.timers:
        # A depth that was lost is drawn off the grid, so that it is not read back as known.
        prefix = "L " if row.depth is None else f"{'   ' * (row.depth - 1)} L " if row.depth else ""
        rows.append([prefix + units.printable(row.name[:_NAME_LIMIT]), *(cell(row) for cell in cells.values())])
    titles = ["name", *cells]
    widths = [max(map(len, column)) for column in zip(titles, *rows, strict=True)]

    def line(texts: list[str]) -> str:
        return " " + "".join(f"{text:{width}}   " for text, width in zip(texts, widths, strict=True)) + " "

    rule = line(["-" * width for width in widths])
    title = f" Timer report, ranks 0-{ranks - 1}" if several else " Timer report"
    closing = " " + "-" * len(rule.strip())
    return [title, " ", rule, line(titles), rule, " ", *map(line, rows), closing]


def captioned(timers: timer_report.Report) -> list[str]:
    """Return the table, with the mode above it and the clocks below."""
    steps = units.counted(timers.steps or 0, "warm-up step" if timers.warmup else "step")
    apart = "" if timers.warmup else ", warm-up left out"
    by_clock = {clock: [row for row in timers.timers if row.clock == clock] for clock in ("host", "device")}
    clocks = "Host time in all rows."
    if by_clock["device"]:
        # The host rows are few, and those below `.exch` go without saying.
        names = [row.name for row in by_clock["host"] if not (row.parent or "").endswith(".exch")]
        clocks = f"Host time: {', '.join(names)} and any .exch.* row. Device time: the other rows."
    over = f" over {timers.transport}" if timers.transport not in (None, run.OWN) else ""
    caption = f"Mode {timers.mode}{over} on the {timers.device} device: {steps}{apart}"
    return [*columns.paragraph(caption), "", *table(timers), *columns.paragraph(clocks, " ")]


def dated(source: str, description: run.Run) -> list[str]:
    """Name a run, with its start and end as `date` spells them: probtest needs two such lines."""
    moments = {"Started:  ": description.started, "Finished: ": description.finished}
    dates = (f"{label}{moment.astimezone(datetime.UTC):%a %b %d %H:%M:%S UTC %Y}" for label, moment in moments.items())
    return [*columns.paragraph(source, "Run:      "), *dates]
