"""Names that point into the user's code: for call sites, and for the work between two of them."""

import collections
from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from haloperf.calls.stacks import Site
from haloperf.calls.symbols import Frame


def place(frame: Frame) -> str:
    """Spell a frame as its function, with the file and the line if those are known."""
    return f"{frame.function} ({file_and_line(frame)})" if frame.line else frame.function


def file_and_line(frame: Frame) -> str:
    """Spell a frame as an editor takes it."""
    return f"{PurePosixPath(frame.file).name}:{frame.line}"


def callee(site: Site, depth: int) -> str:
    """Name what the frame at `depth` calls on the way to a site."""
    return site.path[depth + 1].function if depth + 1 < len(site.path) else f"MPI_{site.function}"


def of_sites(sites: Sequence[Site], used: Iterable[int]) -> dict[int, str]:
    """Name each used site by its function and its caller. Where that names several, add the callers that differ."""
    by_name = collections.defaultdict(list)
    for number in used:
        caller = first_named(sites[number].path[::-1])
        by_name[f"MPI_{sites[number].function}" + (f" in {place(caller)}" if caller else "")].append(number)
    names: dict[int, str] = {}
    for name, numbers in by_name.items():
        names |= _told_apart(name, {number: sites[number].path[::-1] for number in numbers}, depth=0)
    return names


def first_named(outwards: tuple[Frame, ...]) -> Frame | None:
    """Return the innermost frame that has a name. A stripped library has none for its private functions."""
    return next((frame for frame in outwards if frame.is_named), next(iter(outwards), None))


def _told_apart(name: str, paths: dict[int, tuple[Frame, ...]], depth: int) -> dict[int, str]:
    """Extend a name by the next frames in which some paths differ. The paths run outwards, and agree before `depth`."""
    while len(paths) > 1 and len({path[depth : depth + 1] for path in paths.values()}) == 1:
        depth += 1
    if len(paths) == 1:
        return dict.fromkeys(paths, name)
    by_frame: dict[tuple[Frame, ...], dict[int, tuple[Frame, ...]]] = collections.defaultdict(dict)
    for number, path in paths.items():
        by_frame[path[depth : depth + 1]][number] = path

    suffixes = dict.fromkeys(sorted(by_frame), "")
    for frames, alike in by_frame.items():
        path = next(iter(alike.values()))
        if (caller := first_named(path[depth:])) and caller is not first_named(path):
            suffixes[frames] = f" from {place(caller)}"
    totals, counts = collections.Counter(suffixes.values()), collections.Counter[str]()
    names: dict[int, str] = {}
    for frames, suffix in suffixes.items():
        counts[suffix] += 1
        # Without lines, the calls in one function are numbered by their address.
        ordinal = f" #{counts[suffix]}" if totals[suffix] > 1 else ""
        names |= _told_apart(name + suffix + ordinal, by_frame[frames], depth + 1)
    return names


def of_work(before: Site | None, after: Site | None) -> str:
    """Name the time between two calls by the innermost function that holds both, and its callees on each side."""
    if before is None or after is None:
        if site := before or after:
            return f"work {'after' if before else 'before'} {_call_at(site, len(site.path) - 1)}"
        return "work"
    depth = 0
    shorter = min(len(before.path), len(after.path))
    while depth < shorter - 1 and before.path[depth] == after.path[depth]:
        if before.path[depth + 1].function != after.path[depth + 1].function:
            break
        depth += 1
    first, second = _call_at(before, depth), _call_at(after, depth)
    if not shorter:
        return f"work from {first} to {second}"
    left, entered = before.path[depth], after.path[depth]
    if depth and (left.line, left.offset) >= (entered.line, entered.offset):
        # Either the function loops, or it has returned and been called again. The stacks cannot tell which.
        return f"work from {first} in {left.function} to {'the next' if first == second else second}"
    return f"work in {left.function} from {first} to {'the next' if first == second else second}"


def _call_at(site: Site, depth: int) -> str:
    has_line = 0 <= depth < len(site.path) and site.path[depth].line
    return f"{callee(site, depth)} ({file_and_line(site.path[depth])})" if has_line else callee(site, depth)
