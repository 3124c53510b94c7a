"""Ids that each row's set leaves out, of which rows have different numbers."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidTypeError, InvalidValueError
from aliquot.backends import Array, Backend
from aliquot.candidates._arrays import checked_ids
from aliquot.candidates._draw import Draw


def is_by_row(avoid: Any) -> bool:
    """Return whether `avoid` has a list for each row, and not just ids."""
    if isinstance(avoid, Mapping) and not hasattr(avoid, "tocsr"):
        raise InvalidTypeError("avoid cannot be a mapping: give its lists in the order of the rows")
    if hasattr(avoid, "tocsr") or len(getattr(avoid, "shape", ())) > 1:
        return True
    return _is_list(avoid) and _is_list(next(iter(avoid), None))


def _is_list(value: Any) -> bool:
    return hasattr(value, "__len__") and getattr(value, "shape", None) != ()


class Exclusions(NamedTuple):
    """Row `r` leaves out `ids[edges[r] : edges[r + 1]]`, as in a CSR matrix."""

    ids: NDArray[np.int64]
    edges: NDArray[np.int64]

    @classmethod
    def of(cls, avoid: Any, range_max: int) -> "Exclusions":
        """Take the columns in which a sparse matrix is not 0, or else a list for each row."""
        if hasattr(avoid, "tocsr"):
            if avoid.ndim != 2:
                raise InvalidValueError("a sparse avoid must have a row for each set")
            matrix = avoid.tocsr()
            matrix = matrix.get() if hasattr(matrix, "get") else matrix  # from a GPU
            kept = matrix.data != 0
            ids, edges = matrix.indices[kept], np.append(0, kept.cumsum())[matrix.indptr]
            return cls(checked_ids(ids, "avoid", range_max), edges)
        if hasattr(avoid, "columns"):  # a frame iterates over its columns
            avoid = np.asarray(avoid)
        rows = avoid.to_pylist() if hasattr(avoid, "to_pylist") else avoid
        lists = [Backend().to_host(list(r) if isinstance(r, set | frozenset) else r) for r in rows]
        if odd := [row for row, ids in enumerate(lists) if ids.ndim != 1]:
            raise InvalidValueError(f"row {odd[0]} of avoid must be a list of ids")
        parts = [checked_ids(ids, "avoid", range_max) for ids in lists]
        return cls(
            np.concatenate([np.empty(0, np.int64), *parts]), np.cumsum([0, *map(len, parts)])
        )

    def padded(self) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
        """Yield rows of like length, and their ids padded with -1. One long row pads no others."""
        lengths = np.diff(self.edges)
        octaves, ids = np.frexp(np.maximum(lengths, 15))[1], np.append(self.ids, -1)
        for octave in np.unique(octaves):
            rows = np.flatnonzero(octaves == octave)
            places = self.edges[rows, None] + np.arange(max(lengths[rows].max(), 1))
            yield rows, ids[np.where(places < self.edges[rows + 1, None], places, -1)]


class RaggedDraw:
    """A `Draw` for each group of rows of like length. A row's ids do not depend on its group."""

    def __init__(
        self,
        backend: Backend,
        request: Callable[..., Draw],
        given: Exclusions,
        own: Array,
        count: int,
    ) -> None:
        self._xp, self._shape, self._parts = backend.xp, (len(given.edges) - 1, count), []
        for rows, ids in (map(backend.to_device, part) for part in given.padded()):
            ids = ids if own is None else self._xp.concatenate([own[rows], ids], axis=1)
            self._parts.append((rows, request(None, ids, rows)))

    def run(
        self, seed: int, step: int, true: Array | None, as_tensorflow: bool
    ) -> tuple[Array, Array, Array | None]:
        ids, expected = self._xp.empty(self._shape, np.int64), self._xp.empty(self._shape)
        of_true = None if true is None else self._xp.empty(true.shape)
        for rows, draw in self._parts:
            found = draw.run(seed, step, None if true is None else true[rows], as_tensorflow)
            ids[rows], expected[rows] = found[:2]
            if of_true is not None:
                of_true[rows] = found[2]
        return ids, expected, of_true
