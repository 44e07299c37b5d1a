"""Renumbering of owned points, so that a program can run on those that need no halo while it is exchanged."""

import dataclasses
import typing

import numpy as np
from numpy.typing import NDArray

from haloperf.workload.grid import halos, mesh

# The cpu kernels work on whole vectors, so a launch must not end inside one.
_ALIGNMENT = 32


_Masks: typing.TypeAlias = dict[mesh.Dim, NDArray[np.bool_]]
_Tables: typing.TypeAlias = dict[mesh.TableName, mesh.Indices]
# The groups of points, in the order in which they are numbered.
_DEEP_INTERIOR, _READ_BY_RIM, _RIM_OR_HALO = range(3)


def first(subdomain: halos.Subdomain) -> halos.Subdomain:
    """Order each dimension's owned points: the deep interior, the interior that the rim reads, then the rim.

    The rim is the points from which any neighbour table reaches the halo.
    """
    tables: _Tables = {name: subdomain.gather_table(name) for name in typing.get_args(mesh.TableName)}
    is_outer = _rim_and_halo(subdomain, tables)
    old_by_new = _new_order(is_outer, tables)
    # The spare last entry maps MISSING to MISSING.
    new_by_old = {dim: np.append(np.argsort(old), mesh.MISSING).astype(np.int32) for dim, old in old_by_new.items()}

    points = {}
    for dim, held in subdomain.points.items():
        points[dim] = dataclasses.replace(
            held,
            global_index=held.global_index[old_by_new[dim]],
            send={rank: new_by_old[dim][places] for rank, places in held.send.items()},
            interior=int(np.count_nonzero(~is_outer[dim])),
        )
    base_tables = {}
    for name, table in subdomain.base_tables.items():
        source, target = mesh.table_dims(name)
        base_tables[name] = new_by_old[target][table[old_by_new[source]]]
    return halos.Subdomain(points, base_tables)


def _rim_and_halo(subdomain: halos.Subdomain, tables: _Tables) -> _Masks:
    """Mark all points but the interior. The last interior points join the rim, so that whole vectors remain."""
    points = subdomain.points
    is_outer = {dim: np.arange(len(held.global_index)) >= held.owned for dim, held in points.items()}
    for name, table in tables.items():
        source, target = mesh.table_dims(name)
        is_outer[source] |= (table >= points[target].owned).any(axis=0)
    for mask in is_outer.values():
        inner = np.flatnonzero(~mask)
        aligned_count = len(inner) - len(inner) % _ALIGNMENT
        mask[inner[aligned_count:]] = True
    return is_outer


def _new_order(is_outer: _Masks, tables: _Tables) -> dict[mesh.Dim, NDArray[np.intp]]:
    """Return the old number of each new one. The sort is stable, so the halo keeps its numbers."""
    groups = {dim: np.where(mask, _RIM_OR_HALO, _DEEP_INTERIOR) for dim, mask in is_outer.items()}
    for name, table in tables.items():
        source, target = mesh.table_dims(name)
        np.maximum.at(groups[target], table[:, is_outer[source]].ravel(), _READ_BY_RIM)
    return {dim: np.argsort(group, kind="stable") for dim, group in groups.items()}
