"""How a node's histogram is laid out, and the codes by row that it is added up from.

Each column has a run of *digits* in the histogram. They are its bins, or else 16 coarse bins that
only nominate it for a fine search. The digits of several columns share a byte, called a *bundle*,
so that one addition serves them all. A column that is mostly one digit is *listed* instead: each
row has a list of its other digits, and the common digit gets what those leave of the total.
"""

import enum
import functools
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._jit.native import load_kernel
from aliquot._jit.structs import Bytes, Int32, Int32s, Int64s, Struct, records, struct
from aliquot._jit.team import current_team
from aliquot._trees.matrix import BinnedMatrix
from aliquot._trees.twins import closest_correlations
from aliquot._trees.values import TILE_ROWS

COARSE_BINS = 16

# The shares of a column's bins that lie below each coarse edge. They crowd in the tails, since a
# rare signal is mostly an extreme value.
_COARSE_EDGES = np.array([1, 4, 12, 28, 50, 75, 101, 128, 155, 181, 206, 228, 244, 252, 255]) / 256
_MIDDLE_EDGE = 7  # which gives way to the digit of missing values
_MIN_COARSE_COLUMNS = 20  # with fewer, the fine stage costs what the coarse one saves
_TWIN_CORRELATION = 0.95  # tables of such columns lost 1 to 2% in test loss in two stages
# What a listed digit costs, and a row's list by itself, where a bundle costs 1.
_ENTRY_COST = 3
_LIST_COST = 12
_TILES_PER_THREAD = 4

_building = threading.Lock()


class Search(enum.Enum):
    TWO_STAGE = enum.auto()
    EXACT = enum.auto()
    UNBUNDLED = enum.auto()
    """An exact search that reads each column by itself, as floating-point sums need."""


@struct
class Field(Struct):
    """A column's part of a histogram. Missing values have no entry: they are what is left over."""

    start: Int32
    n_digits: Int32
    """It is 0 for a column that cannot be split."""
    shift: Int32
    """The lowest bit of its digit in its bundle."""
    first_coarse_digit: Int32
    """Where `Layout.coarse_digits` has the digit for each of its codes."""
    common_digit: Int32
    """The digit that rows do not list, if the column is listed. Missing values have `n_digits`."""
    is_coarse: bool


@struct
class Layout(Struct):
    """Entry 0 of a histogram is the node's total. A numeric column's entries are cumulative."""

    matrix: BinnedMatrix
    size: int
    """The number of entries in a histogram."""
    fields: Field
    coarse_digits: Bytes
    n_bundles: int
    members: Int32s
    """The columns of each bundle in turn, from the highest bits down."""
    member_starts: Int32s
    bundles: Bytes
    """`[row, bundle]`"""
    n_unbundled: int
    unbundled: Int32s
    """The columns that are neither bundled nor listed, and are read from the matrix."""
    n_listed: int
    listed: Int32s
    first_listed_entry: int
    """The listed columns have all the entries from this one on."""
    n_flag_entries: int
    """The first of those are of *flags*: listed columns of numbers that have only one split."""
    row_starts: Int64s
    row_entries: Int32s
    """For each row in turn, the entries that it adds to."""
    list_tile_rows: int


def layout_of(matrix: BinnedMatrix, search: Search) -> Layout:
    """Return the layout for a kind of search, which the matrix keeps for later runs."""
    with _building:
        layouts: dict[Search, Layout] = vars(matrix).setdefault("layouts", {})
        if search not in layouts:
            layouts[search] = _build_layout(matrix, search)
        return layouts[search]


def _coarse_columns(matrix: BinnedMatrix) -> NDArray[np.bool_]:
    """Return which columns are searched in two stages.

    A column that nearly repeats another is not. Coarse bins cannot tell the two apart, and after a
    split on one, a node lies within a few coarse bins of the other.
    """
    columns = matrix.column_records
    n_codes = columns["n_bins"] + columns["has_missing"]
    is_coarse: NDArray[np.bool_] = (n_codes > COARSE_BINS) & ~columns["is_categorical"]
    if is_coarse.sum() >= _MIN_COARSE_COLUMNS:
        is_dense = ~columns["is_sparse"]
        closest = closest_correlations(matrix.pilot[:, is_coarse[is_dense]].T)
        is_coarse[is_coarse & is_dense] = closest < _TWIN_CORRELATION
    return is_coarse if is_coarse.sum() >= _MIN_COARSE_COLUMNS else np.zeros_like(is_coarse)


def _listed_columns(
    matrix: BinnedMatrix, n_bits: NDArray[Any], may_list_dense: bool
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which columns are listed, and in which of them the common value is the least.

    In the others it is a missing value.
    """
    columns = matrix.column_records
    is_listed = columns["is_sparse"] & (n_bits > 0)
    is_dense = ~columns["is_sparse"]
    if may_list_dense:
        common_codes = np.where(columns["has_missing"], columns["n_bins"], 0)[is_dense]
        shares = (matrix.pilot != common_codes).mean(axis=0)
        savings = np.maximum(n_bits[is_dense] / 8 - _ENTRY_COST * shares, 0)
        if is_listed.any() or savings.sum() > _LIST_COST:
            is_listed[is_dense] = savings > 0
    return is_listed, is_listed & ~columns["has_missing"]


def _build_layout(matrix: BinnedMatrix, search: Search) -> Layout:
    columns = matrix.column_records
    is_two_stage = search is Search.TWO_STAGE
    is_coarse = _coarse_columns(matrix) if is_two_stage else np.zeros(len(columns), bool)
    n_codes = np.where(is_coarse, COARSE_BINS, columns["n_bins"] + columns["has_missing"])
    is_splittable = (n_codes > 1) & ~columns["is_empty"]
    n_digits = np.where(is_splittable, n_codes - columns["has_missing"], 0)
    n_bits = np.ceil(np.log2(n_codes)).astype(int) * is_splittable
    may_share = search is not Search.UNBUNDLED
    is_listed, is_mostly_least = _listed_columns(matrix, n_bits, may_share)
    is_bundled = is_splittable & ~is_listed & (n_bits <= 8) & may_share
    bundles, shifts = _pack_bundles(np.where(is_bundled, n_bits, 0).tolist())

    fields = records(Field, len(columns))
    is_flag = is_listed & (n_codes == 2) & ~columns["is_categorical"]
    order = np.argsort(2 * is_listed - is_flag, kind="stable")
    fields["start"][order] = 1 + np.cumsum(n_digits[order]) - n_digits[order]
    fields["n_digits"] = n_digits
    fields["shift"] = shifts
    fields["common_digit"] = np.where(is_mostly_least, 0, n_digits)
    fields["is_coarse"] = is_coarse
    map_sizes = np.where(is_coarse, columns["n_bins"] + 1, 0)
    fields["first_coarse_digit"] = np.cumsum(map_sizes) - map_sizes
    maps = [
        _coarse_digits(*each) for each in columns[["n_bins", "has_missing"]][is_coarse].tolist()
    ]
    unbundled = np.flatnonzero(is_splittable & ~is_listed & ~is_bundled).astype(np.int32)
    layout = Layout(
        matrix=matrix,
        size=-(-(1 + int(n_digits.sum())) // 8) * 8,
        fields=fields,
        coarse_digits=np.concatenate([np.empty(0, np.uint8), *maps]),
        n_bundles=len(bundles),
        members=np.array([column for bundle in bundles for column in bundle[::-1]], np.int32),
        member_starts=np.cumsum([0, *map(len, bundles)], dtype=np.int32),
        bundles=matrix.storage.zeros((matrix.n_rows, len(bundles)), np.uint8),
        n_unbundled=len(unbundled),
        unbundled=unbundled,
        n_listed=int(is_listed.sum()),
        listed=np.flatnonzero(is_listed).astype(np.int32),
        n_flag_entries=int(n_digits[is_flag].sum()),
        first_listed_entry=1 + int(n_digits[~is_listed].sum()),
    )
    kernel = load_kernel("_trees.bundles.bundle_tile", Layout)
    matrix.storage.run(kernel, layout, -(-matrix.n_rows // TILE_ROWS))
    if layout.n_listed:
        _list_rows(layout)
    vars(layout).pop("matrix")  # the matrix keeps the layout, and a cycle would delay freeing both
    return layout


def _list_rows(layout: Layout) -> None:
    """Each tile goes through all the listed columns, so there are few tiles."""
    matrix = layout.matrix
    n_tiles = _TILES_PER_THREAD * current_team().size * matrix.storage.n_pages
    layout.list_tile_rows = matrix.n_rows // n_tiles + 1
    layout.row_starts = np.zeros(matrix.n_rows + 1, np.int64)
    kernel = load_kernel("_trees.lists.list_tile", Layout)
    matrix.storage.run(kernel, layout, n_tiles)
    n_entries = int(layout.row_starts.sum())
    # Each row's count becomes its start, which the second pass moves on to its end.
    layout.row_starts[1:] = np.cumsum(layout.row_starts[:-1])
    layout.row_entries = matrix.storage.zeros((n_entries,), np.int32)
    matrix.storage.run(kernel, layout, n_tiles)


def _pack_bundles(n_bits: list[int]) -> tuple[list[list[int]], list[int]]:
    """Fit digits into bytes, the widest first. Return the bundles, and each column's shift."""
    bundles: list[list[int]] = []
    shifts = [0] * len(n_bits)
    by_bits_used: list[list[list[int]]] = [[] for _ in range(9)]
    for column in sorted(np.flatnonzero(n_bits).tolist(), key=lambda column: -n_bits[column]):
        used = next((used for used in range(8 - n_bits[column], 0, -1) if by_bits_used[used]), 0)
        if not used:
            bundles.append([])
        bundle = by_bits_used[used].pop() if used else bundles[-1]
        bundle.append(column)
        shifts[column] = used
        by_bits_used[used + n_bits[column]].append(bundle)
    return bundles, shifts


@functools.lru_cache(maxsize=512)
def _coarse_digits(n_bins: int, has_missing: bool) -> NDArray[np.uint8]:
    """Return the digit of each bin, and last that of a missing value."""
    shares = np.delete(_COARSE_EDGES, _MIDDLE_EDGE) if has_missing else _COARSE_EDGES
    # Each coarse bin first gets one bin, so that no two edges coincide.
    edges = np.arange(1, len(shares) + 1) + np.round(shares * (n_bins - len(shares) - 1) - 0.5)
    edges = np.maximum(edges, np.arange(1, len(shares) + 1))
    digits = np.searchsorted(edges, np.arange(n_bins), side="right")
    return np.append(digits, COARSE_BINS - 1).astype(np.uint8)
