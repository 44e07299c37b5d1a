"""CrayPat's profile by function, sampled or traced, and its accelerator tables."""

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

import msgspec

from haloperf.readers import scanning, table_builder
from haloperf.readers.table_builder import TableBuilder
from haloperf.results import provenance, timer_report

_TITLE = re.compile(r" *Table \d+:(.*)")
_RANKS = re.compile(r"Number of PEs \(MPI ranks\): +(\d[\d,]{0,10})$")
_THREADS = re.compile(r"Numbers? of Threads per PE: +(\d{1,5})\b")
_PROCESS_TIME = re.compile(r"Avg Process Time: +(\d[\d,]{0,12}(?:\.\d{1,9})?) +secs")
_INTERVAL = re.compile(r"Sampling interval(?: was|:) +(\d[\d,]{0,12}) microsec")
_HEADING_WITHOUT_TITLE = re.compile(r" *(Time|Samp)% *\|")
_RULE = re.compile(r"\|*(-{5,}|={5,})")
_NUMBER_BEFORE_BAR = re.compile(r"\d[%\s]*\|")
# A row starts with a bar for each level of its depth, or with the depth as a number.
_LEVEL = re.compile(r" *(?:(\d{1,2})\|+|(\|*))")
_COLUMNS = {
    "Time%": "percent", "Samp%": "percent", "Samp": "samples_avg", "Imb. Samp": "imb_samples", "Imb. Time": "imb_s",
    "Imb. Samp%": "imb_percent", "Imb. Time%": "imb_percent", "Host Time": "host_s", "Acc Time": "device_s",
}  # fmt: skip
_FROM_PROCESS_TIME = (
    provenance.measured("the samples and the process time, as the file states them"),
    provenance.modelled("the seconds, as the samples' shares of the process time"),
)
_CLEARLY_BUSIER = 1.05  # A rank is named if its share of the time is more than this many times the mean.


class _Entry(NamedTuple):
    """A row as it is printed. Its times can be worked out only once the whole profile is read."""

    depth: int
    name: str
    values: dict[str, float | None]


@dataclasses.dataclass
class _Table:
    title: str
    builder: TableBuilder
    headings: list[str] = dataclasses.field(default_factory=list)
    entries: list[_Entry] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class _Profile:
    """The tables of one program's run. `interval_s` is the time between samples."""

    tables: list[_Table] = dataclasses.field(default_factory=list)
    ranks: int | None = None
    threads: int | None = None
    interval_s: float | None = None
    process_s: float | None = None


def _read(lines: Sequence[scanning.Line], source: str) -> list[timer_report.Report]:
    profiles = [_Profile()]
    table = None
    for line in lines:
        profile = profiles[-1]
        if "CrayPat/X:" in line.text:
            profiles.append(_Profile())
        elif rank_count := _RANKS.search(line.text):
            profile.ranks = int(rank_count[1].replace(",", ""))
        elif threads := _THREADS.search(line.text):
            profile.threads = int(threads[1]) or None
        elif process_time := _PROCESS_TIME.search(line.text):
            profile.process_s = float(process_time[1].replace(",", ""))
        elif interval := _INTERVAL.search(line.text):
            profile.interval_s = int(interval[1].replace(",", "")) / 1e6
        elif title := _TITLE.match(line.text):
            table = _Table(title[1].strip(), TableBuilder(line.number))
            profile.tables.append(table)
        elif not table and _HEADING_WITHOUT_TITLE.match(line.text):
            table = _Table("Profile by Function", TableBuilder(line.number))
            profile.tables.append(table)
            _take(table, line)
        elif table and not table.builder.complete:
            _take(table, line)
    return [report for profile in profiles for report in _reports(profile, source)]


def _take(table: _Table, line: scanning.Line) -> None:
    """Read a line of a table: a rule, plain text, a line of the headings, or a row."""
    text = line.text.strip()
    if _RULE.fullmatch(text):
        if table.entries and text.startswith("|="):
            table.builder.close()
    elif "|" not in text:
        table.title = table.title or text  # The title may stand on the line after the table's number.
        if table.headings:
            table.builder.skip(line, like_a_row="%" in text)
    elif not table.entries and not _NUMBER_BEFORE_BAR.search(text):
        table.headings = _headings_with(table.headings, text)
    elif table.headings and (entry := _entry(text, table.headings)):
        table.entries.append(entry)
        table.builder.add(timer_report.Row(name=entry.name))
    elif table.headings:
        table.builder.skip(line, like_a_row=True)


def _headings_with(headings: Sequence[str], text: str) -> list[str]:
    """Add a further line to the headings, each of which is read down its column."""
    words = [cell.strip() for cell in text.split("|")]
    if not headings:
        return words
    return [f"{above} {word}".strip() for above, word in zip(headings, words, strict=False)]


def _entry(text: str, headings: Sequence[str]) -> _Entry | None:
    """Read a row, which has numbers in all columns but the last. Return None if it is anything else."""
    level = _LEVEL.match(text)
    if not level:
        return None
    *cells, name = (cell.strip() for cell in text[level.end() :].split("|", len(headings) - 1))
    if not name or len(cells) != len(headings) - 1:
        return None
    values = {}
    for heading, cell in zip(headings, cells, strict=False):
        value = table_builder.parse_number(cell.replace(",", "").removesuffix("%"))
        if value is None and cell not in ("--", ""):
            return None
        values[_COLUMNS.get(heading, heading)] = value
    depth = int(level[1]) if level[1] else len(level[2])
    return _Entry(depth, name, values)


def _reports(profile: _Profile, source: str) -> Iterator[timer_report.Report]:
    for table in profile.tables:
        if table.entries and (meaning := _meaning(table)):
            derived_s = None if profile.interval_s else _derived_interval_s(table, profile)
            report = timer_report.Report(
                source=source,
                format="CrayPat",
                line=table.builder.line,
                meaning=meaning,
                ranks=profile.ranks,
                threads=profile.threads,
                sums_calls=False,
                busiest_rank=_busiest_rank(profile),
                warnings=table.builder.warnings(),
                timers=tuple(table_builder.with_parents(_rows(table, profile.interval_s or derived_s))),
            )
            yield msgspec.structs.replace(report, provenance=_FROM_PROCESS_TIME) if derived_s else report


def _derived_interval_s(table: _Table, profile: _Profile) -> float | None:
    """Return the time between samples, which a lite report leaves out, from the time of the whole process."""
    total = table.entries[0]
    return table_builder.quotient(profile.process_s, total.values.get("samples_avg")) if total.depth == 0 else None


def _meaning(table: _Table) -> str | None:
    """Say what a table's times are, or return None for a kind of table that is not read."""
    columns = table.entries[0].values
    if "Profile by Function" in table.title:
        over = "threads" if _is_about_threads(table) else "ranks"
        meaning = f"Self time, as the mean over {over}. A group is the sum of its functions, some hidden."
        if "Time" in columns:
            return meaning
        if "samples_avg" in columns:
            return f"{meaning} Seconds are samples times their interval, if the report tells it."
    if "host_s" in columns or "device_s" in columns:
        return "An accelerator table: the host's time, as the mean over ranks. It lies within the profile's."
    return None


def _is_about_threads(table: _Table) -> bool:
    """Tell whether a table's imbalance is between the threads of a rank."""
    return "Team Size" in table.headings


def _rows(table: _Table, interval_s: float | None) -> Iterator[timer_report.Row]:
    # The kinds of row by their depth. Deeper rows are details.
    kinds = ("total", "group", "function") if "Group" in table.headings[-1] else ("total", "function")
    group = ""
    for entry in table.entries:
        if entry.depth == 1:
            group = entry.name
        kind = kinds[entry.depth] if entry.depth < len(kinds) else "detail"
        row = _row(entry, kind, group, interval_s)
        if _is_about_threads(table):
            row = msgspec.structs.replace(row, kind="threads", total_min_s=None, total_max_s=None)
        yield row


def _row(entry: _Entry, kind: str, group: str, interval_s: float | None) -> timer_report.Row:
    values = dict(entry.values)
    calls = values.pop("Calls", values.get("Events"))
    mean_s = values.pop("Time", values.get("host_s"))
    imbalance_s = values.get("imb_s")
    if interval_s and "samples_avg" in values:
        mean_s = _sampled_s(values["samples_avg"], interval_s)
        imbalance_s = _sampled_s(values.get("imb_samples"), interval_s)
    least_s = most_s = None
    if mean_s is not None and imbalance_s is not None:
        if group == "MPI_SYNC":  # Its imbalance is the mean less the minimum.
            least_s = max(0, mean_s - imbalance_s)
        else:
            most_s = mean_s + imbalance_s
    return timer_report.Row(
        name=entry.name,
        depth=entry.depth,
        kind="accelerator" if "host_s" in values or "device_s" in values else kind,
        calls=table_builder.as_count(calls),
        total_min_s=least_s,
        total_avg_s=mean_s,
        total_max_s=most_s,
        self_avg_s=mean_s if kind == "function" else None,
        values=values,
    )


def _sampled_s(samples: float | None, interval_s: float) -> float | None:
    return None if samples is None else samples * interval_s


def _busiest_rank(profile: _Profile) -> int | None:
    """Return the rank with the most USER time, which the table of load balance lists first, if it stands out."""
    for table in profile.tables:
        if "Load Balance" not in table.title:
            continue
        for group, first in itertools.pairwise(table.entries):
            if group.name == "USER" and (rank := re.fullmatch(r"pe\.(\d{1,8})", first.name)):
                stands_out = (first.values.get("percent") or 0) > _CLEARLY_BUSIER * (group.values.get("percent") or 0)
                return int(rank[1]) if stands_out else None
    return None


LAYOUT: Final = scanning.Layout(
    ("CrayPat/X:", "Sampling interval"), re.compile(r"%\s\||CrayPat/X:|Sampling interval"), _read
)
