"""Renumbering of owned points, so that a program can run on those that need no halo while it is exchanged."""

import dataclasses
import typing

import numpy as np

from haloperf.workload.grid import halos, mesh

# The cpu kernels work on whole vectors, so a launch must not end inside one.
_ALIGNMENT = 32


def first(subdomain: halos.Subdomain) -> halos.Subdomain:
    """Order each dimension's owned points: the deep interior, the interior that the rim reads, then the rim.

    The rim is the points from which any neighbour table reaches the halo.
    """
    points = subdomain.points
    tables = {name: subdomain.gather_table(name) for name in typing.get_args(mesh.TableName)}
    outer = {dim: np.arange(len(held.global_index)) >= held.owned for dim, held in points.items()}
    for name, table in tables.items():
        source, target = mesh.table_dims(name)
        outer[source] |= (table >= points[target].owned).any(axis=0)
    for mask in outer.values():
        inner = np.flatnonzero(~mask)
        mask[inner[len(inner) - len(inner) % _ALIGNMENT :]] = True

    rings = {dim: 2 * mask for dim, mask in outer.items()}
    for name, table in tables.items():
        source, target = mesh.table_dims(name)
        np.maximum.at(rings[target], table[:, outer[source]].ravel(), 1)
    old_by_new = {dim: np.argsort(ring, kind="stable") for dim, ring in rings.items()}
    # The spare last entry maps MISSING to MISSING.
    new = {dim: np.append(np.argsort(old), mesh.MISSING).astype(np.int32) for dim, old in old_by_new.items()}

    renumbered = {
        dim: dataclasses.replace(
            held,
            global_index=held.global_index[old_by_new[dim]],
            send={rank: new[dim][places] for rank, places in held.send.items()},
            interior=int((~outer[dim]).sum()),
        )
        for dim, held in points.items()
    }
    base_tables = {
        name: new[target][table[old_by_new[source]]]
        for name, table in subdomain.base_tables.items()
        for source, target in [mesh.table_dims(name)]
    }
    return halos.Subdomain(renumbered, base_tables)
