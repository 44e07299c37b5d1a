"""Run icon4py-driver 0.4.1 on the Jablonowski-Williamson case, and print its timer report.

The driver's own command reads its configuration from ICON's namelists. This script takes the same steps with a
configuration of its own, so it needs no input data. It runs on any number of ranks, and the first run on each
number compiles the stencils. On several nodes, give a grid file that all of them can read.
"""

import argparse
import dataclasses
import datetime
import re
import tempfile
from pathlib import Path

import grid_generator
from gt4py.next.ffront import decorator
from icon4py.model.atmosphere.diffusion import diffusion
from icon4py.model.atmosphere.dycore import solve_nonhydro
from icon4py.model.common import initial_condition, model_backends, model_options, prescribed_tendencies, topography
from icon4py.model.common.decomposition import definitions, mpi_decomposition
from icon4py.model.common.grid import geometry_config, vertical
from icon4py.model.common.initial_condition.analytical import jablonowski_williamson as jw_state
from icon4py.model.common.interpolation import interpolation_factory
from icon4py.model.common.metrics import metrics_factory
from icon4py.model.common.states import tracer_states
from icon4py.model.common.topography.analytical import jablonowski_williamson as jw_topography
from icon4py.model.driver import config, driver, driver_utils

GRID = "R2B3"
LEVELS = 20
HORIZONTAL_BOUND = re.compile("horizontal_(start|end)|(start|end).*(cell|edge|vertex)|(cell|edge|vertex).*(start|end)")
# Short for this grid, because a large CFL number makes the driver add substeps.
SUBSTEP = datetime.timedelta(seconds=60)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Run icon4py's driver on the Jablonowski-Williamson case.")
    parser.add_argument("--steps", type=int, default=10, help="time steps (default: %(default)s)")
    parser.add_argument("--substeps", type=int, default=5, help="dycore substeps in a step (default: %(default)s)")
    parser.add_argument("--grid", type=Path, help=f"an ICON grid file (default: a generated {GRID} grid)")
    parser.add_argument("--backend", default="gtfn_cpu", choices=model_backends.BACKENDS, help="default: %(default)s")
    parser.add_argument("--compile-late", action="store_true", help="compile only what runs, once for all ranks")
    options = parser.parse_args()
    if min(options.steps, options.substeps) < 1:
        parser.error("--steps and --substeps must be at least 1")
    return options


def compile_late() -> None:
    """Have GT4Py compile each variant at its first call, for any horizontal bounds.

    icon4py compiles every variant beforehand, with each rank's own bounds built in. That takes four times as long.
    """

    def prepare(program: decorator.Program, offset_provider: object = None, **static: object) -> decorator.Program:
        names = tuple(name for name in static if not HORIZONTAL_BOUND.search(name))
        vars(program)["compilation_options"] = dataclasses.replace(
            program.compilation_options, enable_jit=True, static_params=names
        )
        return program

    decorator.Program.compile = prepare


def experiment(steps: int, substeps: int, output_path: Path) -> config.ExperimentConfig:
    return config.ExperimentConfig(
        geometry=geometry_config.GeometryConfig(),
        metrics=metrics_factory.MetricsConfig(),
        interpolation=interpolation_factory.InterpolationConfig(),
        vertical_grid=vertical.VerticalGridConfig(num_levels=LEVELS, rayleigh_damping_height=12500.0),
        topography=topography.TopographyConfig(jw_topography.JablonowskiWilliamsonConfig()),
        initial_condition=initial_condition.InitialConditionConfig(jw_state.JablonowskiWilliamsonConfig()),
        prescribed_tendencies=prescribed_tendencies.PrescribedTendenciesConfig(),
        nonhydrostatic=solve_nonhydro.NonHydrostaticConfig(),
        diffusion=diffusion.DiffusionConfig(ndyn_substeps=substeps),
        tracer_config=tracer_states.TracerConfig.none(),
        driver=config.DriverConfig.make_initial(
            experiment_name="jablonowski_williamson",
            profiling_options=None,
            dtime=substeps * SUBSTEP,
            ndyn_substeps=substeps,
            start_of_simulation=datetime.datetime(2000, 1, 1, tzinfo=datetime.UTC),
            end_of_simulation=steps,
            output_path=output_path,
        ),
    )


def grid_file(folder: Path, processes: definitions.ProcessProperties) -> Path:
    """Generate the grid on rank 0 and return its path. Collective; all ranks must see rank 0's folder."""
    path = folder / f"{GRID}.nc"
    if processes.rank == 0:
        grid_generator.generate_grid(GRID).to_netcdf(path)
    return path if processes.is_single_rank() else Path(processes.comm.bcast(path))


def main() -> None:
    options = parse_options()
    if options.compile_late:
        compile_late()
    backend = model_options.customize_backend(program=None, backend=driver_utils.get_backend_from_name(options.backend))
    processes = definitions.get_process_properties(
        definitions.get_runtype(with_mpi=mpi_decomposition.mpi4py is not None)
    )
    driver_utils.configure_logging("warning", print_distributed_debug_msg=False, process_props=processes)

    # The driver makes its output folder even when it writes nothing.
    with tempfile.TemporaryDirectory() as scratch:
        settings = experiment(options.steps, options.substeps, Path(scratch, "output"))
        grid_manager = driver_utils.create_grid_manager(
            grid_file_path=options.grid or grid_file(Path(scratch), processes),
            vertical_grid_config=settings.vertical_grid,
            allocator=model_backends.get_allocator(backend),
            process_props=processes,
        )
        driver.run_driver(config=settings, grid_manager=grid_manager, process_props=processes, backend=backend)


if __name__ == "__main__":
    main()
