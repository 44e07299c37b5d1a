"""Grids by name and from files, and their cache."""

import concurrent.futures
import tempfile

import netCDF4
import numpy as np
import pytest

from haloperf import cache
from haloperf.errors import InputError
from haloperf.workload.grid import files, generated, source
from tests.support import launching


def write_grid(path, *, first=1, cells=slice(None), transposed=False, degrees=False, edit=None, **attributes):
    grid = generated.global_grid(2, 0)
    tables = {"edge_of_cell": grid.c2e[cells], "vertex_of_cell": grid.c2v[cells], "edge_vertices": grid.e2v}
    variables = {name: (table if transposed else table.T) + first for name, table in tables.items()}
    angles = dict(
        zip(("clon", "clat", "vlon", "vlat"), [*grid.cell_lonlat[:, cells], *grid.vertex_lonlat], strict=True)
    )
    variables |= {name: np.rad2deg(values) if degrees else values for name, values in angles.items()}
    if edit:
        edit(variables)
    with netCDF4.Dataset(path, "w", format=attributes.pop("format", "NETCDF4")) as dataset:
        dataset.setncatts(attributes)
        for name, values in variables.items():
            for size in set(values.shape) - {len(dimension) for dimension in dataset.dimensions.values()}:
                dataset.createDimension(f"n{size}", size)
            variable = dataset.createVariable(name, values.dtype, [f"n{size}" for size in values.shape])
            variable[...] = values
            variable.units = "degrees" if degrees else "radian"
    return path


@pytest.mark.parametrize(("name", "cells"), [("R2B2", 1280), ("r03b01", 720), ("R1B0", 20), ("R5B0", 500)])
def test_a_name_gives_a_closed_grid_of_its_size(name, cells):
    grid = source.load_grid(name, 1)
    assert [grid.size(dim) for dim in ("cell", "edge", "vertex")] == [cells, cells * 3 // 2, cells // 2 + 2]


@pytest.mark.parametrize(
    ("name", "reason"), [("R2B20", "of memory"), ("R0B1", "neither a name"), ("missing.nc", "neither a name")]
)
def test_an_impossible_grid_is_refused_at_once(name, reason):
    with pytest.raises(InputError, match=reason):
        source.load_grid(name, 1)


@pytest.mark.parametrize(
    "spelling", [{}, {"first": 0}, {"transposed": True}, {"degrees": True}, {"format": "NETCDF3_CLASSIC"}]
)
def test_every_spelling_of_a_file_gives_the_same_grid(tmp_path, spelling):
    read, made = files.read_grid(write_grid(tmp_path / "g.nc", **spelling)), generated.global_grid(2, 0)
    assert read.kind == "global"
    for array in ("c2e", "c2v", "e2v", "cell_lonlat"):
        np.testing.assert_allclose(getattr(read, array), getattr(made, array), rtol=0, atol=1e-12)


def test_the_kind_of_a_grid_is_recognised(tmp_path):
    def sea(variables):
        variables["cell_sea_land_mask"] = np.full(30, -2, np.int32)

    part = files.read_grid(write_grid(tmp_path / "a.nc", cells=slice(30)))
    assert (part.kind, part.size("cell"), part.size("edge")) == ("limited-area", 30, len(np.unique(part.c2e)))
    assert files.read_grid(write_grid(tmp_path / "b.nc", cells=slice(30), edit=sea)).kind == "ocean"
    assert files.read_grid(write_grid(tmp_path / "c.nc", grid_geometry=2)).kind == "torus"


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        (lambda v: v.pop("edge_of_cell"), "no variable 'edge_of_cell'"),
        (lambda v: v["edge_vertices"].put(0, 999), "holds indices from"),
        (lambda v: v["edge_of_cell"].put(5, 0), "do not form a triangle|holds indices from"),
        (lambda v: v["clat"].put(0, np.nan), "other than numbers"),
        (lambda v: v["clat"].put(0, 80), "radians"),
    ],
)
def test_a_damaged_file_is_refused_by_name(tmp_path, edit, reason):
    with pytest.raises(InputError, match=rf"bad\.nc.*({reason})"):
        files.read_grid(write_grid(tmp_path / "bad.nc", edit=edit))


@pytest.mark.parametrize("netcdf", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_a_file_that_is_cut_off_is_refused(tmp_path, netcdf):
    path = write_grid(tmp_path / "cut.nc", format=netcdf)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=r"cut\.nc"):
        files.read_grid(path)


@pytest.mark.parametrize(
    ("name", "cells"), [("icon_grid_R02B02.nc", None), ("limited_area_R19B08_45cells.nc", 45), ("torus_24cells.nc", 24)]
)
def test_public_grids_give_the_neighbours_that_they_list_themselves(samples, name, cells):
    grid = files.read_grid(samples / "grid" / name)
    with netCDF4.Dataset(samples / "grid" / name) as dataset:
        assert grid.size("cell") == (cells or len(dataset.dimensions["cell"]))
        listed = np.array(dataset["adjacent_cell_of_edge"][...]).T - int(dataset["edge_of_cell"][...].min())
    np.testing.assert_array_equal(np.sort(grid.base_tables()["E2C"]), np.sort(listed.clip(min=-1)))


def test_the_cache_is_used_and_a_damaged_entry_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.CACHE_VARIABLE, str(tmp_path))
    first = generated.global_grid(2, 1)
    (entry,) = (tmp_path / "grids").iterdir()
    entry.write_bytes(entry.read_bytes()[:500])
    np.testing.assert_array_equal(generated.global_grid(2, 1).c2e, first.c2e)
    monkeypatch.setattr(generated, "_generate", None)
    np.testing.assert_array_equal(generated.global_grid(2, 1).c2e, first.c2e)


# A job's two uses of the cache. Its real kernels would take a quarter of a minute to compile.
CACHED_JOB = """
from haloperf import jit
from haloperf.workload.grid import source
def doubled(cells):
    return 2 * cells
print(jit.compiled(doubled, "i8(i8)")(source.load_grid("R2B1", 1).size("cell")))
"""


@pytest.mark.slow
def test_concurrent_jobs_share_an_empty_cache(tmp_path):
    (tmp_path / "job.py").write_text(CACHED_JOB)

    def job(_):
        return launching.python(tmp_path / "job.py", env={cache.CACHE_VARIABLE: str(tmp_path / "cache")}).stdout

    with concurrent.futures.ThreadPoolExecutor() as pool:
        printed = list(pool.map(job, range(3)))
    entries = list((tmp_path / "cache").rglob("*.nb[ic]"))
    for entry in entries:
        entry.write_bytes(entry.read_bytes()[:40])
    assert entries
    assert {*printed, job(3)} == {"640\n"}
    assert len(list((tmp_path / "cache/grids").iterdir())) == 1


def test_a_home_that_cannot_be_written_moves_the_cache(tmp_path, monkeypatch):
    (tmp_path / "home").touch()  # Permissions would not stop root.
    monkeypatch.delenv(cache.CACHE_VARIABLE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home/.cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert cache.folder("grids").is_relative_to(tmp_path)
    monkeypatch.setenv(cache.CACHE_VARIABLE, str(tmp_path / "home/mine"))
    with pytest.raises(InputError, match=cache.CACHE_VARIABLE):
        cache.folder("grids")
