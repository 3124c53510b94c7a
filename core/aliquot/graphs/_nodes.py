"""Vectors as a graph's kernels take them: rounded to int16, or as the bits that they are."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidValueError
from aliquot.backends import Backend
from aliquot.backends._graphs import Nodes

METRICS = ("l2", "dot", "hamming")
_LINE = 64  # bytes
_TERMS = 16  # bytes


@dataclass(frozen=True)
class Packing:
    """A packed row is its values, padded to whole cache lines, and then its two terms."""

    backend: Backend
    dim: int
    metric: str

    @property
    def row_bytes(self) -> int:
        return -(-self.dim * (1 if self.metric == "hamming" else 2) // _LINE) * _LINE + _TERMS

    def pack(self, rows: Any, origins: tuple[Any, Any] | None = None) -> NDArray[np.uint8]:
        rows = self.backend.to_host(rows)
        if rows.shape[1:] != (self.dim,):
            raise InvalidValueError(f"rows must have {self.dim} values, not the shape {rows.shape}")
        packed = np.zeros((len(rows), self.row_bytes), np.uint8)
        if self.metric == "hamming":
            if rows.dtype != np.uint8:
                raise InvalidValueError(f"under hamming, rows must be uint8, not {rows.dtype}")
            packed[:, : self.dim] = rows
            return packed
        if origins is None or self.metric == "dot":
            origins = np.zeros((1, self.dim), np.float32), np.zeros(len(rows), np.int32)
        centroids, labels = map(self.backend.to_host, origins)
        fits = centroids.shape[1:] == (self.dim,) and labels.shape == (len(rows),)
        if not (fits and ((labels >= 0) & (labels < len(centroids))).all()):
            raise InvalidValueError("origins must be centroids like the rows, and a label for each")
        terms = self.backend._graphs.round(rows, centroids, labels, packed.view(np.int16))
        if not np.isfinite(terms).all():
            raise InvalidValueError("the rows of a graph must be finite")
        packed[:, -_TERMS:] = (terms * [1, self.metric == "l2"]).view(np.uint8)
        return packed

    def nodes(self, parts: Iterable[NDArray[np.uint8]], n: int) -> Nodes:
        """Join what `pack` gave for `n` rows."""
        width, done = self.row_bytes - _TERMS, 0
        block, terms = np.empty(n * width + _LINE, np.uint8), np.empty((n, _TERMS), np.uint8)
        values = block[-block.ctypes.data % _LINE :][: n * width].reshape(n, width)
        for part in parts:
            own, done = slice(done, done + len(part)), done + len(part)
            if done > n or part.shape[1:] != (self.row_bytes,) or part.dtype != np.uint8:
                raise InvalidValueError(f"parts must be what `pack` gave for {n:,} rows")
            values[own], terms[own] = part[:, :width], part[:, width:]
        if done != n:
            raise InvalidValueError(f"parts have {done:,} rows, not {n:,}")
        return Nodes(values.view(np.int32), terms.view(np.float64), METRICS.index(self.metric))

    def unpack(self, nodes: Nodes, some: slice) -> NDArray[Any]:
        if self.metric == "hamming":
            return nodes.values[some].view(np.uint8)[:, : self.dim]
        scales = nodes.terms[some, :1].astype(np.float32)
        return np.asarray(nodes.values[some].view(np.int16)[:, : self.dim] * scales)


def reorder(nodes: Nodes, order: NDArray[np.int32]) -> None:
    """Move the nodes in place, a cache line of each at a time."""
    for lines in nodes.values.view(f"V{_LINE}").T:
        lines[:] = lines[order]
    nodes.terms[:] = nodes.terms[order]
