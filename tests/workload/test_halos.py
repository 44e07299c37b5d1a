"""Partitions and halos against their definitions, worked out with plain sets."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from haloperf.devices import stencils
from haloperf.errors import InputError
from haloperf.workload.grid import generated, halos, mesh, partition
from tests.support import building

grids = st.sampled_from([(1, 0), (2, 0), (3, 0), (2, 1), (3, 1), (2, 2)]).map(lambda n: generated.global_grid(*n))


@st.composite
def limited_areas(draw):
    grid = generated.global_grid(2, 2)
    cells = np.flatnonzero(grid.cell_lonlat[1] > draw(st.floats(-0.5, 1.0)))
    edges, c2e = np.unique(grid.c2e[cells], return_inverse=True)
    vertices, c2v = np.unique(grid.c2v[cells], return_inverse=True)
    tables = (table.astype(np.int32) for table in (c2e, c2v, vertices.searchsorted(grid.e2v[edges])))
    return mesh.Grid("cap", "limited-area", *tables, grid.cell_lonlat[:, cells], grid.vertex_lonlat[:, vertices])


@st.composite
def decompositions(draw):
    grid = draw(grids | limited_areas())
    ranks = draw(st.integers(1, 13))
    method = draw(st.sampled_from(["geometric", "metis", "scattered"]))
    if method == "scattered":
        random = np.random.default_rng(draw(st.integers(0, 99)))
        owners = random.permutation(np.arange(grid.size("cell"), dtype=np.int32) % ranks)
    else:
        owners = partition.cell_owners(grid, ranks, method)
    return grid, owners, halos.Decomposition(grid, owners, ranks)


def levels_of(points):
    return [set(level.tolist()) for level in np.split(points.global_index, points.level_ends[:-1])]


@given(grids, st.data(), st.sampled_from(["geometric", "metis"]))
def test_every_rank_owns_cells_and_bisection_is_even(grid, data, method):
    ranks = data.draw(st.integers(1, min(grid.size("cell"), 100)))
    sizes = np.bincount(partition.cell_owners(grid, ranks, method))
    assert len(sizes) == ranks
    assert sizes.min() >= 1
    if method == "geometric":
        assert np.ptp(sizes) <= 1


def test_bisection_cuts_the_longer_extent():
    grid = generated.global_grid(2, 3)
    owners = partition.cell_owners(grid, 2, "geometric")
    away_from_the_cuts = (np.abs(np.sin(grid.cell_lonlat[0])) > 0.3) & (np.abs(grid.cell_lonlat[1]) < 1.2)
    np.testing.assert_array_equal(owners[away_from_the_cuts], grid.cell_lonlat[0, away_from_the_cuts] > 0)


def test_more_ranks_than_cells_is_refused():
    with pytest.raises(InputError, match=r"more ranks \(21\) than cells"):
        partition.cell_owners(generated.global_grid(1, 0), 21, "metis")


@settings(max_examples=40)
@given(decompositions())
def test_every_point_has_one_owner_and_both_ends_of_a_message_agree(case):
    grid, _, parts = case
    for dim, ranks in parts.points.items():
        owned = np.concatenate([points.global_index[: points.owned] for points in ranks])
        assert sorted(owned) == list(range(grid.size(dim)))
        for rank, points in enumerate(ranks):
            filled = sorted(place for places in points.receive.values() for place in places)
            assert filled == list(range(points.owned, len(points.global_index)))
            assert all(rank in ranks[other].receive for other in points.send)
            for other, places in points.receive.items():
                sent = ranks[other].send[rank]
                assert sent.max() < ranks[other].owned
                np.testing.assert_array_equal(ranks[other].global_index[sent], points.global_index[places])


@settings(max_examples=25)
@given(decompositions())
def test_halo_levels_are_icons(case):
    grid, owners, parts = case
    c2e, c2v, e2v = ([set(row) for row in table.tolist()] for table in (grid.c2e, grid.c2v, grid.e2v))
    for rank in range(owners.max() + 1):
        cells, edges, vertices = (levels_of(parts.points[dim][rank]) for dim in mesh.DIMS)
        own = set(np.flatnonzero(owners == rank).tolist())
        own_edges, own_vertices = (set().union(*(table[c] for c in own)) for table in (c2e, c2v))
        ghosts = {c for c in range(len(c2v)) if c2v[c] & own_vertices} - own
        by_edge = {c for c in ghosts if c2e[c] & own_edges}
        assert cells == [own, by_edge, ghosts - by_edge]
        touching = {e for e in range(len(e2v)) if e2v[e] & own_vertices}
        assert edges[0] | edges[1] == own_edges
        assert edges[2:] == [touching - own_edges, set().union(*(c2e[c] for c in ghosts)) - touching]
        assert vertices[0] | vertices[1] == own_vertices
        assert vertices[2] == set().union(*(c2v[c] for c in ghosts)) - own_vertices


@settings(max_examples=25)
@given(decompositions())
def test_owned_points_see_the_same_neighbours_as_on_one_rank(case):
    grid, owners, parts = case
    whole = halos.Decomposition(grid, np.zeros_like(owners), 1).subdomain(0)
    for part in map(parts.subdomain, {0, owners.max()}):
        for name, width in stencils.TABLE_WIDTHS.items():
            source, target = (part.points[dim] for dim in mesh.table_dims(name))
            table = part.gather_table(name)
            assert table.shape == (width, len(source.global_index))
            assert table.min() >= 0
            expected = whole.gather_table(name)[:, source.global_index[: source.owned]]
            np.testing.assert_array_equal(target.global_index[table[:, : source.owned]], expected)


def test_an_edge_on_a_cut_goes_to_the_higher_rank_of_equal_parity_and_else_to_the_lower():
    grid, parts = generated.global_grid(2, 2), building.decomposition(5, 2)
    sides = np.sort(partition.cell_owners(grid, 5, "geometric")[grid.base_tables()["E2C"]], axis=1)
    assert {0, 1} <= set((np.diff(sides[sides[:, 0] != sides[:, 1]]) % 2).ravel())
    for rank, points in enumerate(parts.points["edge"]):
        for low, high in sides[points.global_index[: points.owned]]:
            assert rank == (high if (high - low) % 2 == 0 else low)
