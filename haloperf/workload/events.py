"""The events of a step, and ICON's tree of timers over them."""

from collections.abc import Iterator, Sequence

from haloperf.results import run, timer_tree
from haloperf.workload import format, per_rank, unrolling

_KINDS: dict[unrolling.Action, tuple[run.EventKind, ...]] = {
    "program": ("program",),
    "readback": ("reduce", "readback"),
    "exchange": ("sync", "pack", "post", "wait", "unpack"),
    "start": ("sync", "pack", "post"),
    "finish": ("wait", "unpack"),
}


def events_of(step: per_rank.Step) -> list[tuple[run.Event, int | None]]:
    """List the events, each with the position of its operation in the step."""
    events: list[tuple[run.Event, int | None]] = []
    waiting = {section.timer for section in step.workload.sections if section.waits}
    for position, op in enumerate(step.operations):
        exchange = op.action not in ("program", "readback")
        divisible = position and unrolling.can_overlap(step.operations[position - 1], op, step.workload)
        part: run.Part | None = op.part or ("divisible" if divisible else None)
        for kind in _KINDS[op.action]:
            if (kind, step.cfl) != ("readback", "device"):
                event = run.Event(
                    kind=kind, name=op.name, section=op.section, substep=op.substep, exchange=exchange, part=part
                )
                events.append((event, position))
        following = [(later.section, later.substep) for later in step.operations[position + 1 : position + 2]]
        if op.section in waiting and following != [(op.section, op.substep)]:
            events.append(
                (run.Event(kind="sync", name=f"end of {op.section}", section=op.section, substep=op.substep), None)
            )
    # As ICON's timers do, the step waits for the device, so that no work spills into the next one.
    return [*events, (run.Event(kind="sync", name="end of step", section=timer_tree.STEP_TIMER, substep=0), None)]


def timers_of(events: Sequence[run.Event], workload: format.Workload) -> list[run.Timer]:
    """Return the timers of a replay."""
    return timer_tree.tree_of(_paths(events, workload))


def _paths(events: Sequence[run.Event], workload: format.Workload) -> Iterator[timer_tree.OpenTimers]:
    section: tuple[str, int] | None = None
    group: str | None = None
    section_call = group_call = 0
    exchange_calls: dict[str, int] = {}
    for index, event in enumerate(events):
        path: timer_tree.OpenTimers = [(timer_tree.STEP_TIMER, "host", 0)]
        if section != (event.section, event.substep):
            section, section_call, group = (event.section, event.substep), index, None
        if event.section != timer_tree.STEP_TIMER:
            path.append((event.section, "host", section_call))

        if event.kind in ("program", "reduce"):
            timer = (workload.programs if event.kind == "program" else workload.readbacks)[event.name].timer
            if timer != group:
                group, group_call = timer, index
            if group is not None and group != event.section:
                path.append((group, "device", group_call))
            path.append((event.name, "device", index))
        elif event.kind in ("sync", "readback"):
            path.append((f"{event.section}.sync", "host", index))
        else:
            if event.kind == "pack":
                exchange_calls[event.name] = index
            path.append((f"{event.section}.exch", "host", exchange_calls[event.name]))
            path.append((f"{event.section}.exch.{event.kind}", "host", index))
        if event.exchange:
            group = None
        yield path
