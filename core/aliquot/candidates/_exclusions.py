"""Drawing a set of ids for each row, where each row has its own list of ids to leave out."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidTypeError, InvalidValueError
from aliquot.backends import Array, Backend
from aliquot.candidates._arrays import checked_ids
from aliquot.candidates._draw import Draw

_SHORT_LIST = 15  # lists of up to this many ids are all padded together


def has_list_per_row(avoid: Any) -> bool:
    """Return whether `avoid` has a list of ids for each row, and not one list for all rows."""
    if hasattr(avoid, "tocsr"):  # a sparse matrix, which may also be a mapping
        return True
    if isinstance(avoid, Mapping):
        raise InvalidTypeError("avoid cannot be a mapping: give its lists in the order of the rows")
    if len(getattr(avoid, "shape", ())) > 1:
        return True
    return _is_list(avoid) and _is_list(next(iter(avoid), None))


def _is_list(value: Any) -> bool:
    """Return whether a value has a length. An array of no axes only seems to have one."""
    return hasattr(value, "__len__") and getattr(value, "shape", None) != ()


class Exclusions(NamedTuple):
    """The ids that each row leaves out: `ids[edges[r] : edges[r + 1]]` for row `r`, as in CSR."""

    ids: NDArray[np.int64]
    edges: NDArray[np.int64]

    @property
    def n_rows(self) -> int:
        return len(self.edges) - 1

    def padded_groups(self) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
        """Yield the numbers of a group of rows, and their ids as a matrix that is padded with -1.

        Rows are grouped by length, so that short lists are not padded to the longest.
        """
        lengths = np.diff(self.edges)
        _, length_bits = np.frexp(np.maximum(lengths, _SHORT_LIST))
        ids_and_padding = np.append(self.ids, -1)
        for bits in np.unique(length_bits):
            rows = np.flatnonzero(length_bits == bits)
            width = max(lengths[rows].max(), 1)
            positions = self.edges[rows, None] + np.arange(width)
            positions[positions >= self.edges[rows + 1, None]] = -1
            yield rows, ids_and_padding[positions]


def read_exclusions(avoid: Any, range_max: int) -> Exclusions:
    """Return the exclusions in a user's `avoid`: a sparse matrix, or a list of ids for each row."""
    if hasattr(avoid, "tocsr"):
        return _from_sparse_matrix(avoid, range_max)
    if hasattr(avoid, "columns"):  # a frame would iterate over its columns
        avoid = np.asarray(avoid)
    if hasattr(avoid, "to_pylist"):
        avoid = avoid.to_pylist()
    return _from_lists(avoid, range_max)


def _from_sparse_matrix(avoid: Any, range_max: int) -> Exclusions:
    """Return, as each row's ids, the columns in which the matrix is not 0."""
    if avoid.ndim != 2:
        raise InvalidValueError("a sparse avoid must have two axes, with a row for each set of ids")
    matrix = avoid.tocsr()
    if hasattr(matrix, "get"):  # CuPy's matrix, which is on a GPU
        matrix = matrix.get()
    is_nonzero = matrix.data != 0
    ids = checked_ids(matrix.indices[is_nonzero], "avoid", range_max)
    edges = np.append(0, is_nonzero.cumsum())[matrix.indptr]
    return Exclusions(ids, edges)


def _from_lists(lists: Any, range_max: int) -> Exclusions:
    to_numpy = Backend().to_host
    arrays = [np.empty(0, np.int64)]  # so that the edges start at 0, even with no rows
    for row, ids in enumerate(lists):
        array = to_numpy(list(ids) if isinstance(ids, set | frozenset) else ids)
        if array.ndim != 1:
            raise InvalidValueError(f"row {row} of avoid must be a list of ids")
        arrays.append(checked_ids(array, "avoid", range_max))
    edges = np.cumsum([len(array) for array in arrays])
    return Exclusions(np.concatenate(arrays), edges)


class _Group(NamedTuple):
    """The numbers of some rows whose lists have similar lengths, and the draw for those rows."""

    rows: Array
    draw: Draw


class RaggedDraw:
    """A draw for rows whose exclusions differ in length, made as one `Draw` for each group of rows.

    A row's ids do not depend on which group it is in.

    Args:
        make_draw: Returns a `Draw`, given the ids that are excluded for all rows, those that are
            excluded for each row, and the rows' numbers.
        true_ids: `(rows, num_true)` more ids that each row leaves out, or `None`.
        count: The number of ids to draw for each row.
    """

    def __init__(
        self,
        backend: Backend,
        make_draw: Callable[..., Draw],
        exclusions: Exclusions,
        true_ids: Array | None,
        count: int,
    ) -> None:
        self._xp = backend.xp
        self._shape = (exclusions.n_rows, count)
        self._groups: list[_Group] = []
        for rows, excluded in exclusions.padded_groups():
            rows = backend.to_device(rows)
            excluded = backend.to_device(excluded)
            if true_ids is not None:
                excluded = self._xp.concatenate([true_ids[rows], excluded], axis=1)
            self._groups.append(_Group(rows, make_draw(None, excluded, rows)))

    def run(
        self, seed: int, step: int, true_ids: Array | None, tensorflow_counts: bool
    ) -> tuple[Array, Array, Array | None]:
        """Return each row's ids, their expected counts, and the expected counts of `true_ids`.

        With `tensorflow_counts`, the counts follow TensorFlow's formula.
        """
        ids = self._xp.empty(self._shape, np.int64)
        expected = self._xp.empty(self._shape)
        true_expected = None if true_ids is None else self._xp.empty(true_ids.shape)
        for rows, draw in self._groups:
            group_true_ids = None if true_ids is None else true_ids[rows]
            group_ids, group_expected, group_true_expected = draw.run(
                seed, step, group_true_ids, tensorflow_counts
            )
            ids[rows] = group_ids
            expected[rows] = group_expected
            if true_expected is not None:
                true_expected[rows] = group_true_expected
        return ids, expected, true_expected
