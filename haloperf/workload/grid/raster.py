"""A grid's cells on a picture of longitude and latitude."""

import numpy as np
from numpy.typing import NDArray
from scipy import spatial

from haloperf.workload.grid import mesh

_PIXELS = 200_000


def nearest_cells(grid: mesh.Grid) -> tuple[NDArray[np.intp], tuple[float, float, float, float]]:
    """Return each pixel's cell or MISSING, from south to north, and the degrees of west, east, south and north."""
    lon, lat = grid.cell_lonlat
    if grid.kind == "global":
        bounds = np.array([-np.pi, np.pi, -np.pi / 2, np.pi / 2])
    else:
        # A region may lie across the date line.
        middle = np.angle(np.exp(1j * lon).sum()) if np.ptp(lon) > np.pi and abs(np.exp(1j * lon).mean()) > 0.5 else 0
        lon = (lon - middle + np.pi) % (2 * np.pi) - np.pi + middle
        bounds = np.array([lon.min(), lon.max(), lat.min(), lat.max()])
    width, height = np.maximum(np.diff(bounds)[::2], 1e-9)
    columns = int(np.clip(np.sqrt(_PIXELS * width / height), 200, 1000))
    pixels = np.meshgrid(
        np.linspace(bounds[0], bounds[1], columns), np.linspace(bounds[2], bounds[3], _PIXELS // columns)
    )

    def placed(lon: NDArray[np.float64], lat: NDArray[np.float64]) -> NDArray[np.float64]:
        """A torus is flat, and its file's degrees only number its columns and rows."""
        return np.stack([lon / width, lat / height], axis=-1) if grid.kind == "torus" else _on_sphere(lon, lat)

    centres = placed(lon, lat)
    distances, cells = spatial.KDTree(centres, balanced_tree=False).query(placed(*pixels))
    # No point of a cell is further from its centre than a corner.
    reach = np.linalg.norm(placed(*grid.vertex_lonlat)[grid.c2v[cells, 0]] - centres[cells], axis=-1)
    outside = (distances > 1.2 * reach) & (grid.kind not in ("global", "torus"))
    west, east, south, north = np.degrees(bounds).tolist()
    return np.where(outside, mesh.MISSING, cells), (west, east, south, north)


def _on_sphere(lon: NDArray[np.float64], lat: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)
