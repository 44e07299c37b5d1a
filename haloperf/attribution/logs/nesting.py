"""Which timers of a report lie inside which."""

import collections
from collections.abc import Iterator, Mapping, Sequence

from haloperf.attribution.logs import means
from haloperf.attribution.logs.means import Timer


class Tree:
    """The nesting that a report shows, completed by ICON's names where pasting has lost the indentation."""

    def __init__(self, table: means.Table, known_parents: Mapping[str, str]) -> None:
        self._parents: dict[Timer, Timer] = {}
        self._children: dict[Timer, list[Timer]] = collections.defaultdict(list)
        open_timers: dict[int, Timer] = {}  # By their depth.
        for timer in table.timers:
            depth = timer.row.depth
            if depth is None:
                parent = _by_name(timer, table, known_parents)
            else:
                open_timers = {level: outer for level, outer in open_timers.items() if level < depth}
                parent = open_timers.get(depth - 1)
                open_timers[depth] = timer
            # A user's table of parents may hold a circle.
            if parent and parent is not timer and timer not in self.ancestors(parent):
                self._parents[timer] = parent
                self._children[parent].append(timer)

    def parent(self, timer: Timer) -> Timer | None:
        """Return the timer that another is known to lie directly inside."""
        return self._parents.get(timer)

    def children(self, timer: Timer) -> Sequence[Timer]:
        """Return the timers that are known to lie directly inside another."""
        return self._children.get(timer, ())

    def ancestors(self, timer: Timer) -> Iterator[Timer]:
        """Yield the timers that are known to be around another, the nearest first."""
        while parent := self._parents.get(timer):
            yield parent
            timer = parent

    def root(self, timer: Timer) -> Timer:
        """Return the outermost timer that is known to be around another, or else that timer itself."""
        return [timer, *self.ancestors(timer)][-1]

    def is_placed(self, timer: Timer) -> bool:
        """Tell whether it is known where a timer stands in the tree."""
        return timer.row.depth is not None or timer in self._parents


def _by_name(timer: Timer, table: means.Table, known_parents: Mapping[str, str]) -> Timer | None:
    if timer.name in known_parents:
        return table.by_name.get(known_parents[timer.name])
    if table.report.format == "ICON":  # exch_data.wait lies inside exch_data.
        return table.by_name.get(timer.name.rpartition(".")[0])
    return None
