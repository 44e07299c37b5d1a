"""PETSc's -log_view and -log_summary as text."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Final

from haloperf.readers import scanning, table_builder
from haloperf.results import timer_report

_UNKNOWN, _RATIO, _SHORT = r"-?nan|n/a", r"\d{1,12}\.\d", r"\d\.\de[+-]\d\d"
# An exponent has two digits, so what follows at once is the ratio.
_EVENT = re.compile(
    rf"(?<=\S) +(\d\.\d{{4}}e[+-]\d\d|{_UNKNOWN}) *({_RATIO}|{_UNKNOWN}) +(\d\.\d\de[+-]\d\d) *({_RATIO}|{_UNKNOWN})"
    rf" +({_SHORT}) +({_SHORT}) +({_SHORT})"
)
_RUN = re.compile(r" with (\d{1,8}) process(?:or|ors|or\(s\)|es)?\b")
_WALL = re.compile(rf"Time \(sec\): +({table_builder.NUMBER}) +{table_builder.NUMBER} +({table_builder.NUMBER})")
_STAGE_TIME = re.compile(r" *(\d{1,6}):(.*?): +(\d\.\d{4}e[+-]\d\d) +[\d.]+%")
_STAGE = re.compile(r"--- Event Stage (\d{1,6}): (.*)")
_HEADING = re.compile(r"Event +Count +Time \(sec\)")
_SHARED = ("time", "flop", "messages", "bytes", "reductions")
_PERCENTS = [f"{scope}percent_{what}" for scope in ("", "stage_") for what in _SHARED]
_OPTIONAL = {
    "Malloc": ("malloc_mb", "emalloc_mb", "mmalloc_mb", "rmi_mb"),
    "CpuToGpu": ("gpu_mflops", "to_gpu_count", "to_gpu_mb", "from_gpu_count", "from_gpu_mb", "gpu_percent_flop"),
}
_NAME_WIDTH, _COUNT_WIDTH = 16, 8


@dataclasses.dataclass
class _Log:
    draft: table_builder.Draft
    ranks: int | None = None
    wall_s: float | None = None
    stages_s: dict[str, float] = dataclasses.field(default_factory=dict)
    stage: str | None = None
    optional: tuple[str, ...] | None = None  # Known once the table has begun.


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    logs: list[_Log] = []
    for line in lines:
        text = line.text.lstrip()
        event, heading, stage = _EVENT.search(text), _HEADING.match(text), _STAGE.match(text)
        titled = "PETSc Performance Summary" in text
        if (
            titled
            or (heading and logs and logs[-1].draft.rows)
            or (not logs and (event or heading or stage or _RUN.search(text)))
        ):
            logs.append(_Log(table_builder.Draft(line.number)))
        if not logs or (log := logs[-1]).draft.complete:
            continue
        if event and (row := _event(text, event, log)):
            log.optional = log.optional or ()
            log.draft.add(row)
        elif heading:
            log.optional = tuple(name for word, names in _OPTIONAL.items() if word in text for name in names)
        elif stage:
            log.stage, log.optional = stage[2].strip(), log.optional or ()
            log.draft.add(timer_report.Row(name=log.stage, kind="stage", total_avg_s=log.stages_s.get(stage[1])))
        elif log.draft.rows and re.match(r"-{20,}$|Object Type|Memory usage is given", text):
            log.draft.close()  # The table of objects repeats the stages' headings.
        elif log.optional is not None:
            log.draft.skip(line, like_a_row=re.search(r"\d\.\d+e[+-]", text))
        elif counted := _RUN.search(text):
            log.ranks = int(counted[1])
        elif wall := _WALL.match(text):
            log.wall_s = float(wall[2])
        elif timed := _STAGE_TIME.match(text):
            log.stages_s[timed[1]] = float(timed[3])
    return [
        timer_report.Report(
            source=source,
            format="PETSc",
            line=log.draft.line,
            meaning="An event has the maximum over ranks, and a stage the mean. Events overlap, so they do not add up.",
            ranks=log.ranks,
            wall_s=log.wall_s,
            warnings=log.draft.warnings(),
            timers=tuple(log.draft.rows),
        )
        for log in logs
        if any(row.kind == "event" for row in log.draft.rows)
    ]


def _event(text: str, cells: re.Match[str], log: _Log) -> timer_report.Row | None:
    named, rest = _name_and_calls(text[: cells.start()], aligned="  " in text), _tail(text[cells.end() :])
    if not named or not rest:
        return None
    name, calls = named
    if calls is None:
        log.draft.doubts.append(f"The count of {name} has run into its ratio, and the blanks that part them are lost.")
    time_s, ratio, *counters = map(table_builder.number, cells.groups())
    values = dict(zip(("flop", "flop_ratio", "messages", "message_bytes", "reductions"), counters, strict=True))
    values |= zip([*_PERCENTS, "mflops", *(log.optional or ())], rest, strict=False)
    return timer_report.Row(
        name=name,
        parent=log.stage,
        depth=int(log.stage is not None),
        kind="event",
        calls=calls,
        total_min_s=None if time_s is None or ratio is None else time_s / ratio if ratio else 0.0,
        total_avg_s=time_s if log.ranks == 1 else None,
        total_max_s=time_s,
        values={"time_ratio": ratio, **values},
    )


def _name_and_calls(head: str, *, aligned: bool) -> tuple[str, int | None] | None:
    """Up to 3.18, a count ratio of 10 or more touches the count."""
    before, _, last = head.rpartition(" ")
    if not (ratio := re.fullmatch(r"(\d{1,20})\.\d", last)) or not before.strip():
        return None
    name, _, count = before.rpartition(" ")
    digits = ratio[1]
    if name.strip() and re.fullmatch(r"\d{1,18}", count) and (len(digits) < 3 or int(count) >= int(digits)):
        return name.rstrip(), int(count)
    name = before.rstrip()
    # No rank makes less than one call, so the ratio is at most the count.
    cuts = [n for n in range(1, len(digits) - 1) if digits[n] != "0" and int(digits[n:]) <= int(digits[:n])]
    by_position = max(_NAME_WIDTH, len(name)) + _COUNT_WIDTH - len(before) - 1
    if aligned and by_position in cuts:
        cuts = [by_position]
    return (name, int(digits[: cuts[0]]) if len(cuts) == 1 else None) if cuts else None


def _tail(text: str) -> list[float | None] | None:
    """Return ten percentages, then the rates. Percentages are 3 wide, so a 100 touches the one before it."""
    words, percents = text.replace("Multiple stages", " n/a" * 5).split(), list[float | None]()
    while words and len(percents) < len(_PERCENTS):
        word = words.pop(0)
        if cells := re.fullmatch(rf"(\d{{1,3}}?)((?:[1-9]\d\d){{0,4}})|-0|{_UNKNOWN}", word):
            percents += map(table_builder.number, [cells[1] or word, *re.findall("...", cells[2] or "")])
        else:
            return None
    return [*percents, *map(table_builder.number, words)] if words and len(percents) == len(_PERCENTS) else None


LAYOUT: Final = scanning.Layout(
    ("PETSc Performance Summary", "--- Event Stage"),
    re.compile(r"PETSc Performance Summary|e[+-]\d\d\s+\d\.\de[+-]\d\d\s"),
    _read,
)
