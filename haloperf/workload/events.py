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
    "allreduce": ("sync", "allreduce"),
}


def events_of(step: per_rank.Step) -> list[tuple[run.Event, int | None]]:
    """List the events of a step, each with the position of its operation.

    The position is None for the syncs that end a section or the step, which belong to no operation.
    """
    events: list[tuple[run.Event, int | None]] = []
    waiting_sections = {section.timer for section in step.workload.sections if section.waits}
    for position, operation in enumerate(step.operations):
        events += [(event, position) for event in _events_of_operation(step, position)]
        if operation.section in waiting_sections and _ends_section(step.operations, position):
            events.append((_sync(f"end of {operation.section}", operation.section, operation.substep), None))
    # As ICON's timers do, the step waits for the device, so that no work spills into the next one.
    events.append((_sync("end of step", timer_tree.STEP_TIMER, 0), None))
    return events


def timers_of(events: Sequence[run.Event], workload: format.Workload) -> list[run.Timer]:
    """Return the timers of a replay."""
    return timer_tree.tree_of(_open_timers(events, workload))


def _events_of_operation(step: per_rank.Step, position: int) -> list[run.Event]:
    operation = step.operations[position]
    kinds = _KINDS[operation.action]
    if operation.action == "readback" and step.cfl == "device":
        kinds = ("reduce",)  # The maximum stays on the device.
    part: run.Part | None = operation.part
    if position > 0 and unrolling.can_overlap(step.operations[position - 1], operation, step.workload):
        part = "divisible"
    return [
        run.Event(
            kind=kind,
            name=operation.name,
            section=operation.section,
            substep=operation.substep,
            exchange=operation.action not in ("program", "readback"),
            part=part,
        )
        for kind in kinds
    ]


def _ends_section(operations: Sequence[unrolling.Operation], position: int) -> bool:
    """Tell whether an operation is the last of its section in its substep."""
    if position + 1 == len(operations):
        return True
    operation, following = operations[position : position + 2]
    return (following.section, following.substep) != (operation.section, operation.substep)


def _sync(name: str, section: str, substep: int) -> run.Event:
    return run.Event(kind="sync", name=name, section=section, substep=substep)


def _open_timers(events: Sequence[run.Event], workload: format.Workload) -> Iterator[timer_tree.OpenTimers]:
    """Yield the timers that are open during each event. A call's key is the number of the event that began it."""
    section: tuple[str, int] | None = None
    section_call = 0
    group: str | None = None
    group_call = 0
    exchange_calls: dict[str, int] = {}
    for index, event in enumerate(events):
        if section != (event.section, event.substep):
            section = (event.section, event.substep)
            section_call = index
            group = None
        timers: timer_tree.OpenTimers = [(timer_tree.STEP_TIMER, "host", 0)]
        if event.section != timer_tree.STEP_TIMER:
            timers.append((event.section, "host", section_call))

        if event.kind in ("program", "reduce"):
            definitions = workload.programs if event.kind == "program" else workload.readbacks
            if definitions[event.name].timer != group:
                group = definitions[event.name].timer
                group_call = index
            if group is not None and group != event.section:
                timers.append((group, "device", group_call))
            timers.append((event.name, "device", index))
        elif event.kind in ("sync", "readback"):
            timers.append((f"{event.section}.sync", "host", index))
        elif event.kind == "allreduce":
            timers.append((f"{event.section}.allreduce", "host", index))
            timers.append((f"{event.section}.allreduce.{event.name}", "host", index))
        else:
            if event.kind == "pack":
                exchange_calls[event.name] = index
            timers.append((f"{event.section}.exch", "host", exchange_calls[event.name]))
            timers.append((f"{event.section}.exch.{event.kind}", "host", index))
        if event.exchange:
            group = None  # As in ICON, communication ends a group's call.
        yield timers
