"""ICON's tree of timers, built from the timers that are open during each event."""

import collections
import dataclasses
from collections.abc import Hashable, Iterable, Iterator
from typing import Final, TypeAlias

from haloperf.results import run

STEP_TIMER: Final = "integrate_nh"
TOTAL_TIMER: Final = "total"

# The timers that are open during one event, outermost first: each one's name, its clock, and a key that the
# events of one call share.
OpenTimers: TypeAlias = list[tuple[str, run.Clock, Hashable]]


@dataclasses.dataclass
class _Node:
    clock: run.Clock
    parents: set[str | None] = dataclasses.field(default_factory=set)
    calls: dict[Hashable, list[int]] = dataclasses.field(default_factory=lambda: collections.defaultdict(list))


def tree_of(paths: Iterable[OpenTimers]) -> list[run.Timer]:
    """Build the timers from those that are open during each event.

    They are listed depth first. The step's own comes first, and siblings are in the order of their first call.
    """
    nodes: dict[str, _Node] = {}
    for index, path in enumerate(paths):
        parent = None
        for name, clock, call in path:
            node = nodes.setdefault(name, _Node(clock))
            node.parents.add(parent)
            node.calls[call].append(index)
            parent = name

    # ICON prints a timer that is started under two parents at the top level.
    children = collections.defaultdict(list)
    for name, node in nodes.items():
        only_parent = next(iter(node.parents)) if len(node.parents) == 1 else None
        children[only_parent].append(name)

    def below(parent: str | None) -> Iterator[run.Timer]:
        for name in children[parent]:
            calls = tuple(tuple(events) for events in nodes[name].calls.values())
            yield run.Timer(name=name, parent=parent, clock=nodes[name].clock, calls=calls)
            yield from below(name)

    return list(below(None))
