"""Finding the few lines of a job log that may belong to a report, and taking their prefixes off."""

import collections
import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Final, NamedTuple, TextIO

from haloperf.errors import InputError
from haloperf.results import timer_report

MOST_REPORT_BYTES: Final = 50_000_000
# A log is searched in blocks of whole lines. These sizes are in characters.
_FIRST_BLOCK = 2**20
_BLOCK = 2**16
_LONGEST_LINE = 2**16
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_STAMP = (
    rf"(?:\d{{4}}[-/]\d\d[-/]\d\d[T ]|(?:[A-Z][a-z]{{2}} +){{1,2}}\d\d? )?{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
    r"|\d{8}T\d{6}(?:\.\d+)?"
)
# A row of PETSc's stage summary starts with a number and a colon too.
_NO_STAGE = r"(?= *\d+: |(?!.*?: +\d\.\d{4}e[+-]\d\d +[\d.]+%))"
# What stands before a line: the task from srun -l, Hydra or PRTE, a time stamp, Cray's PE, or the quotes of a mail.
_PREFIX = re.compile(
    rf" *(?:(?P<task>\d+):(?: |$){_NO_STAGE}|\[(?P<hydra>\d+)\] |\[[^],]*,(?P<prte>\d+)\]<std(?:out|err)>: ?"
    rf"|\[(?:{_STAMP}| *\d+\.\d+)\]:? ?|(?:{_STAMP}):?(?: |$)|PE +\d+:?(?: |$)|>+(?: |$))"
)
# A rule of dashes or equals signs belongs to a table, so whatever stands before it does not.
_BEFORE_A_RULE = re.compile(r"(?P<prefix>[^-=|]\S{0,80}(?: +[^-=| ]\S{0,80}){0,7}?)(?: +\d+:)? +\|*[-=]{7}[-=| ]*")
_MOST_TASK_DIGITS = 18
_LINES_THAT_CONFIRM = 4  # So many lines in a row must start alike.


class Line(NamedTuple):
    """A line of a file, without prefixes, tabs or trailing blanks. Its number counts from 1.

    `task` is the rank that a launcher put before it.
    """

    number: int
    text: str
    task: int | None = None


@dataclasses.dataclass(frozen=True)
class Layout:
    """A text format of timer reports: how to find it in a log, and how to read it.

    `pattern` finds its headings and rows. As that is slow, it is tried only at a file's start, where one of the
    `anchors` is, and from there on while it matches. `read` gets one task's lines and the file's name.
    """

    anchors: tuple[str, ...]
    pattern: re.Pattern[str]
    read: Callable[[Sequence[Line], str], Sequence[timer_report.Report]]


class _Search:
    """The blocks of a log that may hold one layout, by the numbers of their first lines."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.blocks: dict[int, str] = {}
        self.size = 0
        self._follows_a_match = True  # So that the pattern is tried at the file's start.

    def offer(self, first_line: int, block: str, previous: dict[int, str]) -> None:
        """Keep a block if it matches. Its neighbours are kept too, as they may hold a heading or the table's end."""
        worth_trying = self._follows_a_match or any(anchor in block for anchor in self.layout.anchors)
        matches = worth_trying and bool(self.layout.pattern.search(block))
        if matches or (self._follows_a_match and self.blocks):
            self.blocks |= previous
            self.blocks[first_line] = block
            self.size += len(block)
        self._follows_a_match = matches


def scan(file: TextIO, layouts: Sequence[Layout], source: str) -> list[timer_report.Report]:
    """Read all reports of a log in one pass, and return them in the order of their lines."""
    searches = [_Search(layout) for layout in layouts]
    previous: dict[int, str] = {}
    for first_line, block in _blocks(file):
        for search in searches:
            search.offer(first_line, block, previous)
            if search.size > MOST_REPORT_BYTES:
                raise InputError(f"{source} holds more than the limit of {MOST_REPORT_BYTES // 10**6} MB of reports.")
        previous = {first_line: block}
    reports: list[timer_report.Report] = []
    for search in searches:
        for lines in _lines_by_task(search.blocks):
            reports += search.layout.read(lines, source)
    return sorted(reports, key=lambda report: report.line or 0)


def _blocks(file: TextIO) -> Iterator[tuple[int, str]]:
    """Yield each block of whole lines, after the number of its first line."""
    first_line = 1
    size = _FIRST_BLOCK
    while block := file.read(size):
        block += file.readline(_LONGEST_LINE)
        yield first_line, block
        first_line += block.count("\n")
        size = _BLOCK


def _lines_by_task(blocks: dict[int, str]) -> list[list[Line]]:
    """Sort the lines by the task in their prefix. Tasks write at once, so their tables may be interleaved."""
    lines = []
    for first_line, block in blocks.items():
        plain = _COLOUR.sub("", block).replace("\N{NO-BREAK SPACE}", " ").replace("\N{BYTE ORDER MARK}", "")
        for number, raw in enumerate(plain.split("\n"), first_line):
            lines.append(_without_prefixes(Line(number, raw[:_LONGEST_LINE].expandtabs().rstrip())))
    if own_prefix := _own_prefix([line.text for line in lines if line.text]):
        lines = [_without_prefixes(line._replace(text=own_prefix.sub("", line.text))) for line in lines]
    by_task = collections.defaultdict(list)
    for line in lines:
        if line.text:
            by_task[line.task].append(line)
    return list(by_task.values())


def _without_prefixes(line: Line) -> Line:
    """Take the known prefixes off a line, and note the task that they name."""
    start = 0
    task = line.task
    while prefix := _PREFIX.match(line.text, start):
        if task is None and (digits := prefix["task"] or prefix["hydra"] or prefix["prte"]):
            task = int(digits[:_MOST_TASK_DIGITS])
        start = prefix.end()
    return Line(line.number, line.text[start:], task)


def _own_prefix(texts: Sequence[str]) -> re.Pattern[str] | None:
    """Learn a prefix that some system has put before every line, from what stands before a table's rule.

    Its numbers may differ from line to line.
    """
    for index, text in enumerate(texts):
        if not (text.endswith(("-", "=")) and (rule := _BEFORE_A_RULE.fullmatch(text.lstrip()))):
            continue
        parts = re.split(r"(\d+| +)", rule["prefix"])
        shape = "".join(r"\d+" if part.isdigit() else " +" if part.isspace() else re.escape(part) for part in parts)
        prefix = re.compile(f"^ *{shape}(?: |$)")
        following = texts[index : index + _LINES_THAT_CONFIRM]
        if len(following) == _LINES_THAT_CONFIRM and all(map(prefix.match, following)):
            return prefix
    return None
