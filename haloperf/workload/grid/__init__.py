"""ICON grids, their partitions and halos."""
