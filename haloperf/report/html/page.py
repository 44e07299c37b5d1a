"""The page report.html, a single file that works offline."""

import base64
import dataclasses
import importlib.resources
from collections.abc import Sequence
from typing import Final, NamedTuple

import jinja2

from haloperf import units, version
from haloperf.results import run, timer_report
from haloperf.results.provenance import Provenance, spelled

MOST_TIMERS: Final = 3000
_COLUMNS = {
    "calls": "calls", "t_min_s": "t_min", "t_avg_s": "t_avg", "t_max_s": "t_max", "total_min_s": "total min",
    "total_avg_s": "total avg", "total_max_s": "total max", "total_sum_s": "total sum", "self_avg_s": "self avg",
}  # fmt: skip
# These are columns that only some formats have.
_FORMAT_COLUMNS = {
    "compute_mean_s": "compute",
    "total_mean_s": "total",
    "samples_avg": "samples",
    "percent_time": "% time",
}


@dataclasses.dataclass(frozen=True)
class Section:
    """What the page says of one input, or of several against each other. A table's first row has its titles."""

    title: str
    verdict: str
    measured: str = ""
    modelled: str = ""
    warnings: Sequence[run.Caveat] = ()
    tables: Sequence[Sequence[Sequence[str]]] = ()
    notes: str = ""
    to_paste: Sequence[str] = ()
    in_full: Sequence[str] = ()
    timers: timer_report.Report | None = None
    settings: dict[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    provenance: Provenance = ()  # Pass this, and the two sentences are spelled from it.

    def __post_init__(self) -> None:
        object.__setattr__(self, "measured", self.measured or spelled(self.provenance, "measured"))
        object.__setattr__(self, "modelled", self.modelled or spelled(self.provenance, "modelled"))


class Image(NamedTuple):
    """A plot, with its title as the text for those who cannot see it."""

    file: str
    title: str
    png: bytes


class _Cell(NamedTuple):
    """A number to sort by, and the text that is shown for it."""

    value: float | None
    text: str


class _Row(NamedTuple):
    name: str
    depth: int
    cells: list[_Cell]


def html(parts: Sequence[tuple[Section, Sequence[Image]]], left_out: Sequence[str]) -> str:
    """Return the page: all verdicts first, then the plots, the timers and the settings."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = environment.from_string(importlib.resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(
        parts=parts, left_out=left_out, tree=_timer_tree, most_timers=MOST_TIMERS, version=version.VERSION
    )


def _timer_tree(timers: timer_report.Report) -> tuple[list[str], list[_Row]]:
    """Return the titles and the rows of the timer tree. A column that no timer has a value in is left out."""
    shown = timers.timers[:MOST_TIMERS]
    titles = {}
    for name, title in (_COLUMNS | _FORMAT_COLUMNS).items():
        if any(_value(timer, name) is not None for timer in shown):
            titles[name] = title
    if "total_avg_s" in titles:
        titles.pop("total_sum_s", None)
    rows = []
    for timer in shown:
        rows.append(_Row(timer.name, timer.depth or 0, [_cell(timer, name) for name in titles]))
    return list(titles.values()), rows


def _value(timer: timer_report.Row, column: str) -> float | None:
    return getattr(timer, column) if column in _COLUMNS else timer.values.get(column)


def _cell(timer: timer_report.Row, column: str) -> _Cell:
    value = _value(timer, column)
    if value is None:
        return _Cell(None, "-")
    if column.endswith("_s"):
        return _Cell(value, units.format_duration(value))
    return _Cell(value, f"{value:,.12g}")
