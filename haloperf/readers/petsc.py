"""PETSc's -log_view and -log_summary as text."""

import dataclasses
import math
import re
from collections.abc import Iterator, Sequence
from typing import Final

from haloperf import units
from haloperf.readers import scanning, table_builder
from haloperf.readers.table_builder import TableBuilder
from haloperf.results import run, timer_report

_UNKNOWN = r"-?nan|n/a"
_RATIO = r"\d{1,12}\.\d"
_SHORT = r"\d\.\de[+-]\d\d"
_COUNTERS = ("flop", "flop_ratio", "messages", "message_bytes", "reductions")
# These are the middle cells of an event: its time and the time's ratio, and then the counters.
# An exponent has two digits, so what follows at once is the ratio.
_EVENT = re.compile(
    rf"(?<=\S) +(\d\.\d{{4}}e[+-]\d\d|{_UNKNOWN}) *({_RATIO}|{_UNKNOWN}) +(\d\.\d\de[+-]\d\d) *({_RATIO}|{_UNKNOWN})"
    rf" +({_SHORT}) +({_SHORT}) +({_SHORT})"
)
_RANKS = re.compile(r" with (\d{1,8}) process(?:or|ors|or\(s\)|es)?\b")
_WALL = re.compile(rf"Time \(sec\): +({table_builder.NUMBER}) +{table_builder.NUMBER} +({table_builder.NUMBER})")
_STAGE_TIME = re.compile(r" *(\d{1,6}):(.*?): +(\d\.\d{4}e[+-]\d\d) +[\d.]+%")
_STAGE = re.compile(r"--- Event Stage (\d{1,6}): (.*)")
_HEADING = re.compile(r"Event +Count +Time \(sec\)")
_END = re.compile(r"-{20,}$|Object Type|Memory usage is given")
_LIKE_A_ROW = re.compile(r"\d\.\d+e[+-]")
# Percentages are 3 wide, so a 100 touches the one before it. One word may hold up to five.
_PERCENT_WORD = re.compile(rf"(\d{{1,3}}?)((?:[1-9]\d\d){{0,4}})|-0|{_UNKNOWN}")
_HUGE_PERCENTAGES = re.compile(r"\d{4,}")
_SHARED = ("time", "flop", "messages", "bytes", "reductions")
_PERCENTS = [f"{scope}percent_{what}" for scope in ("", "stage_") for what in _SHARED]
# The further columns, by the word in the heading that announces them.
_OPTIONAL = {
    "Malloc": ("malloc_mb", "emalloc_mb", "mmalloc_mb", "rmi_mb"),
    "CpuToGpu": ("gpu_mflops", "to_gpu_count", "to_gpu_mb", "from_gpu_count", "from_gpu_mb", "gpu_percent_flop"),
}
_THREADS = re.compile(r"Using (\d{1,5}) OpenMP threads")
_CELL_WORD = re.compile(rf"-?\d[\d.e+-]*|{_UNKNOWN}|Multiple|stages")
_LONGEST_ROW = 400
_HAS_TIME = re.compile(r"\d\.\d{4}e[+-]\d\d|n/a|nan")
# What PETSc's boxes and its table of options say about a run.
_TRAITS = {
    "debug-build": re.compile(r"compiled with a debugging option"),
    "log-sync": re.compile(r"run with logging synchronization|^-log_sync"),
    "external-solver": re.compile(
        r"^-\w*(pc_type|solver_type|solver_package)"
        r" +(hypre|ml|amgx|parms|mumps|superlu_dist|pastix|strumpack|\w*cpardiso)"
    ),
}
_DISTORTIONS = {
    "debug-build": "This is a debugging build of PETSc, whose times mislead. Configure it --with-debugging=no.",
    "log-sync": "-log_sync synchronises the ranks before events, which slows the run and moves its waiting.",
}
_NO_GPU_TIMES = "PETSc printed no time for {events}, as it does on a GPU. Run with -log_view_gpu_time."
_OUTLASTING = 2  # An event that is so many times as long as its stage was probably open during others too.
_NAME_WIDTH = 16
_COUNT_WIDTH = 8


@dataclasses.dataclass
class _Summary:
    """One performance summary while it is being read: a preamble, and then the table of events."""

    builder: TableBuilder
    ranks: int | None = None
    wall_s: float | None = None
    stages_s: dict[str, float] = dataclasses.field(default_factory=dict)  # By the stage's number.
    stage: str | None = None
    stage_s: float = math.inf
    in_table: bool = False
    optional_columns: Sequence[str] = ()
    threads: int | None = None
    traits: set[str] = dataclasses.field(default_factory=set)


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    summaries: list[_Summary] = []
    for line in _unwrapped(lines):
        if _starts_a_summary(line.text.lstrip(), summaries[-1] if summaries else None):
            summaries.append(_Summary(TableBuilder(line.number)))
        if not summaries:
            continue
        summaries[-1].traits |= {trait for trait, sign in _TRAITS.items() if sign.search(line.text.lstrip())}
        if not summaries[-1].builder.complete:
            _take(summaries[-1], line)
    with_events = [summary for summary in summaries if any(row.kind == "event" for row in summary.builder.rows)]
    return [_report(summary, source) for summary in with_events]


def _unwrapped(lines: Sequence[scanning.Line]) -> Iterator[scanning.Line]:
    """Join the rows and headings that a mail program has broken. What it moved down holds no name."""
    pending = None
    for line in lines:
        if pending and _continues(pending.text, line.text):
            pending = scanning.Line(pending.number, f"{pending.text} {line.text.strip()}")
            continue
        if pending:
            yield pending
        pending = line
    if pending:
        yield pending


def _continues(start: str, rest: str) -> bool:
    if _HEADING.match(start.lstrip()):
        return "Max" not in rest and bool(re.search("Global|Stage -|Total|Malloc|Gpu", rest))
    only_cells = all(_CELL_WORD.fullmatch(word) for word in rest.split())
    return only_cells and len(start) < _LONGEST_ROW and bool(_HAS_TIME.search(start))


def _starts_a_summary(text: str, current: _Summary | None) -> bool:
    """Tell whether a line starts a new summary. An excerpt may begin anywhere, without the title."""
    if "PETSc Performance Summary" in text:
        return True
    if current:
        return bool(current.builder.rows and _HEADING.match(text))
    return bool(_EVENT.search(text) or _HEADING.match(text) or _STAGE.match(text) or _RANKS.search(text))


def _take(summary: _Summary, line: scanning.Line) -> None:
    text = line.text.lstrip()
    builder = summary.builder
    if row := _event(text, summary):
        summary.in_table = True
        builder.add(row)
    elif _HEADING.match(text):
        summary.in_table = True
        summary.optional_columns = [column for word, columns in _OPTIONAL.items() if word in text for column in columns]
    elif stage := _STAGE.match(text):
        summary.in_table = True
        summary.stage = stage[2].strip()
        summary.stage_s = summary.stages_s.get(stage[1], math.inf)
        builder.add(timer_report.Row(name=summary.stage, kind="stage", total_avg_s=summary.stages_s.get(stage[1])))
    elif builder.rows and _END.match(text):
        builder.close()  # The table of objects repeats the stages' headings.
    elif summary.in_table:
        builder.skip(line, like_a_row=bool(_LIKE_A_ROW.search(text)))
    elif rank_count := _RANKS.search(text):
        summary.ranks = int(rank_count[1])
    elif threads := _THREADS.search(text):
        summary.threads = int(threads[1]) or None
    elif wall := _WALL.match(text):
        summary.wall_s = float(wall[2])
    elif stage_time := _STAGE_TIME.match(text):
        summary.stages_s[stage_time[1]] = float(stage_time[3])


def _report(summary: _Summary, source: str) -> timer_report.Report:
    return timer_report.Report(
        source=source,
        format="PETSc",
        line=summary.builder.line,
        meaning="An event has the maximum over ranks, and a stage the mean. Events overlap, so they do not add up.",
        ranks=summary.ranks,
        threads=summary.threads,
        sums_calls=False,
        traits=tuple(sorted(summary.traits)),
        wall_s=summary.wall_s,
        warnings=(*summary.builder.warnings(), *_distortions(summary)),
        timers=tuple(summary.builder.rows),
    )


def _distortions(summary: _Summary) -> Iterator[run.Caveat]:
    for trait, message in _DISTORTIONS.items():
        if trait in summary.traits:
            yield run.Caveat(kind="distorted", message=message)
    if untimed := [row for row in summary.builder.rows if row.kind == "event" and row.total_max_s is None]:
        yield run.Caveat(kind="gpu-timing", message=_NO_GPU_TIMES.format(events=units.counted(len(untimed), "event")))


def _event(text: str, summary: _Summary) -> timer_report.Row | None:
    """Read the row of an event, or return None if the line is something else."""
    cells = _EVENT.search(text)
    if not cells:
        return None
    name_and_calls = _name_and_calls(text[: cells.start()], aligned="  " in text)
    time_s, ratio, *counters = map(table_builder.parse_number, cells.groups())
    outlasts_stage = (time_s or 0) > _OUTLASTING * summary.stage_s
    last_cells = _percentages_and_rates(text[cells.end() :], len(summary.optional_columns), outlasts_stage)
    if not name_and_calls or not last_cells:
        return None
    name, calls = name_and_calls
    if calls is None:
        summary.builder.problems.append(
            f"The count of {name} has run into its ratio, and the blanks that part them are lost."
        )
    columns = [*_COUNTERS, *_PERCENTS, "mflops", *summary.optional_columns]
    return timer_report.Row(
        name=name,
        parent=summary.stage,
        depth=0 if summary.stage is None else 1,
        kind="event",
        calls=calls,
        total_min_s=_least_s(time_s, ratio),
        total_avg_s=time_s if summary.ranks == 1 else None,
        total_max_s=time_s,
        values={"time_ratio": ratio, **dict(zip(columns, [*counters, *last_cells], strict=False))},
    )


def _least_s(most_s: float | None, ratio: float | None) -> float | None:
    """Return the least time on any rank. PETSc prints a ratio of 0 if that time is 0."""
    if most_s is None or ratio is None:
        return None
    return most_s / ratio if ratio else 0.0


def _name_and_calls(head: str, *, aligned: bool) -> tuple[str, int | None] | None:
    """Read the start of a row: the name, the count and the count's ratio. The count is None if it is ambiguous.

    Up to PETSc 3.18, a ratio of 10 or more touches the count. `aligned` says that the row's blanks are intact, so that
    the column's position can settle where the count ends.
    """
    before, _, last_word = head.rpartition(" ")
    ratio = re.fullmatch(r"(\d{1,20})\.\d", last_word)
    if not ratio or not before.strip():
        return None
    name, _, count = before.rpartition(" ")
    digits = ratio[1]
    # No rank makes less than one call, so the ratio is at most the count.
    if name.strip() and re.fullmatch(r"\d{1,18}", count) and (len(digits) < 3 or int(count) >= int(digits)):
        return name.rstrip(), int(count)

    name = before.rstrip()
    possible_lengths = [
        length
        for length in range(1, len(digits) - 1)
        if digits[length] != "0" and int(digits[length:]) <= int(digits[:length])
    ]
    length_by_position = max(_NAME_WIDTH, len(name)) + _COUNT_WIDTH - len(before) - 1
    if not possible_lengths:
        return None
    if aligned and length_by_position in possible_lengths:
        return name, int(digits[:length_by_position])
    if len(possible_lengths) == 1:
        return name, int(digits[: possible_lengths[0]])
    return name, None


def _percentages_and_rates(text: str, optional_columns: int, outlasts_stage: bool) -> list[float | None] | None:
    """Read the end of a row: five percentages of the program, five of the stage, and then the rates.

    An event that stays open during other stages has stage percentages of any length, which cannot be told apart.
    """
    words = text.replace("Multiple stages", " n/a" * len(_SHARED)).split()
    of_program = _take_percentages(words)
    if not of_program or not words:
        return None
    stage_words, rates = words[: -1 - optional_columns], words[-1 - optional_columns :]
    if any(map(_HUGE_PERCENTAGES.fullmatch, stage_words)) and (outlasts_stage or not _take_percentages(words[:])):
        of_stage: list[str] | None = ["n/a"] * len(_SHARED)
    else:
        of_stage, rates = _take_percentages(words), words
    if not of_stage or not rates:
        return None
    return [table_builder.parse_number(cell) for cell in (*of_program, *of_stage, *rates)]


def _take_percentages(words: list[str]) -> list[str] | None:
    """Remove five percentages from the start of some words. Return None if they are not there."""
    percentages: list[str] = []
    while words and len(percentages) < len(_SHARED):
        word = words.pop(0)
        cells = _PERCENT_WORD.fullmatch(word)
        if not cells:
            return None
        percentages.append(cells[1] or word)
        percentages += re.findall("...", cells[2] or "")
    return percentages if len(percentages) == len(_SHARED) else None


LAYOUT: Final = scanning.Layout(
    ("PETSc Performance Summary", "--- Event Stage"),
    re.compile(r"PETSc Performance Summary|e[+-]\d\d\s+\d\.\de[+-]\d\d\s"),
    _read,
)
