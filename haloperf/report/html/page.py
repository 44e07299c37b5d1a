"""report.html: one file that needs nothing else."""

import base64
import dataclasses
import importlib.resources
from collections.abc import Iterator, Sequence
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
_FURTHER = {"compute_mean_s": "compute", "total_mean_s": "total", "samples_avg": "samples", "percent_time": "% time"}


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


class _Row(NamedTuple):
    name: str
    depth: int
    cells: list[tuple[float | None, str]]


def html(parts: Sequence[tuple[Section, Sequence[Image]]], left_out: Sequence[str]) -> str:
    """Put all verdicts first, then the plots, the timers and the settings."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = environment.from_string(importlib.resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    return template.render(parts=parts, left_out=left_out, tree=_tree, most_timers=MOST_TIMERS, version=version.VERSION)


def _tree(timers: timer_report.Report) -> tuple[list[str], list[_Row]]:
    rows = timers.timers[:MOST_TIMERS]
    values = {name: [getattr(row, name) for row in rows] for name in _COLUMNS}
    values |= {name: [row.values.get(name) for row in rows] for name in _FURTHER}
    values = {name: column for name, column in values.items() if any(value is not None for value in column)}
    if "total_avg_s" in values:
        values.pop("total_sum_s", None)
    cells = [list(_cells(name, column)) for name, column in values.items()]
    listed = [_Row(row.name, row.depth or 0, [column[n] for column in cells]) for n, row in enumerate(rows)]
    return [(_COLUMNS | _FURTHER)[name] for name in values], listed


def _cells(name: str, column: Sequence[float | None]) -> Iterator[tuple[float | None, str]]:
    spell = units.format_duration if name.endswith("_s") else "{:,.12g}".format
    return ((value, "-" if value is None else spell(value)) for value in column)
