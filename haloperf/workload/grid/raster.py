"""A grid's cells on a picture of longitude and latitude."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import spatial

from haloperf.workload.grid import mesh

_PIXELS = 200_000


def nearest_cells(grid: mesh.Grid) -> tuple[NDArray[np.intp], tuple[float, float, float, float]]:
    """Return each pixel's cell or MISSING, from south to north, and the degrees of west, east, south and north."""
    lon, lat = grid.cell_lonlat
    if grid.kind == "global":
        west, east, south, north = -np.pi, np.pi, -np.pi / 2, np.pi / 2
    else:
        lon = _unwrapped(lon)
        west, east, south, north = lon.min(), lon.max(), lat.min(), lat.max()
    width = max(east - west, 1e-9)
    height = max(north - south, 1e-9)
    columns = int(np.clip(np.sqrt(_PIXELS * width / height), 200, 1000))
    pixels = np.meshgrid(np.linspace(west, east, columns), np.linspace(south, north, _PIXELS // columns))

    def in_space(lon: NDArray[np.float64], lat: NDArray[np.float64]) -> NDArray[np.float64]:
        if grid.kind == "torus":  # It is flat, and its file's degrees only number its columns and rows.
            return np.stack([lon / width, lat / height], axis=-1)
        return _on_sphere(lon, lat)

    centres = in_space(lon, lat)
    distances, cells = spatial.KDTree(centres, balanced_tree=False).query(in_space(*pixels))
    if grid.kind not in ("global", "torus"):
        # No point of a cell is further from its centre than a corner, so a pixel well beyond that is off the grid.
        corners = in_space(*grid.vertex_lonlat)[grid.c2v[cells, 0]]
        corner_distances = np.linalg.norm(corners - centres[cells], axis=-1)
        cells = np.where(distances > 1.2 * corner_distances, mesh.MISSING, cells)
    return cells, (math.degrees(west), math.degrees(east), math.degrees(south), math.degrees(north))


def _unwrapped(lon: NDArray[np.float64]) -> NDArray[np.float64]:
    """Shift longitudes by whole turns, so that a region that lies across the date line is in one piece."""
    mean_direction = np.exp(1j * lon).mean()
    crosses_date_line = np.ptp(lon) > np.pi and abs(mean_direction) > 0.5
    middle = float(np.angle(mean_direction)) if crosses_date_line else 0.0
    return (lon - middle + np.pi) % (2 * np.pi) - np.pi + middle


def _on_sphere(lon: NDArray[np.float64], lat: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)
