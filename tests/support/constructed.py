"""Runs with known times, from a plain event-by-event simulation that shares no code with the product's."""

import datetime

import msgspec
import numpy as np

from haloperf.attribution.runs import explanation
from haloperf.results import compatibility, provenance, reading, run, samples, writing
from haloperf.workload import events
from tests.support import building

US = 1e-6
DIMS = ("cell", "edge", "vertex")


def link(latency_us, us_per_message=0):
    """A message of these runs has 1,280 bytes."""
    return run.Link(sizes_bytes=(0, 1280), times_s=(latency_us * US, (latency_us + us_per_message) * US))


def describe(ranks=2, mode="all", text=building.TINY_WORKLOAD, *, synchronous=False, latency_us=0, **settings):
    """A run on a ring of ranks."""
    step = building.step(text, overlap=settings.get("overlap", False))
    listed = [event for event, _ in events.events_of(step)]
    defaults = {"device": "emulated", "kernels": "timed", "workload": "tiny", "profile": "mine", "cfl": "off"}
    defaults |= {"grid": "R2B1", "levels": 4, "partition": "geometric", "transport": "p2p", "gpu_buffers": "staged"}
    defaults |= {
        "steps": None,
        "budget_s": 15.0,
        "warmup": 0,
        "inject": (),
        "sync": "device",
        "overlap": False,
        "buffers": "kept",
    }
    defaults |= {"halo_levels": None, "precision": "float64", "layout": "points"}

    def rank(number):
        neighbours = {(number - 1) % ranks, (number + 1) % ranks} - {number}
        share = run.HeldPoints(
            level_ends=(160, 160, 160 + 20 * len(neighbours)), receives=dict.fromkeys(neighbours, 20)
        )
        return run.Rank(host="node", cpus=(number,), gpu=None, launch_cost_s=0.0, shares=dict.fromkeys(DIMS, share))

    return run.Run(
        format=run.FORMAT_VERSION,
        started=datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC),
        finished=datetime.datetime(2026, 1, 2, tzinfo=datetime.UTC),
        settings=run.Settings(mode=mode, **defaults | settings),
        grid=run.GridSummary(name="R2B1", kind="global", points=dict.fromkeys(DIMS, 160 * ranks), path=None),
        synchronous=synchronous,
        measured="nothing",
        modelled="everything",
        provenance=tuple(provenance.modelled("everything", cause=cause) for cause in ("python", "compute")),
        halos_checked=False,
        checksum=None,
        warnings=(),
        machine={},
        libraries={"mpi": "none"},
        environment={},
        ranks=tuple(map(rank, range(ranks))),
        exchanges={name: run.ExchangeSummary(dim=e.dim, bytes_per_point=64) for name, e in step.exchanges().items()},
        allreduce_bytes={event.name: 24 for event in listed if event.kind == "allreduce"},
        links={"within-node": link(latency_us)},
        events=tuple(listed),
        timers=tuple(events.timers_of(listed, step.workload)),
        workload_toml=text,
    )


def plain_costs(event, rank, step):
    """Host and device microseconds. For a wait or an allreduce, the host's figure counts from the last arrival."""
    return {"long": (100, 1000), "short": (200, 300)}.get(event.name, (0, 0))


def simulate(description, mode, steps, costs=plain_costs, first_step=0):
    ranks = range(len(description.ranks))
    shape = (len(ranks), steps, len(description.events))
    start_s, host_s, device_s = np.zeros(shape[:2]), np.zeros(shape), np.zeros(shape)
    device_start_s = np.full(shape, np.nan)
    now, ready, posted = [0.0] * len(ranks), [0.0] * len(ranks), {}
    for step in range(steps):
        start_s[:, step] = now
        for index, event in enumerate(description.events):
            last_entry = max(now)
            for rank in ranks if event.acts(mode, len(ranks)) else ():
                began = now[rank]
                host, device = (value * US for value in costs(event, rank, first_step + step))
                if event.kind == "post":
                    posted[event.name, rank] = began
                if event.kind == "wait":
                    senders = description.ranks[rank].shares["cell"].receives
                    now[rank] = max(began, *(posted[event.name, other] + host for other in senders))
                elif event.kind == "allreduce":
                    now[rank] = last_entry + host
                elif event.kind in ("sync", "readback"):
                    now[rank] = max(began, ready[rank]) + host
                else:
                    now[rank] += host
                if event.launches:
                    device_start_s[rank, step, index] = max(ready[rank], now[rank]) - start_s[rank, step]
                    device_s[rank, step, index] = device
                    ready[rank] = max(ready[rank], now[rank]) + device
                    if description.synchronous or event.kind == "pack":
                        now[rank] = ready[rank]
                host_s[rank, step, index] = now[rank] - began
    return samples.Samples(steps, start_s, host_s, device_s, device_start_s, np.zeros(shape), np.zeros(shape[:2]))


def costs_with(**changed):
    """Change the costs of some programs or kinds of event. A function also gets the rank and the step."""

    def costs(event, rank, step):
        cost = changed.get(event.name if event.kind == "program" else event.kind)
        return (cost(rank, step) if callable(cost) else cost) or plain_costs(event, rank, step)

    return costs


def microseconds(estimates):
    return {name: estimate and round(estimate.s / US, 2) + 0 for name, estimate in estimates.items()}


def explained(folder, costs=plain_costs, **options):
    return explanation.explain(compatibility.by_mode([store(folder, costs, **options)]))


def store(folder, costs=plain_costs, *, blocks=(2, 2, 2, 2, 2), description=None, spoil=None, **changes):
    """`costs` may be a dict by transport. `spoil` may change each block's arrays."""
    description = msgspec.structs.replace(description or describe(), **changes)
    writer = writing.RunWriter(folder)
    writer.begin(len(description.ranks), description.events, description.timers)
    for number, steps in enumerate(blocks):
        for mode, transport in description.settings.variants:
            block = simulate(
                description, mode, steps, costs[transport] if isinstance(costs, dict) else costs, sum(blocks[:number])
            )
            if spoil:
                spoil(block)
            writer.append(mode, block, transport)
    return reading.open_run(writer.commit(description))
