"""CrayPat's profile by function, sampled or traced, and its accelerator tables."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from typing import Final

from haloperf.readers import scanning, table_builder
from haloperf.results import timer_report

_TITLE = re.compile(r" *Table \d+:(.*)")
_RANKS = re.compile(r"Number of PEs \(MPI ranks\): +(\d[\d,]{0,10})$")
_INTERVAL = re.compile(r"Sampling interval(?: was|:) +(\d[\d,]{0,12}) microsec")
_LEVEL = re.compile(r" *(?:(\d{1,2})\|+|(\|*))")
_COLUMNS = {
    "Time%": "percent", "Samp%": "percent", "Samp": "samples_avg", "Imb. Samp": "imb_samples", "Imb. Time": "imb_s",
    "Imb. Samp%": "imb_percent", "Imb. Time%": "imb_percent", "Host Time": "host_s", "Acc Time": "device_s",
}  # fmt: skip
_CLEARLY_BUSIER = 1.05


@dataclasses.dataclass
class _Table:
    title: str
    draft: table_builder.Draft
    headings: list[str] = dataclasses.field(default_factory=list)
    cells: list[tuple[int, str, dict[str, float | None]]] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class _Profile:
    tables: list[_Table] = dataclasses.field(default_factory=list)
    ranks: int | None = None
    interval_s: float | None = None


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    profiles, table = [_Profile()], None
    for line in lines:
        if "CrayPat/X:" in line.text:
            profiles.append(_Profile())
        elif counted := _RANKS.search(line.text):
            profiles[-1].ranks = int(counted[1].replace(",", ""))
        elif interval := _INTERVAL.search(line.text):
            profiles[-1].interval_s = int(interval[1].replace(",", "")) / 1e6
        elif title := _TITLE.match(line.text):
            profiles[-1].tables.append(table := _Table(title[1].strip(), table_builder.Draft(line.number)))
        elif not table and re.match(r" *(Time|Samp)% *\|", line.text) and not profiles[-1].tables:
            profiles[-1].tables.append(table := _Table("Profile by Function", table_builder.Draft(line.number)))
            _take(table, line)
        elif table and not table.draft.complete:
            _take(table, line)
    return [one for profile in profiles for one in _reports(profile, source)]


def _take(table: _Table, line: scanning.Line) -> None:
    text = line.text.strip()
    if re.fullmatch(r"\|*(-{5,}|={5,})", text):
        if table.cells and re.match(r"\|=", text):
            table.draft.close()
    elif "|" not in text:
        table.title = table.title or text
        if table.headings:
            table.draft.skip(line, like_a_row="%" in text)
    elif not table.cells and not re.search(r"\d[%\s]*\|", text):
        # A heading is read down its column.
        words = [cell.strip() for cell in text.split("|")]
        table.headings = [f"{a} {b}".strip() for a, b in zip(table.headings or [""] * len(words), words, strict=False)]
    elif table.headings and (level := _LEVEL.match(text)):
        *cells, name = (cell.strip() for cell in text[level.end() :].split("|", len(table.headings) - 1))
        numbers = [table_builder.number(cell.replace(",", "").removesuffix("%")) for cell in cells]
        pairs = zip(cells, numbers, strict=True)
        if name and len(cells) == len(table.headings) - 1 and all(n is not None or c in ("--", "") for c, n in pairs):
            values = {_COLUMNS.get(title, title): n for title, n in zip(table.headings, numbers, strict=False)}
            table.cells.append((int(level[1] or len(level[2])), name, values))
            table.draft.add(timer_report.Row(name=name))
        else:
            table.draft.skip(line, like_a_row=True)


def _reports(profile: _Profile, source: str) -> Iterator[timer_report.Report]:
    for table in (table for table in profile.tables if table.cells):
        columns = table.cells[0][2]
        if "Profile by Function" in table.title and {"Time", "samples_avg"} & columns.keys():
            unit = "" if "Time" in columns else " Seconds are samples times the interval, if the report states it."
            meaning = f"Self time, as the mean over ranks. A group is the sum of its functions, some hidden.{unit}"
        elif {"host_s", "device_s"} & columns.keys():
            meaning = "An accelerator table: the host's time, as the mean over ranks. It lies within the profile's."
        else:
            continue
        yield timer_report.Report(
            source=source,
            format="CrayPat",
            line=table.draft.line,
            meaning=meaning,
            ranks=profile.ranks,
            busiest_rank=_busiest(profile),
            warnings=table.draft.warnings(),
            timers=tuple(table_builder.with_parents(_rows(table, profile.interval_s))),
        )


def _rows(table: _Table, interval_s: float | None) -> Iterator[timer_report.Row]:
    grouped, group = "Group" in table.headings[-1], ""
    for depth, name, given in table.cells:
        values = dict(given)
        group = name if depth == 1 else group
        mean_s, excess_s = values.pop("Time", values.get("host_s")), values.get("imb_s")
        if interval_s and "samples_avg" in values:
            mean_s, excess_s = ((n := values.get(key)) and n * interval_s for key in ("samples_avg", "imb_samples"))
        known = mean_s is not None and excess_s is not None
        waits = group == "MPI_SYNC"  # Its imbalance is the mean less the minimum.
        kind = ("total", "group", "function", "detail")[min(3, depth + (depth > 0 and not grouped))]
        yield timer_report.Row(
            name=name,
            depth=depth,
            kind="accelerator" if "host_s" in values or "device_s" in values else kind,
            calls=table_builder.count(values.pop("Calls", values.get("Events"))),
            total_min_s=max(0, (mean_s or 0) - (excess_s or 0)) if known and waits else None,
            total_avg_s=mean_s,
            total_max_s=(mean_s or 0) + (excess_s or 0) if known and not waits else None,
            self_avg_s=mean_s if kind == "function" else None,
            values=values,
        )


def _busiest(profile: _Profile) -> int | None:
    """The table of load balance lists the rank with the most USER time first."""
    for table in (table for table in profile.tables if "Load Balance" in table.title):
        for (_, group, mean), (_, name, most) in zip(table.cells, table.cells[1:], strict=False):
            if group == "USER" and (rank := re.fullmatch(r"pe\.(\d{1,8})", name)):
                clear = (most.get("percent") or 0) > _CLEARLY_BUSIER * (mean.get("percent") or 0)
                return int(rank[1]) if clear else None
    return None


LAYOUT: Final = scanning.Layout(
    ("CrayPat/X:", "Sampling interval"), re.compile(r"%\s\||CrayPat/X:|Sampling interval"), _read
)
