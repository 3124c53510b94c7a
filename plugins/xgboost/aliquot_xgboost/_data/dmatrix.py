"""A user's `DMatrix` as a table to boost. Its bins are kept for as long as the matrix lives."""

import threading
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

from aliquot._trees import (
    BinnedMatrix,
    Cuts,
    Encoder,
    Shard,
    find_cuts,
    survey_dense,
    survey_sparse,
)
from aliquot_xgboost import _host
from aliquot_xgboost._data.categories import codes_of
from aliquot_xgboost._data.collective import Collective
from aliquot_xgboost._data.dmatrix_reader import MatrixReader
from aliquot_xgboost._data.small_tables import cuts_if_small
from aliquot_xgboost._data.table import SPARSE_DENSITY, Table
from aliquot_xgboost._data.targets import Targets

_WATCHED = "label", "weight", "group_ptr", "feature_weights"
_BOUNDS = "label_lower_bound", "label_upper_bound"


class _Layout(NamedTuple):
    """What a worker with no rows must learn about the data from the others."""

    feature_types: Any
    n_targets: int
    has_bounds: bool
    has_queries: bool


@dataclass(eq=False)
class _Cache:
    """What has been computed for one matrix. Each result is keyed by all that it depends on."""

    lock: Any = field(default_factory=threading.RLock)
    cuts_key: object = None
    cuts: Cuts | None = None
    binned: WeakKeyDictionary[Cuts, BinnedMatrix] = field(default_factory=WeakKeyDictionary)
    intercepts: dict[object, str] = field(default_factory=dict)


_caches: WeakKeyDictionary[xgb.DMatrix, _Cache] = WeakKeyDictionary()


class MatrixTable:
    """A `Table` for one run. It reads the labels and weights anew, since they may have changed.

    The members that have no docstring here are described in `Table`.
    """

    def __init__(
        self,
        matrix: xgb.DMatrix,
        max_bin: int,
        evals: Iterable[xgb.DMatrix] = (),
        *,
        is_shared: bool = True,
    ) -> None:
        """`is_shared` says that any other workers are making their tables at the same time."""
        self._matrix = matrix
        self._max_bin = max_bin
        # If this matrix or one of `evals` is binned, only splits on its cuts can score it rightly.
        self._cuts_owner = _first_binned([matrix, *evals], max_bin)
        self._reader = MatrixReader(matrix)
        self._workers = Collective.current() if is_shared else Collective.alone()
        if self._workers.size == 1:
            self._cache = _caches.setdefault(matrix, _Cache())
        else:  # workers must all take the same steps, so none may skip one that it remembers
            self._cache = _Cache()

        has_rows = matrix.num_row() > 0
        targets = Targets.of_matrix(matrix)
        layout = _Layout(
            feature_types=matrix.feature_types,
            n_targets=targets.label.shape[1],
            has_bounds=targets.bounds is not None,
            has_queries=targets.query_sizes is not None,
        )
        self._layout: _Layout = self._workers.first(layout if has_rows else None) or layout
        self.targets = targets if has_rows else self._no_targets()

        watched = _WATCHED + _BOUNDS if self._layout.has_bounds else _WATCHED
        self._watches = [_host.InfoWatch(matrix, name) for name in watched]
        self._margin_watch = _host.InfoWatch(matrix, "base_margin")

    @cached_property
    def placeholder(self) -> xgb.DMatrix:
        return _host.one_row_like(self._matrix, self._layout.n_targets)

    @property
    def loop_matrix(self) -> xgb.DMatrix:
        return self._matrix

    @cached_property
    def shard(self) -> Shard:
        return _host.shard_of(self._matrix.num_row())

    @property
    def feature_weights(self) -> NDArray[np.float32] | None:
        weights = self._matrix.get_float_info("feature_weights")
        return weights if len(weights) else None

    @cached_property
    def cuts(self) -> Cuts:
        key = (
            self._max_bin,
            self._layout.feature_types,
            _checksum(self.targets.weight),
            self._cuts_owner is None,
        )
        cache = self._cache
        with cache.lock:
            if cache.cuts is None or cache.cuts_key != key:
                cache.cuts = self._find_cuts()
                cache.cuts_key = key
            return cache.cuts

    def binned(self, training: Table) -> BinnedMatrix:
        cuts = training.cuts
        if training is self and not _host.is_binned(self._matrix):
            _host.sketch_when_asked(self._matrix, self._max_bin)
        with self._cache.lock:
            if cuts not in self._cache.binned:
                self._cache.binned[cuts] = self._encode(training)
            self._reader.release()
            return self._cache.binned[cuts]

    def margins(self, booster: xgb.Booster) -> NDArray[np.float32]:
        return booster.predict(self._matrix, output_margin=True)

    def intercept(self, settings: _host.Settings) -> str:
        targets = self.targets
        contents = targets.label, targets.weight, targets.query_sizes
        key = settings.objective_key, *map(_checksum, contents)
        if key not in self._cache.intercepts:
            self._cache.intercepts[key] = _host.grow_stump(settings, targets.for_intercept())
        return self._cache.intercepts[key]

    def reread_targets(self) -> bool:
        changes = [watch.has_changed() for watch in self._watches]  # each must take its look
        if not any(changes):
            return False
        if self._matrix.num_row():
            self.targets = Targets.of_matrix(self._matrix)
        return True

    def reread_base_margin(self) -> bool:
        has_changed = self._margin_watch.has_changed()
        if has_changed:
            base_margin = Targets.of_matrix(self._matrix).base_margin
            self.targets = replace(self.targets, base_margin=base_margin)
        return has_changed

    def targets_matrix(self) -> xgb.DMatrix:
        return self._matrix

    def matrix(self, ref: xgb.DMatrix | None = None) -> xgb.DMatrix:
        return self._matrix

    def _no_targets(self) -> Targets:
        """Return the targets of no rows, in the shape that the other workers have."""
        bounds = np.empty((0, 2), np.float32) if self._layout.has_bounds else None
        sizes = np.empty(0, np.int64) if self._layout.has_queries else None
        label = np.empty((0, self._layout.n_targets), np.float32)
        return Targets(label, query_sizes=sizes, bounds=bounds)

    def _find_cuts(self) -> Cuts:
        width = self._matrix.num_col()
        is_sparse = self._is_sparse(self.shard, width)
        run_survey = survey_sparse if is_sparse else survey_dense
        batches = self._reader.batches(width, is_sparse=is_sparse)
        survey = run_survey(batches, self.shard, width, self._max_bin, self.targets.weight)
        is_categorical = np.array(self._layout.feature_types or [""] * width) == "c"
        if self._cuts_owner is None:
            fixed = cuts_if_small(survey, is_categorical, self._max_bin)
            return find_cuts(survey, is_categorical, self._max_bin, fixed)
        own = _host.inner_cuts(self._cuts_owner), _host.last_cuts(self._cuts_owner)
        inner, last = self._workers.first(own if self._matrix.num_row() else None)
        fixed = {column: inner[column] for column in np.flatnonzero(~is_categorical).tolist()}
        cuts = find_cuts(survey, is_categorical, self._max_bin, fixed)
        return replace(cuts, last=last)

    def _encode(self, training: Table) -> BinnedMatrix:
        cuts = training.cuts
        width = len(cuts.n_bins)
        is_training = cuts is self._cache.cuts or training is self
        shard = self.shard if is_training else Shard.alone(self._matrix.num_row())
        encoder = Encoder(cuts, shard, is_training)
        new_codes = {} if is_training else _new_codes(self._matrix, training.placeholder)
        if self._is_sparse(shard, width) and not new_codes:
            return encoder.encode_sparse(partial(self._reader.batches, width, is_sparse=True))
        batches = self._reader.batches(width, is_sparse=False)
        return encoder.encode_dense(_recoded(batches, new_codes))

    def _is_sparse(self, shard: Shard, width: int) -> bool:
        n_stored = int(shard.allreduce(self._matrix.num_nonmissing()))
        return n_stored < SPARSE_DENSITY * shard.n_all_rows * width


def _first_binned(matrices: list[xgb.DMatrix], max_bin: int) -> xgb.DMatrix | None:
    for matrix in matrices:
        if _host.is_binned(matrix) and _host.max_bin_of(matrix) == max_bin:
            return matrix
    return None


def _new_codes(matrix: xgb.DMatrix, training: xgb.DMatrix) -> dict[int, NDArray[Any]]:
    """Return training's code for each of a matrix's codes, in the columns where they differ.

    Each array ends with a NaN, which missing values look up as the code -1.
    """
    known = _host.categories_of(training)
    names = list(training.feature_names or ())
    new_codes = {}
    for name, categories in _host.categories_of(matrix).items():
        if name in known and not categories.equals(known[name]):
            codes = codes_of(categories, known[name], name)
            new_codes[names.index(name)] = np.append(codes, np.nan)
    return new_codes


def _recoded(
    batches: Iterable[NDArray[np.float32]], new_codes: dict[int, NDArray[Any]]
) -> Iterator[NDArray[np.float32]]:
    for values in batches:
        for column, codes in new_codes.items():
            old_codes = np.nan_to_num(values[:, column], nan=-1).astype(int)
            values[:, column] = codes[old_codes]
        yield values


def _checksum(values: NDArray[Any] | None) -> object:
    if values is None:
        return None
    return values.shape, zlib.crc32(np.ascontiguousarray(values).data)
