"""A step's costs straight from the TOML, and the queue's arithmetic, without the product's code for either."""

import tomllib

from haloperf.workload import loading


def operations(profile, level_ends, workload="icon-2025", levels=80):
    """Yield (kind, name, host seconds, device seconds). `level_ends` has one rank's point counts by dimension."""
    toml = tomllib.loads(loading.read_text(workload))
    reference = toml["reference"]
    sizes = {"cell": reference["cells"], "edge": reference["edges"], "vertex": reference["vertices"]}
    for section in toml["sections"]:
        for substep in range(toml["substeps"] if section.get("per_substep") else 1):
            for entry in section["sequence"]:
                kind, name = next(iter(entry.items()))
                if entry.get("when") == "first" and substep:
                    continue
                if kind == "program":
                    program, scale = toml["programs"][name], 1.0
                    if program["dim"] != "level":
                        ring = {"halo1": 1, "halo2": 2, "all": -1}.get(program.get("range"), 0)
                        scale = level_ends[program["dim"]][ring] / sizes[program["dim"]]
                        scale *= 1 if "levels" in program else levels / reference["levels"]
                    cost = program["cost"][profile]
                    yield kind, name, cost["host_us"] * 1e-6, cost["device_us"] * 1e-6 * scale
                elif kind == "readback":
                    scale = level_ends["cell"][1] / sizes["cell"] * levels / reference["levels"]
                    yield "reduce", name, 0.0, toml["readbacks"][name]["flattened_us"] * 1e-6 * scale
                    if toml["cfl"] != "device":
                        yield kind, name, 0.0, 0.0
                else:
                    yield kind, name, 0.0, 0.0
    yield "end", "", 0.0, 0.0


def level_ends(parts, rank):
    return {dim: ranks[rank].level_ends for dim, ranks in parts.points.items()}


def step_s(listed, *, syncs):
    """One rank by itself."""
    return tied_step_s([listed], ties=False, syncs=syncs)


def tied_step_s(by_rank, *, ties=True, syncs=True, synchronous=False, steps=1, host=1, wire_s=0.0, factor=None):
    """The mean step of one or two ranks whose exchanges cost only `wire_s` in flight.

    `host` multiplies the host's times, and `factor(rank)` each program's time on the device.
    """
    ranks = range(len(by_rank))
    hosts, devices, posted = [0.0 for _ in ranks], [0.0 for _ in ranks], {}
    for operations_now in list(zip(*by_rank, strict=True)) * steps:
        kind, name = operations_now[0][:2]
        for rank, (_, _, host_s, device_s) in enumerate(operations_now):
            if kind in ("program", "reduce"):
                hosts[rank] += host_s * host
                device_s *= factor(rank) if factor and kind == "program" else 1
                devices[rank] = max(hosts[rank], devices[rank]) + device_s
            if synchronous or kind in ("readback", "end") or (syncs and kind in ("exchange", "start")):
                hosts[rank] = max(hosts[rank], devices[rank])
        if kind in ("exchange", "start"):
            posted[name] = list(hosts)
        if kind in ("exchange", "finish") and ties:
            hosts = [max(hosts[rank], posted[name][1 - rank] + wire_s) for rank in ranks]
    return max(hosts) / steps
