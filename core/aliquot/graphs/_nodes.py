"""Vectors as a graph's kernels take them: rounded to int16, or as the bits that they are."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidValueError
from aliquot.backends import Backend
from aliquot.backends._reference.graphs import Nodes

METRICS = ("l2", "dot", "hamming")
_LINE_BYTES = 64  # a cache line
_TERM_BYTES = 16  # a node's scale and bias


@dataclass(frozen=True)
class Packing:
    """A packed row is its values, padded to whole cache lines, and then its scale and bias."""

    backend: Backend
    dim: int
    metric: str

    @property
    def row_bytes(self) -> int:
        value_bytes = self.dim if self.metric == "hamming" else 2 * self.dim
        return -(-value_bytes // _LINE_BYTES) * _LINE_BYTES + _TERM_BYTES

    def pack(self, rows: Any, origins: tuple[Any, Any] | None = None) -> NDArray[np.uint8]:
        """Return the packed rows. `Hnsw.pack` describes `origins`."""
        rows = self.backend.to_host(rows)
        if rows.shape[1:] != (self.dim,):
            raise InvalidValueError(f"rows must have {self.dim} values, not the shape {rows.shape}")
        packed = np.zeros((len(rows), self.row_bytes), np.uint8)
        if self.metric == "hamming":
            if rows.dtype != np.uint8:
                raise InvalidValueError(f"under hamming, rows must be uint8, not {rows.dtype}")
            packed[:, : self.dim] = rows
            return packed

        centroids, labels = self._checked_origins(origins, len(rows))
        terms = self.backend._round_nodes(rows, centroids, labels, packed.view(np.int16))
        if not np.isfinite(terms).all():
            raise InvalidValueError("the rows of a graph must be finite")
        if self.metric == "dot":
            terms[:, 1] = 0  # an inner product has no bias
        packed[:, -_TERM_BYTES:] = terms.view(np.uint8)
        return packed

    def _checked_origins(self, origins: tuple[Any, Any] | None, n_rows: int) -> tuple[Any, Any]:
        """Return the centroids that rows are measured from, and each row's label."""
        if origins is None or self.metric == "dot":
            return np.zeros((1, self.dim), np.float32), np.zeros(n_rows, np.int32)
        centroids, labels = map(self.backend.to_host, origins)
        shapes_fit = centroids.shape[1:] == (self.dim,) and labels.shape == (n_rows,)
        if not (shapes_fit and ((labels >= 0) & (labels < len(centroids))).all()):
            raise InvalidValueError(
                "origins must be centroids as wide as the rows, and a label for each row"
            )
        return centroids, labels

    def nodes(self, parts: Iterable[NDArray[np.uint8]], n: int) -> Nodes:
        """Join what `pack` gave for `n` rows. Each node's values start on a cache line."""
        width = self.row_bytes - _TERM_BYTES
        memory = np.empty(n * width + _LINE_BYTES, np.uint8)
        aligned = memory[-memory.ctypes.data % _LINE_BYTES :]
        values = aligned[: n * width].reshape(n, width)
        terms = np.empty((n, _TERM_BYTES), np.uint8)
        start = 0
        for part in parts:
            stop = start + len(part)
            if stop > n or part.shape[1:] != (self.row_bytes,) or part.dtype != np.uint8:
                raise InvalidValueError(f"parts must be what `pack` gave for {n:,} rows")
            values[start:stop] = part[:, :width]
            terms[start:stop] = part[:, width:]
            start = stop
        if start != n:
            raise InvalidValueError(f"parts have {start:,} rows, not {n:,}")
        return Nodes(values.view(np.int32), terms.view(np.float64), METRICS.index(self.metric))

    def unpack(self, nodes: Nodes, picks: slice) -> NDArray[Any]:
        """Return some nodes as rows again: bits, or float32 offsets from their origin."""
        if self.metric == "hamming":
            return nodes.values[picks].view(np.uint8)[:, : self.dim]
        scales = nodes.terms[picks, :1].astype(np.float32)
        return np.asarray(nodes.values[picks].view(np.int16)[:, : self.dim] * scales)


def reorder(nodes: Nodes, order: NDArray[np.int32]) -> None:
    """Move the nodes in place, a cache line of each at a time, which takes little extra memory."""
    for lines in nodes.values.view(f"V{_LINE_BYTES}").T:
        lines[:] = lines[order]
    nodes.terms[:] = nodes.terms[order]
