"""Small steps, subdomains and a fake clock."""

import functools

from haloperf.devices import base
from haloperf.workload import loading, per_rank
from haloperf.workload.grid import generated, halos, interior, partition

# One substep: 1,000 us of device time behind 100 us of host time, an exchange, then 300 behind 200.
TINY_WORKLOAD = """
format = 1
name = "tiny"
substeps = 2

[reference]
cells = 160
edges = 240
vertices = 82
levels = 4

[profiles]
mine = "made up"

[[sections]]
timer = "solve"
per_substep = true
sequence = [{ program = "long" }, { exchange = "X" }, { program = "short" }]

[exchanges]
X = { dim = "cell", fields = ["a", "b"] }

[programs.long]
dim = "cell"
fields = { read = 1, write = 2 }
gather = { C2E2C = 2 }
cost.mine = { device_us = 1000, host_us = 100 }

[programs.short]
dim = "cell"
cost.mine = { device_us = 300, host_us = 200 }
"""

# The same, with a sum over all ranks after the long program.
REDUCING_WORKLOAD = (
    TINY_WORKLOAD.replace('{ program = "long" },', '{ program = "long" }, { allreduce = "norm" },')
    + "\n[allreduces]\nnorm = { values = 3 }\n"
)

FIELD_KINDS = [{"precision": p, "fastest": f} for p in ("float64", "float32") for f in ("points", "levels")]


@functools.cache
def decomposition(ranks, bisections=1, method="geometric", levels=None):
    grid = generated.global_grid(2, bisections)
    return halos.Decomposition(grid, partition.cell_owners(grid, ranks, method), ranks, levels)


def step(text=None, *, name="icon-2025", profile=None, cfl=None, levels=4, overlap=False):
    return per_rank.make_step(
        loading.parse(text or loading.read_text(name), name), profile, cfl, levels, overlap=overlap
    )


def plan(of_step=None, *, ranks=2, rank=0, bisections=1, stencils=True, **fields):
    subdomain = decomposition(ranks, bisections).subdomain(rank)
    of_step = of_step or step()
    if of_step.operations != of_step.written:
        subdomain = interior.first(subdomain)
    return base.make_plan(of_step, subdomain, with_stencils=stencils and not fields, **fields)


class FakeClock:
    """Advances by one tick at each reading."""

    def __init__(self, tick_s=1e-8):
        self.readings, self.tick_s = 0, tick_s

    def __call__(self):
        self.readings += 1
        return self.readings * self.tick_s
