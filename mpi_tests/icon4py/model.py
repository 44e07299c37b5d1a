"""Three of icon4py's dycore stencils on the gtfn CPU back end, with its own GHEX exchange. Usage: model.py STEPS"""

import functools
import sys

import gt4py.next as gtx
import mpi4py
import numpy as np

mpi4py.rc.thread_level = "single"

from icon4py.model.atmosphere.dycore.stencils import (  # noqa: E402
    compute_divergence_of_fluxes_of_rho_and_theta,
    compute_mass_flux,
    mo_math_divrot_rot_vertex_ri_dsl,
)
from icon4py.model.common import dimension as dims  # noqa: E402
from icon4py.model.common.decomposition import definitions, mpi_decomposition  # noqa: E402, F401

import haloperf  # noqa: E402
from haloperf.workload.grid import halos, partition, source  # noqa: E402

GRID, LEVELS, SUBSTEPS = "R2B4", 10, 3
DIMS = {"cell": dims.CellDim, "edge": dims.EdgeDim, "vertex": dims.VertexDim}


class Model:
    def __init__(self):
        processes = definitions.get_process_properties(definitions.get_runtype(with_mpi=True))
        grid, ranks = source.load_grid(GRID, processes.comm_size), processes.comm_size
        self.part = halos.Decomposition(grid, partition.cell_owners(grid, ranks, "metis"), ranks).subdomain(
            processes.rank
        )
        info = definitions.DecompositionInfo()
        for name, points in self.part.points.items():
            owned = np.arange(len(points.global_index)) < points.owned
            info.set_dimension(DIMS[name], points.global_index.astype(np.int64), owned, None)
        self.exchange = definitions.create_exchange(processes, info)

        self.vn, self.ones, self.mass, self.theta = (self.field("edge", LEVELS) for _ in range(4))
        self.divergence, self.theta_divergence, self.rotation = map(
            self.field, ("cell", "cell", "vertex"), [LEVELS] * 3
        )
        offsets = {"C2E": self.table("C2E", dims.CellDim), "V2E": self.table("V2E", dims.VertexDim)}

        def bound(module, name, dim, *arguments):
            program = getattr(module, name).with_backend(gtx.gtfn_cpu)
            sizes = map(gtx.int32, (0, self.part.points[dim].owned, 0, LEVELS))
            return functools.partial(program, *arguments, *sizes, offset_provider=offsets)

        self.flux = bound(
            compute_mass_flux,
            "compute_mass_flux",
            "edge",
            self.ones,
            self.vn,
            self.ones,
            self.ones,
            self.mass,
            self.theta,
        )
        self.diverge = bound(
            compute_divergence_of_fluxes_of_rho_and_theta,
            "compute_divergence_of_fluxes_of_rho_and_theta",
            "cell",
            *(self.field("cell", 3, dims.C2EDim), self.mass, self.theta, self.divergence, self.theta_divergence),
        )
        self.rotate = bound(
            mo_math_divrot_rot_vertex_ri_dsl,
            "mo_math_divrot_rot_vertex_ri_dsl",
            "vertex",
            *(self.vn, self.field("vertex", 6, dims.V2EDim), self.rotation),
        )
        self.vn.ndarray[:] = self.part.points["edge"].global_index[:, None]

    def field(self, dim, columns, second=dims.KDim):
        shape = len(self.part.points[dim].global_index), columns
        return gtx.as_field((DIMS[dim], second), np.ones(shape), allocator=gtx.gtfn_cpu)

    def table(self, name, dim):
        neighbours = self.part.gather_table(name).T
        return gtx.as_connectivity((dim, getattr(dims, f"{name}Dim")), dims.EdgeDim, neighbours, allocator=gtx.gtfn_cpu)

    def substep(self):
        self.flux()
        self.exchange.exchange(dims.EdgeDim, self.mass, self.theta, stream=definitions.DEFAULT_STREAM)
        self.diverge()
        started = self.exchange.start(dims.CellDim, self.divergence)
        self.rotate()
        definitions.create_halo_exchange_wait(self.exchange)(started)

    def record(self, steps, out=None):
        haloperf.mark_step()
        for _ in range(steps):
            for _ in range(SUBSTEPS):
                self.substep()
            haloperf.mark_step()
        haloperf.store(out)

    def halo_is_right(self):
        return (self.mass.ndarray[:, 0] == self.part.points["edge"].global_index).all()


def main():
    model = Model()
    haloperf.wrap_icon4py(model.exchange)
    model.record(int(sys.argv[1]))
    print(f"halo is right: {model.halo_is_right()}\n", end="")


if __name__ == "__main__":
    main()
