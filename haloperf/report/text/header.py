"""What was run, and how the grid fell on the ranks."""

import collections
import shlex
from collections.abc import Callable, Sequence

from haloperf import units
from haloperf.report.text import columns
from haloperf.results import run


def header(description: run.Run) -> list[str]:
    """Return the settings, and the partition as min/avg/max over ranks."""
    facts = _of_recording(description, description.recording) if description.recording else _of_replay(description)
    nodes = units.counted(len({rank.host for rank in description.ranks}), "node")
    facts = {"Ranks": f"{len(description.ranks):,} on {nodes}, {description.libraries.get('mpi', 'no MPI')}"} | facts
    lines = [line for label, text in facts.items() for line in columns.paragraph(text, f"{label + ':':10}")]
    return columns.joined([lines, columns.aligned(rows, "<>>>") if (rows := _partition(description))[1:] else []])


def _of_recording(description: run.Run, recording: run.Recording) -> dict[str, str]:
    calls = sum(event.kind == "post" for event in description.events)
    return {
        "Program": shlex.join(recording.command) or "embedded Python",
        "Recorded": f"{units.counted(recording.steps, 'step')} with {units.counted(calls, 'exchange')} each, on the "
        f"{description.settings.device} device",
    }


def _of_replay(description: run.Run) -> dict[str, str]:
    settings, grid, ranks = description.settings, description.grid, description.ranks
    gpus = ", ".join(sorted({rank.gpu.name for rank in ranks if rank.gpu}))
    buffers = "host" if settings.device == "cpu" else f"{settings.gpu_buffers} GPU"
    checked = "halos checked before and after timing" if description.halos_checked else "no halo is exchanged"
    checked = checked.replace(" and after", "") if description.stopped_by else checked
    kinds = collections.Counter(event.kind for event in description.events if event.part != "rim")
    facts = {
        "Device": f"{settings.device}{f' ({gpus})' if gpus else ''}, {settings.kernels} kernels",
        "Workload": f"{settings.workload}, profile {settings.profile}: {units.counted(kinds['program'], 'program')}, "
        f"{units.counted(kinds['post'], 'exchange')}, {units.counted(kinds['readback'], 'read-back')} "
        f"(CFL {settings.cfl})",
        "Grid": f"{grid.name} ({grid.kind}), {grid.points['cell']:,} cells x {settings.levels} levels, "
        f"{settings.partition} partition",
        "Exchange": f"{', '.join(settings.transports)}; {buffers} buffers, {settings.buffers}; "
        f"{_options(settings)}; {checked}",
    }
    if description.stopped_by:
        facts["Partial"] = f"stopped early by {description.stopped_by}"
    if settings.inject:
        facts["Injected"] = ", ".join(settings.inject)
    return facts


def _options(settings: run.Settings) -> str:
    options = ["device-wide sync" if settings.sync == "device" else "stream-ordered"]
    options += [settings.precision, f"{settings.layout} fastest", *["overlapped"] * settings.overlap]
    if settings.halo_levels:
        options.append(units.counted(settings.halo_levels, "halo level"))
    return ", ".join(options)


def _partition(description: run.Run) -> list[list[str]]:
    shares = [rank.shares for rank in description.ranks]

    def row(label: str, values: Sequence[float], spell: Callable[[float], str] = _count) -> list[str]:
        return [units.printable(label), *map(spell, (min(values), sum(values) / len(values), max(values)))]

    rows = [["per rank", "min", "avg", "max"]]
    if "cell" in shares[0]:
        rows.append(row("owned cells", [share["cell"].owned for share in shares]))
    for dim, plural in (("cell", "cells"), ("edge", "edges"), ("vertex", "vertices")):
        rows += [row(f"halo {plural}", [share[dim].halo for share in shares])] if dim in shares[0] else []
    if shares[0]:
        rows.append(row("neighbours", [len({r for part in s.values() for r in part.receives}) for s in shares]))
    alike = collections.defaultdict(list)
    for name, exchange in description.exchanges.items():
        if exchange.bytes_per_point:
            alike[exchange].append(name)
    for exchange, names in alike.items():
        received = [share[exchange.dim].halo * exchange.bytes_per_point for share in shares]
        dim = f" ({exchange.dim})" * (exchange.dim in description.grid.points)
        rows.append(row(columns.shortened(f"received in {', '.join(names)}{dim}", 80), received, units.format_bytes))
    return rows


def _count(value: float) -> str:
    return f"{value:,.1f}".removesuffix(".0")
