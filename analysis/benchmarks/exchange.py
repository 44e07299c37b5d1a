"""GHEX, each transport and a floor, side by side on 2 pinned ranks. It starts its own ranks."""

import contextlib
import itertools
import statistics
import subprocess
import sys
import time
import tracemalloc

import numpy as np

from analysis.benchmarks import harness
from haloperf.devices import base, selection
from haloperf.results import faults
from haloperf.workload import loading, per_rank
from haloperf.workload.grid import halos, mesh

OWNED, LEVELS, ROUNDS, ROUND_S = 50_000, 80, 15, 0.01
OURS = ("p2p", "neighbor", "shared")
WORKLOAD = """
format = 1
name = "one"
half_level_fields = {half}
reference = {{ cells = 1, edges = 1, vertices = 1, levels = 1 }}
profiles = {{ none = "none" }}
programs.idle = {{ dim = "cell", cost = {{ none = {{ device_us = 1, host_us = 1 }} }} }}
sections = [{{ timer = "step", sequence = [{{ program = "idle" }}, {{ exchange = "X" }}] }}]
exchanges.X = {{ dim = "{dim}", fields = {fields} }}
"""


def plan_of(subdomain, dim, fields, fastest="points", levels=LEVELS):
    text = WORKLOAD.format(dim=dim, fields=fields, half=["w"] * ("w" in fields))
    step = per_rank.make_step(loading.parse(text, "one"), None, None, levels)
    return base.make_plan(step, subdomain, with_stencils=False, fastest=fastest)


def scattered(rank, count):
    """Each rank sends points drawn at random, and receives into a contiguous halo."""
    sends = [np.sort(np.random.default_rng(r).choice(OWNED, count, replace=False)).astype(np.int32) for r in range(2)]
    other = 1 - rank
    global_index = np.concatenate([rank * OWNED + np.arange(OWNED), other * OWNED + sends[other]]).astype(np.int32)
    receive = np.arange(OWNED, OWNED + count, dtype=np.int32)
    points = halos.Points(global_index, (OWNED, OWNED + count, OWNED + count), {other: sends[rank]}, {other: receive})
    return halos.Subdomain(dict.fromkeys(mesh.DIMS, points), {})


def cases(rank):
    for fastest, count, fields in itertools.product(
        ("points", "levels"), (100, 1000, 10_000), (["a"], ["a", "b", "c"])
    ):
        yield (
            f"{count:,} points x {len(fields)}, {fastest} fastest",
            plan_of(scattered(rank, count), "cell", fields, fastest),
        )
    for grid in ("R2B5", "R2B6"):
        subdomain = harness.decomposition(grid).subdomain(rank)
        for name, dim, fields in (
            ("X1", "edge", ["a", "b"]),
            ("X4", "cell", ["a", "b", "w"]),
            ("X5", "vertex", ["a", "b"]),
        ):
            yield f"{grid} {name}", plan_of(subdomain, dim, fields)


def floor(way, device, route, held):
    """Bare MPI on contiguous buffers, with one copy in and one out."""
    source, send, receive, target = (device.message_buffer(to.size) for to in (route.sent,) * 2 + (route.received,) * 2)
    source.fill(1)
    transfer = way.transfer(0, route.sent.parcels(send), route.received.parcels(receive))
    held.callback(transfer.close)
    copy_in, copy_out = (lambda a=a, b=b: a.__setitem__(..., b) for a, b in ((send, source), (target, receive)))
    return [copy_in, device.synchronize, transfer.post, transfer.wait, copy_out, device.synchronize]


@contextlib.contextmanager
def contenders(way, plan, device_name, staged, names):
    """Yield each one's phases, after checking its halo."""
    from haloperf.replay.exchange import check, halo

    device = selection.create(device_name, plan, staged=staged)
    device.reset_fields()
    with contextlib.ExitStack() as held:
        found = {}
        for name in names:
            (exchange,) = halo.halo_exchanges(way, device, plan, held, name).values()
            if problem := check.wrong_halo([exchange], device, dict.fromkeys(mesh.DIMS, 10**6), len(found)):
                print(name, problem, flush=True)
                way.comm.Abort(1)
            found[name] = [*exchange.phases("real").values(), device.synchronize]
        yield device, found | {"floor": floor(way, device, exchange.route, held)}


def microseconds(comm, device, found):
    """The slower rank's mean over a burst of calls, then the median over shuffled rounds."""

    def burst(phases, calls):
        device.start_timing(2 * calls)
        comm.Barrier()
        began = time.perf_counter()
        for phase in phases * calls:
            phase()
        return max(comm.allgather(time.perf_counter() - began)) / calls

    calls = {name: max(4, int(ROUND_S / min(burst(phases, 2), burst(phases, 2)))) for name, phases in found.items()}
    times, order = {name: [] for name in found}, np.random.default_rng(0)
    for _ in range(ROUNDS):
        for name in order.permutation(list(found)):
            burst(found[name], 2)
            times[name].append(burst(found[name], calls[name]))
    return {name: statistics.median(values) * 1e6 for name, values in times.items()}


def table(way, device_name, staged, names):
    say = print if way.comm.rank == 0 else lambda *_, **__: None
    say(f"{device_name}, {'host' if staged else 'device'} buffers, in us")
    say(f"| Case | {' | '.join(names)} | floor | p2p / floor | best / floor |")
    rows = []
    for case, plan in cases(way.comm.rank):
        with contenders(way, plan, device_name, staged, names) as (device, found):
            rows.append(row := microseconds(way.comm, device, found))
        row["best"] = min(row[name] for name in OURS if name in row)
        cells = [f"{row[name]:,.0f}" for name in (*names, "floor")] + [
            f"{row[n] / row['floor']:.2f}" for n in ("p2p", "best")
        ]
        say(f"| {case} | {' | '.join(cells)} |", flush=True)
    if way.comm.rank == 0 and "ghex" in names:
        p2p, best = ([row[name] / row["ghex"] for row in rows] for name in ("p2p", "best"))
        harness.report("p2p against GHEX, worst case", max(p2p), "", at_most=1.0)
        harness.report("p2p against GHEX, geometric mean", statistics.geometric_mean(p2p), "", at_most=0.5)
        harness.report(
            "The best transport against GHEX, geometric mean", statistics.geometric_mean(best), "", at_most=0.33
        )


def python_share(way):
    """An exchange of one value is all Python and MPI's latency, so its time bounds Python's share."""
    with contenders(way, plan_of(scattered(way.comm.rank, 1), "cell", ["a"], levels=1), "cpu", True, OURS) as pair:
        times = microseconds(way.comm, *pair)
    with contenders(way, plan_of(scattered(way.comm.rank, 1000), "cell", ["a"]), "cpu", True, OURS) as (_, found):
        for name in OURS:
            tracemalloc.start()
            for phase in found[name] * 4:
                phase()
            peak_kb = tracemalloc.get_traced_memory()[1] / 1e3
            tracemalloc.stop()
            if way.comm.rank == 0:
                harness.report(f"A whole exchange of one value, {name}", times[name], "us", at_most=10)
                harness.report(f"Allocated in 4 exchanges of 640 kB, {name}", peak_kb, "kB", at_most=5)


def on_rank():
    import mpi4py

    mpi4py.rc.thread_level = "single"
    from mpi4py import MPI

    from haloperf.replay.exchange import wire
    from haloperf.system import gpu_aware

    way = wire.Wire(MPI.COMM_WORLD.Dup(), faults.Faults())
    table(way, "cpu", True, ("ghex", "ghex-rebuilt", *OURS))
    python_share(way)
    if selection.choose("auto", way.comm.rank).name == "cuda":
        import ghex

        table(way, "cuda", True, OURS)
        if not gpu_aware.obstacle():
            table(way, "cuda", False, (*["ghex"] * ghex.__config__["gpu"], "p2p", "neighbor"))
    harness.finish()


if __name__ == "__main__":
    if sys.argv[1:] == ["--on-rank"]:
        on_rank()
    sys.exit(subprocess.call([*harness.mpiexec(), sys.executable, "-m", "benchmarks.exchange", "--on-rank"]))
