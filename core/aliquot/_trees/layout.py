"""How a node's histogram is laid out, and the codes by row that it is added up from.

Each column has a run of *digits* in the histogram. They are its bins, or else 16 coarse bins that
only nominate it for a fine search. The digits of several columns share a byte, called a *bundle*,
so that one addition serves them all. A column that is mostly one digit is *listed* instead: each
row has a list of its other digits, and the common digit gets what those leave of the total.
"""

import enum
import functools
import os
import threading
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot._jit.native import load_kernel
from aliquot._jit.structs import Bytes, Int32, Int32s, Int64s, Struct, records, round_up, struct
from aliquot._jit.team import current_team
from aliquot._trees.matrix import BinnedMatrix
from aliquot._trees.twins import closest_correlations
from aliquot._trees.values import TILE_ROWS

COARSE_BINS = 16

# These are the shares of a column's bins that lie below each coarse edge. They crowd in the tails,
# since a rare signal is mostly an extreme value.
_COARSE_EDGES = np.array([1, 4, 12, 28, 50, 75, 101, 128, 155, 181, 206, 228, 244, 252, 255]) / 256
_MIDDLE_EDGE = 7  # this edge is left out if missing values need a digit
_MIN_COARSE_COLUMNS = 20  # with fewer, the fine stage costs what the coarse one saves
_TWIN_CORRELATION = 0.95  # in two stages, tables of closer columns lost 1 to 2% in test loss
# These are the costs of one listed digit and of a row's list by itself, if a bundle costs 1.
_ENTRY_COST = 3
_LIST_COST = 12
_TILES_PER_THREAD = 4

_building = threading.Lock()


def _renew_lock() -> None:
    """Give a forked child a free lock. A layout is kept only once it is whole, so that is safe."""
    global _building
    _building = threading.Lock()


# `hold_over_fork` could deadlock: a fork would take the kernels' lock first, and a build second.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class Search(enum.Enum):
    """A way to search for splits. Each has a layout of its own."""

    TWO_STAGE = enum.auto()
    """Coarse bins choose a few columns, which are then searched at all their bins."""
    EXACT = enum.auto()
    """Every bin of every column is searched."""
    UNBUNDLED = enum.auto()
    """An exact search that reads each column by itself, as floating-point sums need."""


@struct
class Field(Struct):
    """A column's part of a histogram. Missing values have no entry: they are what is left over."""

    start: Int32
    n_digits: Int32
    """The number of the column's entries, which is 0 if it cannot be split."""
    shift: Int32
    """The lowest bit of the column's digit in its bundle."""
    first_coarse_digit: Int32
    """The start, in `Layout.coarse_digits`, of the digit for each of the column's codes."""
    common_digit: Int32
    """The digit that rows do not list, if the column is listed. Missing values have `n_digits`."""
    is_coarse: bool


@struct
class Layout(Struct):
    """Which entries of a histogram each column has, and each row's digits for adding them up.

    Entry 0 of a histogram is the node's total. A numeric column's entries are cumulative.
    """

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
    """`[row, bundle]`: the bytes into which each row's digits are packed."""
    n_unbundled: int
    unbundled: Int32s
    """The columns that are neither bundled nor listed, and are read from the matrix."""
    n_listed: int
    listed: Int32s
    first_listed_entry: int
    """The listed columns have all the entries from this one on."""
    n_flag_entries: int
    """The number of entries of *flags*, which come first among the listed columns.

    A flag is a listed numeric column that has only one split.
    """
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

    Near-copies of other columns are left out. Coarse bins cannot tell two such apart, and after a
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
) -> NDArray[np.bool_]:
    """Return which columns are listed: the sparse ones, and dense ones where that is cheaper."""
    columns = matrix.column_records
    is_listed: NDArray[np.bool_] = columns["is_sparse"] & (n_bits > 0)
    is_dense = ~columns["is_sparse"]
    if may_list_dense:
        common_codes = np.where(columns["has_missing"], columns["n_bins"], 0)[is_dense]
        uncommon_shares = (matrix.pilot != common_codes).mean(axis=0)
        savings = np.maximum(n_bits[is_dense] / 8 - _ENTRY_COST * uncommon_shares, 0)
        if is_listed.any() or savings.sum() > _LIST_COST:
            is_listed[is_dense] = savings > 0
    return is_listed


class _ColumnPlan(NamedTuple):
    """How each column's sums are added up. Every array has an entry for each column."""

    n_digits: NDArray[Any]
    n_bits: NDArray[Any]
    """The width of a digit, which is 0 for a column that cannot be split."""
    is_coarse: NDArray[np.bool_]
    is_bundled: NDArray[np.bool_]
    is_unbundled: NDArray[np.bool_]
    is_listed: NDArray[np.bool_]
    is_flag: NDArray[np.bool_]


def _plan_columns(matrix: BinnedMatrix, search: Search) -> _ColumnPlan:
    columns = matrix.column_records
    is_two_stage = search is Search.TWO_STAGE
    is_coarse = _coarse_columns(matrix) if is_two_stage else np.zeros(len(columns), bool)
    n_codes = np.where(is_coarse, COARSE_BINS, columns["n_bins"] + columns["has_missing"])
    is_splittable = (n_codes > 1) & ~columns["is_empty"]
    n_bits = np.where(is_splittable, np.ceil(np.log2(n_codes)).astype(int), 0)
    may_share = search is not Search.UNBUNDLED
    is_listed = _listed_columns(matrix, n_bits, may_share)
    is_bundled = is_splittable & ~is_listed & (n_bits <= 8) & may_share
    return _ColumnPlan(
        n_digits=np.where(is_splittable, n_codes - columns["has_missing"], 0),
        n_bits=n_bits,
        is_coarse=is_coarse,
        is_bundled=is_bundled,
        is_unbundled=is_splittable & ~is_listed & ~is_bundled,
        is_listed=is_listed,
        is_flag=is_listed & (n_codes == 2) & ~columns["is_categorical"],
    )


def _make_fields(columns: NDArray[Any], plan: _ColumnPlan, shifts: list[int]) -> Any:
    """Return a record of `Field` for each column."""
    fields = records(Field, len(columns))
    # After the total come the columns that are not listed, then the flags, and then the rest.
    order = np.argsort(2 * plan.is_listed - plan.is_flag, kind="stable")
    sizes = plan.n_digits[order]
    fields["start"][order] = 1 + np.cumsum(sizes) - sizes
    fields["n_digits"] = plan.n_digits
    fields["shift"] = shifts
    # A listed column's common value is a missing one if it has any, and otherwise its least.
    is_mostly_least = plan.is_listed & ~columns["has_missing"]
    fields["common_digit"] = np.where(is_mostly_least, 0, plan.n_digits)
    fields["is_coarse"] = plan.is_coarse
    map_sizes = np.where(plan.is_coarse, columns["n_bins"] + 1, 0)
    fields["first_coarse_digit"] = np.cumsum(map_sizes) - map_sizes
    return fields


def _build_layout(matrix: BinnedMatrix, search: Search) -> Layout:
    columns = matrix.column_records
    plan = _plan_columns(matrix, search)
    bundled_bits = np.where(plan.is_bundled, plan.n_bits, 0)
    bundles, shifts = _pack_bundles(bundled_bits.tolist())
    members = [column for bundle in bundles for column in reversed(bundle)]
    coarse_columns = columns[["n_bins", "has_missing"]][plan.is_coarse].tolist()
    digit_maps = [_coarse_digits(n_bins, has_missing) for n_bins, has_missing in coarse_columns]
    layout = Layout(
        matrix=matrix,
        size=round_up(1 + int(plan.n_digits.sum()), 8),
        fields=_make_fields(columns, plan, shifts),
        coarse_digits=np.concatenate([np.empty(0, np.uint8), *digit_maps]),
        n_bundles=len(bundles),
        members=np.array(members, np.int32),
        member_starts=np.cumsum([0, *map(len, bundles)], dtype=np.int32),
        bundles=matrix.storage.zeros((matrix.n_rows, len(bundles)), np.uint8),
        n_unbundled=int(plan.is_unbundled.sum()),
        unbundled=np.flatnonzero(plan.is_unbundled).astype(np.int32),
        n_listed=int(plan.is_listed.sum()),
        listed=np.flatnonzero(plan.is_listed).astype(np.int32),
        n_flag_entries=int(plan.n_digits[plan.is_flag].sum()),
        first_listed_entry=1 + int(plan.n_digits[~plan.is_listed].sum()),
    )
    kernel = load_kernel("_trees.bundles.bundle_tile", Layout)
    matrix.storage.run(kernel, layout, -(-matrix.n_rows // TILE_ROWS))
    if layout.n_listed:
        _list_rows(layout)
    vars(layout).pop("matrix")  # the matrix keeps the layout, and a cycle would delay freeing both
    return layout


def _list_rows(layout: Layout) -> None:
    """Write each row's list of entries, in one pass that counts them and one that fills them in.

    Each tile goes through all the listed columns, so there are few tiles.
    """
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
    widest_first = sorted(np.flatnonzero(n_bits).tolist(), key=lambda column: -n_bits[column])
    for column in widest_first:
        used = 8 - n_bits[column]  # look for the fullest bundle that still has room
        while used and not by_bits_used[used]:
            used -= 1
        if used:
            bundle = by_bits_used[used].pop()
        else:
            bundle = []
            bundles.append(bundle)
        bundle.append(column)
        shifts[column] = used
        by_bits_used[used + n_bits[column]].append(bundle)
    return bundles, shifts


@functools.lru_cache(maxsize=512)
def _coarse_digits(n_bins: int, has_missing: bool) -> NDArray[np.uint8]:
    """Return the digit of each bin, and last that of a missing value."""
    shares = np.delete(_COARSE_EDGES, _MIDDLE_EDGE) if has_missing else _COARSE_EDGES
    # Each coarse bin first gets one bin, so that no two edges coincide.
    least_edges = np.arange(1, len(shares) + 1)
    n_spare_bins = n_bins - len(shares) - 1
    edges = least_edges + np.round(shares * n_spare_bins - 0.5)
    edges = np.maximum(edges, least_edges)
    digits = np.searchsorted(edges, np.arange(n_bins), side="right")
    return np.append(digits, COARSE_BINS - 1).astype(np.uint8)
