"""The timers, programs and causes of a gap between timer reports, as means over the launches."""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import msgspec
import numpy as np

from haloperf.attribution.causes import Cause
from haloperf.attribution.logs.comparison import Gap
from haloperf.attribution.logs.gaps import ProgramGap
from haloperf.attribution.logs.timer_matching import TimerPair
from haloperf.results import bounds
from haloperf.results.bounds import Bounds

_Row = TypeVar("_Row", TimerPair, ProgramGap)
_Key: TypeAlias = tuple[str, str | None, int]

_TIMER_GAPS = ("gap_per_step_s", "self_gap_per_step_s", "mean_gap_per_step_s", "self_mean_gap_per_step_s")
_PROGRAM_GAPS = ("gap_per_step_s", "kernel_gap_per_step_s", "host_gap_per_step_s")


@dataclasses.dataclass(frozen=True)
class MeanGap:
    """`old` and `new` hold each launch of a side against the first of the other, and `first` is that of both firsts.

    A gap is a difference, so its mean over all pairs of launches is that over `old` plus that over `new`, less `first`.
    """

    first: Gap
    old: Sequence[Gap]
    new: Sequence[Gap]

    def cause(self, cause: Cause) -> Bounds | None:
        """Return the mean of a cause's bounds."""
        old, new = ([gap.causes[cause] for gap in gaps] for gaps in (self.old, self.new))
        ends_s = _mean_gaps(self.first.causes[cause], old, new, ("low_s", "s", "high_s"))
        low_s, s, high_s = ends_s.values()
        return None if low_s is None or s is None or high_s is None else bounds.between(low_s, s, high_s)

    def timers(self) -> tuple[TimerPair, ...]:
        """Return the timers of the first launches, with their mean times and gaps."""
        pairs = []
        for pair, old, new in self._matched(lambda gap: gap.timers):
            times_s = {name: _mean(old, name) for name in ("baseline_s", "baseline_mean_s")}
            times_s |= {name: _mean(new, name) for name in ("candidate_s", "candidate_mean_s")}
            ratio = None if pair.ratio is None else _ratio(times_s["baseline_s"], times_s["candidate_s"])
            mean_ratio = _ratio(times_s["baseline_mean_s"], times_s["candidate_mean_s"]) if pair.mean_ratio else None
            gaps_s = _mean_gaps(pair, old, new, _TIMER_GAPS)
            pairs.append(msgspec.structs.replace(pair, ratio=ratio, mean_ratio=mean_ratio, **times_s, **gaps_s))
        return tuple(pairs)

    def programs(self) -> tuple[ProgramGap, ...]:
        """Rank the programs by what each adds to the step in the mean."""
        programs = [
            msgspec.structs.replace(program, **_mean_gaps(program, old, new, _PROGRAM_GAPS))
            for program, old, new in self._matched(lambda gap: gap.programs)
        ]
        return tuple(sorted(programs, key=lambda program: -(program.gap_per_step_s or 0)))

    def _matched(self, rows_of: Callable[[Gap], Sequence[_Row]]) -> Iterable[tuple[_Row, list[_Row], list[_Row]]]:
        """Yield each row of `first` with the same row in those of `old` and of `new` that have it."""
        old, new = ([_by_key(rows_of(gap)) for gap in gaps] for gaps in (self.old, self.new))

        def rows_at(key: _Key, tables: Sequence[Mapping[_Key, _Row]]) -> list[_Row]:
            return [table[key] for table in tables if key in table]

        for key, row in _by_key(rows_of(self.first)).items():
            yield row, rows_at(key, old), rows_at(key, new)


def _by_key(rows: Sequence[_Row]) -> dict[_Key, _Row]:
    """Tell rows of one name apart by their parent, and then by their order."""
    seen: collections.Counter[tuple[str, str | None]] = collections.Counter()
    by_key = {}
    for row in rows:
        parent: str | None = getattr(row, "parent", None)
        by_key[row.name, parent, seen[row.name, parent]] = row
        seen[row.name, parent] += 1
    return by_key


def _mean(records: Sequence[Any], field: str) -> float | None:
    """Return the mean of a field over the records that know it."""
    known = [value for record in records if (value := getattr(record, field, None)) is not None]
    return float(np.mean(known)) if known else None


def _mean_gaps(first: Any, old: Sequence[Any], new: Sequence[Any], fields: Sequence[str]) -> dict[str, float | None]:
    gaps_s = {}
    for field in fields:
        first_s, old_s, new_s = (_mean(records, field) for records in ([first], old, new))
        gaps_s[field] = None if first_s is None or old_s is None or new_s is None else old_s + new_s - first_s
    return gaps_s


def _ratio(old_s: float | None, new_s: float | None) -> float | None:
    return new_s / old_s if old_s and new_s is not None else None
