"""Finding a grid of blocks in who talks to whom, and the load that messages put on a link."""

import itertools

import numpy as np
import pytest

from haloperf.prediction.recorded import decomposition, in_flight


def pairs_of(shape, offsets, periodic, sizes=None):
    places = list(itertools.product(*map(range, shape)))
    pairs = {}
    for rank, place in enumerate(places):
        for offset, size in zip(offsets, sizes or itertools.repeat(1), strict=False):
            there = tuple(
                (at + step) % length if wraps else at + step
                for at, step, length, wraps in zip(place, offset, shape, periodic, strict=True)
            )
            if there in places:
                pairs[tuple(sorted((rank, places.index(there))))] = size
    return pairs


@pytest.mark.parametrize(
    ("shape", "offsets", "periodic"),
    [
        ((4,), [(1,)], (True,)),
        ((16,), [(1,)], (False,)),
        ((2, 2), [(1, 0), (0, 1)], (False, False)),
        ((3, 4), [(1, 0), (0, 1)], (False, True)),
        ((4, 4), [(1, 0), (0, 1), (1, 1)], (True, True)),
        ((4, 3), [(1, 0), (0, 1), (1, 1), (1, -1)], (False, False)),
        ((4, 2, 2), [(1, 0, 0), (0, 1, 0), (0, 0, 1)], (True, True, True)),
    ],
)
def test_a_grid_is_found_with_its_edges(shape, offsets, periodic):
    blocks = decomposition.blocks_in(pairs_of(shape, offsets, periodic), int(np.prod(shape)), may_wrap=False)
    assert (blocks.shape, blocks.periodic, len(blocks.sizes)) == (shape, periodic, 2 * len(offsets))


def test_each_face_shrinks_by_the_other_axes():
    pairs = pairs_of((4, 2), [(1, 0), (0, 1)], (False, False), sizes=[600, 100])
    blocks = decomposition.blocks_in(pairs, 8, may_wrap=False)
    graph = decomposition.Decomposition(8, pairs, blocks, 2, is_strong=True).graph(64)
    assert dict(zip(abs(graph.senders - graph.receivers), graph.sizes, strict=True)) == {8: 300 / 4, 1: 50 / 2}


def test_an_irregular_partition_gets_six_neighbours_and_a_halo_that_follows_the_surface():
    pairs = dict.fromkeys([(0, 1), (0, 2), (1, 2), (2, 3), (3, 5), (4, 5), (1, 4), (5, 6), (6, 7), (3, 7)], 1.0)
    assert decomposition.blocks_in(pairs, 8, may_wrap=False) is None
    irregular = decomposition.Decomposition(8, pairs, None, 2, is_strong=True)
    old, new = irregular.recorded_graph(), irregular.graph(128)
    assert set(np.bincount(new.receivers)) == {6}
    assert new.sizes.sum() / 128 == pytest.approx(old.sizes.sum() / 8 / 4)


@pytest.mark.parametrize(
    ("ranks", "dimensions", "shape"), [(1, 2, (1, 1)), (7, 2, (7, 1)), (72, 2, (9, 8)), (1024, 3, (16, 8, 8))]
)
def test_new_grids_are_as_even_as_can_be(ranks, dimensions, shape):
    assert decomposition.balanced(ranks, dimensions) == shape


def test_a_message_loads_its_own_link_less_the_further_off_it_is():
    flying = in_flight.Messages(np.array([0, 0, 0, 0, 1]), np.array([5.0, 6, 9, 30, 6]), np.array([8.0, 100, 4, 50, 7]))
    loads = flying.load_bytes(np.array([0, 0, 1]), np.array([6.0, 6, 6]), np.array([4, np.inf, 4]))
    assert loads == pytest.approx([8 * 0.75 + 100 + 4 * 0.25, 162, 7])
