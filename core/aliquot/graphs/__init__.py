"""Neighbour graphs for HNSW search, which are the same with any number of threads."""

from aliquot.graphs._hnsw import Hnsw, Level

__all__ = ["Hnsw", "Level"]
