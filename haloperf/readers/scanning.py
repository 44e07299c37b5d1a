"""Finding the few lines of a job log that may belong to a report, and taking their prefixes off."""

import collections
import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Final, NamedTuple, TextIO

from haloperf.errors import InputError
from haloperf.results import timer_report

MOST_REPORT_BYTES: Final = 50_000_000
_FIRST_BLOCK, _BLOCK, _LONGEST_LINE = 2**20, 2**16, 2**16
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_STAMP = (
    rf"(?:\d{{4}}[-/]\d\d[-/]\d\d[T ]|(?:[A-Z][a-z]{{2}} +){{1,2}}\d\d? )?{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?"
    r"|\d{8}T\d{6}(?:\.\d+)?"
)
# A row of PETSc's stage summary starts with a number and a colon too.
_NO_STAGE = r"(?= *\d+: |(?!.*?: +\d\.\d{4}e[+-]\d\d +[\d.]+%))"
_PREFIX = re.compile(
    rf" *(?:(?P<task>\d+):(?: |$){_NO_STAGE}|\[(?P<hydra>\d+)\] |\[[^],]*,(?P<prte>\d+)\]<std(?:out|err)>: ?"
    rf"|\[(?:{_STAMP}| *\d+\.\d+)\]:? ?|(?:{_STAMP}):?(?: |$)|PE +\d+:?(?: |$)|>+(?: |$))"
)


class Line(NamedTuple):
    """Text without prefixes, tabs or trailing blanks."""

    number: int
    text: str


@dataclasses.dataclass(frozen=True)
class Layout:
    """A text format.

    `pattern` finds its headings and rows. As that is slow, it is tried only at a file's start, where one of the
    `anchors` is, and from there on while it matches. `read` gets one task's lines and the file's name.
    """

    anchors: tuple[str, ...]
    pattern: re.Pattern[str]
    read: Callable[[Sequence[Line], str], Sequence[timer_report.Report]]


def scan(file: TextIO, layouts: Sequence[Layout], source: str) -> list[timer_report.Report]:
    """Read all reports of a log, in one pass."""
    kept: list[dict[int, str]] = [{} for _ in layouts]
    matched, sizes = [True] * len(layouts), [0] * len(layouts)
    before: dict[int, str] = {}
    for first, block in _blocks(file):
        for index, layout in enumerate(layouts):
            continues = matched[index]
            tried = continues or any(anchor in block for anchor in layout.anchors)
            matched[index] = tried and bool(layout.pattern.search(block))
            if matched[index] or (continues and kept[index]):
                kept[index] |= before | {first: block}
                sizes[index] += len(block)
        if max(sizes) > MOST_REPORT_BYTES:
            raise InputError(f"{source} holds more than the limit of {MOST_REPORT_BYTES // 10**6} MB of reports.")
        before = {first: block}
    pairs = zip(layouts, kept, strict=True)
    found = [one for layout, blocks in pairs for lines in _by_task(blocks) for one in layout.read(lines, source)]
    return sorted(found, key=lambda one: one.line or 0)


def _blocks(file: TextIO) -> Iterator[tuple[int, str]]:
    first, size = 1, _FIRST_BLOCK
    while block := file.read(size):
        block += file.readline(_LONGEST_LINE)
        yield first, block
        first, size = first + block.count("\n"), _BLOCK


def _by_task(blocks: dict[int, str]) -> list[list[Line]]:
    """Tasks write at once, so their tables may be interleaved."""
    tasks = collections.defaultdict(list)
    for first, block in blocks.items():
        plain = _COLOUR.sub("", block).replace("\N{NO-BREAK SPACE}", " ").replace("\N{BYTE ORDER MARK}", "")
        for number, whole in enumerate(plain.split("\n"), first):
            text, task, start = whole[:_LONGEST_LINE].expandtabs().rstrip(), None, 0
            while prefix := _PREFIX.match(text, start):
                task, start = task or prefix["task"] or prefix["hydra"] or prefix["prte"], prefix.end()
            if start < len(text):
                tasks[task].append(Line(number, text[start:]))
    return list(tasks.values())
