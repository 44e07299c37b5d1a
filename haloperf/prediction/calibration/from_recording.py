"""A workload from a recorded run."""

import collections
from collections.abc import Iterator

from haloperf.attribution.runs import explanation
from haloperf.errors import InputError
from haloperf.prediction.calibration import fitting, from_logs, imbalance, residuals
from haloperf.results import provenance, run, timer_tree
from haloperf.simulation import what_if
from haloperf.workload import format
from haloperf.workload.grid import mesh

_SECTION = "step"
_HOST = "python"
_LEAST_HOST_US = 10  # Less is not worth a program of its own, and waits for the next one.
_MOST_FIELDS = 64


def of_run(analysis: explanation.Analysis, cells: int | None, levels: int | None) -> from_logs.Calibration:
    """Take every call's mean over ranks and steps. The host's time goes to the program that follows it."""
    description = analysis.description
    if not description.recording:
        raise InputError(
            "This run is a replay, which has its workload already. calibrate takes a recorded run or logs."
        )
    builder = _Builder(description, levels or 80)
    for event, host_us, device_us in _costs_us(analysis):
        builder.add(event, host_us, device_us, priced=analysis.mode == "real")
    source = str(analysis.runs[analysis.mode].folder)
    uneven = imbalance.fitted(analysis.survey)
    workload = fitting.finished(builder.workload(uneven), source, cells, levels, waits=False)
    ranks = len(description.ranks)
    distances = []
    for mode, step in analysis.modes.items():
        replayed_s = residuals.step_s(workload, mode, ranks, synchronous=description.synchronous)
        if uneven:
            tied = mode in ("handshake", "real")
            change = what_if.free_exchange if tied else what_if.as_mode(mode, analysis.survey.model.network)
            replayed_s += imbalance.added_s(analysis.survey, uneven, change)
        distances.append(residuals.Distance(f"step, {mode}", 1, step.s, replayed_s, replayed_s / step.s - 1))
    return from_logs.Calibration(
        toml=residuals.as_toml(workload),
        distances=tuple(distances),
        provenance=(
            provenance.modelled("the replay's times, by arithmetic with free messages"),
            *description.provenance,
        ),
        notes=tuple(_notes(analysis, cells)),
        warnings=analysis.warnings,
        whole_steps=True,
    )


def _costs_us(analysis: explanation.Analysis) -> Iterator[tuple[run.Event, float, float]]:
    """Yield each event's own costs, with all waiting taken out."""
    steps = analysis.survey.model.changed(what_if.no_stalls)
    acting = [event for event in analysis.description.events if event.acts(analysis.mode, steps.network.ranks)]
    by_event = {}
    for number, event in enumerate(acting):
        by_event[id(event)] = [
            steps.estimate(steps.series(lambda part: part.total_s([getattr(part.ops[number], name)]).mean(axis=1))).s  # noqa: B023
            for name in ("host_s", "device_s")
        ]
    for event in analysis.description.events:
        host_s, device_s = by_event.get(id(event), (0.0, 0.0))
        yield event, host_s * 1e6, device_s * 1e6


class _Builder:
    """Calls of one region may differ, so each place in the step is a program of its own."""

    def __init__(self, description: run.Run, levels: int) -> None:
        self._description, self._levels = description, levels
        self._sequence: list[format.Entry] = []
        self._programs: dict[str, format.Program] = {}
        self._exchanges: dict[str, format.Exchange] = {}
        self._started: dict[str, tuple[str, float]] = {}
        self._names = collections.Counter({_SECTION: 1, timer_tree.STEP_TIMER: 1, timer_tree.TOTAL_TIMER: 1})
        self._host_us = 0.0

    def add(self, event: run.Event, host_us: float, device_us: float, *, priced: bool) -> None:
        if event.kind in ("program", "host", "sync"):
            self._host_us += host_us
        if event.kind == "program":
            self._program(event.name, device_us)
        elif event.kind == "post":
            self._flush()
            self._started[event.name] = self._name(event.name), host_us
            self._sequence.append(format.Entry(start=self._started[event.name][0]))
        elif event.kind == "wait":
            self._flush()
            name, start_us = self._started.pop(event.name)
            if self._sequence[-1].start == name:
                self._sequence[-1] = format.Entry(exchange=name)
            else:
                self._sequence.append(format.Entry(finish=name))
            cost = format.ExchangeCost(round(start_us, 2), round(host_us, 2)) if priced else None
            self._exchanges[name] = self._exchange(name, self._description.exchanges[event.name], cost)

    def workload(self, uneven: format.Imbalance | None) -> format.Workload:
        self._program(_HOST, 0.0)
        return format.Workload(
            format=format.FORMAT_VERSION,
            name=fitting.PROFILE,
            reference=format.Reference(cells=1, edges=1, vertices=1, levels=self._levels),
            profiles={},
            sections=(format.Section(timer=_SECTION, sequence=tuple(self._sequence)),),
            programs=self._programs,
            exchanges=self._exchanges,
            cfl="off",
            imbalance=uneven,
            device="cpu" if self._description.synchronous else "auto",
            kernels="timed",
        )

    def _flush(self) -> None:
        if self._host_us >= _LEAST_HOST_US:
            self._program(_HOST, 0.0)

    def _program(self, name: str, device_us: float) -> None:
        cost = format.Cost(round(device_us, 2), round(self._host_us, 2))
        self._programs[name := self._name(name)] = format.Program(dim="cell", cost={fitting.PROFILE: cost})
        self._sequence.append(format.Entry(program=name))
        self._host_us = 0.0

    def _exchange(self, name: str, summary: run.ExchangeSummary, cost: format.ExchangeCost | None) -> format.Exchange:
        dim = next((dim for dim in mesh.DIMS if dim == summary.dim), None)
        count = min(_MOST_FIELDS, max(1, round(summary.bytes_per_point / 8 / self._levels))) if dim else 1
        return format.Exchange(dim or "cell", tuple(f"{name}.field_{n + 1}" for n in range(count)), cost)

    def _name(self, name: str) -> str:
        stem = fitting.valid_name(name)[:180]
        while self._names[candidate := f"{stem}-{self._names[stem] + 1}" if self._names[stem] else stem]:
            self._names[stem] += 1
        self._names[candidate] += 1
        return candidate


def _notes(analysis: explanation.Analysis, cells: int | None) -> Iterator[str]:
    if cells is None:
        yield "Without --cells, every rank gets these costs, whatever the grid."
    if analysis.description.exchanges and analysis.mode == "real":
        yield (
            "Exchanges are replayed by their measured cost. Remove an exchange's cost to move real halos instead, "
            "after checking its dim and fields."
        )
    if len(analysis.description.ranks) > 1:
        yield "The table [imbalance] stands for the recorded ranks' waiting, the machine's noise included."
