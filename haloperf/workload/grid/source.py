"""The grid that `--grid` names."""

from pathlib import Path

from haloperf.errors import InputError
from haloperf.workload.grid import files, generated, mesh, partition


def load_grid(name_or_path: str, ranks: int) -> mesh.Grid:
    """Load a grid by RnBk name or from a file, refusing one that is too small for the ranks."""
    if root_and_bisections := generated.parse_name(name_or_path):
        partition.require_enough_cells(name_or_path, generated.cell_count(*root_and_bisections), ranks)
        return generated.global_grid(*root_and_bisections)
    if not Path(name_or_path).is_file():
        raise InputError(f"--grid {name_or_path!r} is neither a name such as R2B5 nor an existing file.")
    grid = files.read_grid(Path(name_or_path))
    partition.require_enough_cells(grid.name, grid.size("cell"), ranks)
    return grid
