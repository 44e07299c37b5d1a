"""Runs in the Trace Event Format, which Perfetto opens. Its times are microseconds."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Final, TypeAlias

from haloperf import units
from haloperf.attribution.runs import timeline
from haloperf.results import compatibility, run

MOST_RANKS: Final = 32
MOST_STEPS: Final = 3
_THREADS = {"host": 1, "device": 2}
_GAP_SHARE = 0.1
_WAITS = {"imbalance": " (for a neighbour)", "blocked": " (for the device)"}

_Event: TypeAlias = dict[str, object]


def document(runs: Sequence[tuple[compatibility.ByMode, int]]) -> dict[str, object]:
    """Show each run around the rank that comes with it: its warm-up, then a typical block of each mode."""
    events: list[_Event] = []
    notes, processes, flows = {}, itertools.count(1), itertools.count(1)
    for by_mode, centre in runs:
        mode, stored = list(by_mode.items())[-1]
        description = stored.description
        ranks = timeline.around(description, centre, max(2, MOST_RANKS // len(runs)))
        pids = {rank: next(processes) for rank in ranks}
        for rank, pid in pids.items():
            name = f"{stored.folder}: " * (len(runs) > 1) + f"rank {rank}"
            events += _process(pid, name, clock_note(description))
        blocks = {f"{mode} warm-up": timeline.first_warmup(stored, mode)}
        blocks |= {name: timeline.typical(of_mode, name) for name, of_mode in by_mode.items()}
        at_s = 0.0
        for label, block in blocks.items():
            if block:
                steps = range(block.times.block_steps)[max(0, block.step - MOST_STEPS + 1) :][:MOST_STEPS]
                first_s = min(block.bounds_s(rank, steps[0])[0] for rank in ranks)
                for step in steps:
                    events += _step(block, step, label, pids, at_s - first_s, flows)
                at_s += (1 + _GAP_SHARE) * (max(block.bounds_s(rank, steps[-1])[-1] for rank in ranks) - first_s)
        notes[str(stored.folder)] = {
            "ranks": f"{len(ranks):,} of {len(description.ranks):,}",
            "clock_error_s": description.clock_error_s,
            "measured": description.measured,
            "modelled": description.modelled,
        }
    return {"traceEvents": events, "displayTimeUnit": "ns", "otherData": notes}


def clock_note(description: run.Run) -> str:
    """Say how well the ranks' clocks agree."""
    if (error_s := description.clock_error_s) is None:
        return "clock error unknown"
    return f"clocks aligned within {units.format_duration(error_s)}" if error_s else "one clock for all ranks"


def _process(pid: int, name: str, label: str) -> Iterator[_Event]:
    about = {"process_name": {"name": f"{name} ({label})"}, "process_sort_index": {"sort_index": pid}}
    yield from ({"ph": "M", "pid": pid, "name": kind, "args": args} for kind, args in about.items())
    for lane, tid in _THREADS.items():
        yield {"ph": "M", "pid": pid, "tid": tid, "name": "thread_name", "args": {"name": lane}}


def _step(
    block: timeline.ShownSteps, step: int, label: str, pids: dict[int, int], shift_s: float, flows: Iterator[int]
) -> Iterator[_Event]:
    def ns(seconds: float) -> int:
        """Whole nanoseconds, since Perfetto drops a slice that rounding makes overlap its neighbour."""
        return round((seconds + shift_s) * 1e9)

    def slice_of(name: str, category: str, pid: int, lane: str, start: int, end: int) -> _Event:
        place = {"pid": pid, "tid": _THREADS[lane], "ts": start / 1e3, "dur": (end - start) / 1e3}
        return {"ph": "X", "name": name, "cat": category, **place}

    for rank, pid in pids.items():
        first, *_, last = map(ns, block.bounds_s(rank, step))
        if step + 1 < block.times.block_steps:
            last = min(last, ns(block.bounds_s(rank, step + 1)[0]))
        yield slice_of(f"step, {label}", "step", pid, "host", first, last)
        free = {"host": first, "device": first}
        for span in block.spans(rank, step):
            start, end = max(free[span.lane], ns(span.start_s)), min(last, ns(span.start_s + span.duration_s))
            if end > start:
                name = span.event.name + f" {span.event.kind}" * (span.event.kind != "program")
                yield slice_of(name + _WAITS.get(span.activity, ""), span.activity, pid, span.lane, start, end)
                free[span.lane] = end
    for message in block.messages(list(pids), step):
        flow = {"name": message.exchange, "cat": "message", "id": next(flows), "tid": _THREADS["host"]}
        # An arrow's end belongs to the slice around it, so both lie just inside theirs.
        yield flow | {"ph": "s", "pid": pids[message.sender], "ts": (ns(message.sent_s) + 2) / 1e3}
        yield flow | {"ph": "f", "bp": "e", "pid": pids[message.receiver], "ts": (ns(message.received_s) - 2) / 1e3}
