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
    densify,
    find_cuts,
    survey_dense,
    survey_sparse,
)
from aliquot.hosts import parallel_map
from aliquot_xgboost import _host
from aliquot_xgboost._data.categories import codes_of
from aliquot_xgboost._data.collective import Collective
from aliquot_xgboost._data.small_tables import cuts_if_small
from aliquot_xgboost._data.table import SPARSE_DENSITY, Table
from aliquot_xgboost._data.targets import Targets
from aliquot_xgboost._lazy import sparse

_HELD_VALUES = 1 << 23  # a matrix up to this size is read whole, at 12 bytes for each value
_BATCH_VALUES = 1 << 18
_SPARSE_BATCH_VALUES = 1 << 22
_WATCHED = "label", "weight", "group_ptr", "feature_weights"
_BOUNDS = "label_lower_bound", "label_upper_bound"


class _Shape(NamedTuple):
    """What a worker with no rows must learn from the others."""

    kinds: Any
    n_targets: int
    has_bounds: bool
    has_groups: bool


@dataclass(eq=False)
class _Kept:
    """What has been worked out for one matrix. Each part knows what it depends on."""

    lock: Any = field(default_factory=threading.RLock)
    cuts_key: object = None
    cuts: Cuts | None = None
    binned: WeakKeyDictionary[Cuts, BinnedMatrix] = field(default_factory=WeakKeyDictionary)
    intercepts: dict[object, str] = field(default_factory=dict)


_kept: WeakKeyDictionary[xgb.DMatrix, _Kept] = WeakKeyDictionary()


class MatrixTable:
    """A `Table` for one run. It reads the labels and weights anew, since they may have changed."""

    def __init__(
        self,
        matrix: xgb.DMatrix,
        max_bin: int,
        evals: Iterable[xgb.DMatrix] = (),
        *,
        is_shared: bool = True,
    ) -> None:
        """`is_shared` says that any other workers are making theirs too.

        If this matrix or one of `evals` is binned, only splits on its cuts can score it rightly.
        """
        binned: Iterable[Any] = filter(_host.is_binned, [matrix, *evals])
        self._has_cuts = next((each for each in binned if (each.max_bin or 256) == max_bin), None)
        self._matrix = matrix
        self._max_bin = max_bin
        self._caller = threading.current_thread()
        self._workers = Collective.current() if is_shared else Collective(0, 1)
        # Workers must all take the same steps, so none may skip one that it remembers.
        self._kept = _kept.setdefault(matrix, _Kept()) if self._workers.size == 1 else _Kept()
        own = Targets.of_matrix(matrix)
        shape = _Shape(
            kinds=matrix.feature_types,
            n_targets=own.label.shape[1],
            has_bounds=own.bounds is not None,
            has_groups=own.group_sizes is not None,
        )
        self._shape: _Shape = self._workers.first(shape if matrix.num_row() else None) or shape
        watched = _WATCHED + _BOUNDS if self._shape.has_bounds else _WATCHED
        self._watches = [_host.InfoWatch(matrix, name) for name in watched]
        self._margin_watch = _host.InfoWatch(matrix, "base_margin")
        self.targets = own if matrix.num_row() else self._no_targets()

    @cached_property
    def placeholder(self) -> xgb.DMatrix:
        return _host.one_row_like(self._matrix, self._shape.n_targets)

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
            self._shape.kinds,
            _checksum(self.targets.weight),
            self._has_cuts is None,
        )
        kept = self._kept
        with kept.lock:
            if kept.cuts is None or kept.cuts_key != key:
                kept.cuts = self._find_cuts()
                kept.cuts_key = key
            return kept.cuts

    def binned(self, training: Table) -> BinnedMatrix:
        cuts = training.cuts
        if training is self and not _host.is_binned(self._matrix):
            _host.sketch_when_asked(self._matrix, self._max_bin)
        with self._kept.lock:
            if cuts not in self._kept.binned:
                self._kept.binned[cuts] = self._encode(training)
            vars(self).pop("_all_values", None)
            vars(self).pop("_only_batch", None)
            return self._kept.binned[cuts]

    def margins(self, booster: xgb.Booster) -> NDArray[np.float32]:
        return booster.predict(self._matrix, output_margin=True)

    def intercept(self, settings: _host.Settings) -> str:
        targets = self.targets
        contents = targets.label, targets.weight, targets.group_sizes
        key = settings.objective_key, *map(_checksum, contents)
        if key not in self._kept.intercepts:
            self._kept.intercepts[key] = _host.grow_stump(settings, targets.for_intercept())
        return self._kept.intercepts[key]

    def reread_targets(self) -> bool:
        changes = [watch.has_changed() for watch in self._watches]
        if not any(changes):
            return False
        self.targets = Targets.of_matrix(self._matrix) if self._matrix.num_row() else self.targets
        return True

    def reread_base_margin(self) -> bool:
        has_changed = self._margin_watch.has_changed()
        if has_changed:
            self.targets = replace(
                self.targets, base_margin=Targets.of_matrix(self._matrix).base_margin
            )
        return has_changed

    def targets_matrix(self) -> xgb.DMatrix:
        return self._matrix

    def matrix(self, ref: xgb.DMatrix | None = None) -> xgb.DMatrix:
        return self._matrix

    def _no_targets(self) -> Targets:
        """Return the targets of no rows, in the shape that the other workers have."""
        bounds = np.empty((0, 2), np.float32) if self._shape.has_bounds else None
        sizes = np.empty(0, np.int64) if self._shape.has_groups else None
        label = np.empty((0, self._shape.n_targets), np.float32)
        return Targets(label, group_sizes=sizes, bounds=bounds)

    def _find_cuts(self) -> Cuts:
        matrix = self._matrix
        width = matrix.num_col()
        is_sparse = self._is_sparse(self.shard, width)
        survey = (survey_sparse if is_sparse else survey_dense)(
            self._batches(width, is_sparse), self.shard, width, self._max_bin, self.targets.weight
        )
        is_categorical = np.array(self._shape.kinds or [""] * width) == "c"
        if self._has_cuts is None:
            fixed = cuts_if_small(survey, is_categorical, self._max_bin)
            return find_cuts(survey, is_categorical, self._max_bin, fixed)
        own = _host.inner_cuts(self._has_cuts), _host.last_cuts(self._has_cuts)
        inner, last = self._workers.first(own if matrix.num_row() else None)
        fixed = {column: inner[column] for column in np.flatnonzero(~is_categorical).tolist()}
        return replace(find_cuts(survey, is_categorical, self._max_bin, fixed), last=last)

    def _encode(self, training: Table) -> BinnedMatrix:
        cuts = training.cuts
        width = len(cuts.n_bins)
        is_training = cuts is self._kept.cuts or training is self
        shard = self.shard if is_training else Shard.alone(self._matrix.num_row())
        encoder = Encoder(cuts, shard, is_training)
        new_codes = {} if is_training else _new_codes(self._matrix, training.placeholder)
        if self._is_sparse(shard, width) and not new_codes:
            return encoder.encode_sparse(partial(self._batches, width, True))
        return encoder.encode_dense(_recoded(self._batches(width, False), new_codes))

    def _is_sparse(self, shard: Shard, width: int) -> bool:
        n_stored = int(shard.allreduce(self._matrix.num_nonmissing()))
        return n_stored < SPARSE_DENSITY * shard.n_all_rows * width

    def _batches(self, width: int, is_sparse: bool) -> Iterator[Any]:
        """Yield the values. Any columns that the matrix lacks at the end are missing."""
        n_rows = self._matrix.num_row()
        n_values = self._matrix.num_nonmissing() if is_sparse else n_rows * width
        batch_values = max(_SPARSE_BATCH_VALUES, 4 * width) if is_sparse else _BATCH_VALUES
        step = batch_values * n_rows // max(n_values, 1) + 1
        convert = partial(_as_sparse if is_sparse else _as_dense, width)
        if not n_rows:
            return
        if n_values <= _HELD_VALUES:
            if "_only_batch" not in vars(self):
                self._only_batch = convert(_host.stored_values(self._matrix))
            yield self._only_batch
            return
        starts = range(0, n_rows, step)
        if _host.is_binned(self._matrix):  # it cannot be sliced
            yield from map(convert, map(partial(_some_rows, self._all_values, step), starts))
        else:
            yield from parallel_map(lambda start: convert(self._read_rows(step, start)), starts)

    @cached_property
    def _all_values(self) -> _host.StoredValues:
        return _host.stored_values(self._matrix)

    def _read_rows(self, count: int, start: int) -> _host.StoredValues:
        """XGBoost copies rows on one thread, so each of our threads asks it for some."""
        if threading.current_thread() is not self._caller:
            xgb.set_config(nthread=1)
        rows = np.arange(start, min(start + count, self._matrix.num_row()), dtype=np.int32)
        return _host.stored_values(self._matrix.slice(rows, allow_groups=True))


def _some_rows(values: _host.StoredValues, count: int, start: int) -> _host.StoredValues:
    indptr = values.indptr[start : start + count + 1]
    stored = slice(indptr[0], indptr[-1])
    shape = len(indptr) - 1, values.shape[1]
    return _host.StoredValues(
        indptr - indptr[0], values.indices[stored], values.data[stored], shape
    )


def _as_dense(width: int, values: _host.StoredValues) -> NDArray[np.float32]:
    return densify(values._replace(shape=(values.shape[0], width)))


def _as_sparse(width: int, values: _host.StoredValues) -> Any:
    by_row = values.data, values.indices, values.indptr.astype(np.int32)
    return sparse.csr_array(by_row, (values.shape[0], width)).tocsc()


def _new_codes(matrix: xgb.DMatrix, training: xgb.DMatrix) -> dict[int, NDArray[Any]]:
    """Return training's code for each of a matrix's codes, in the columns where they differ."""
    known = _host.categories_of(training)
    names = list(training.feature_names or ())
    return {
        names.index(name): np.append(codes_of(own, known[name], name), np.nan)
        for name, own in _host.categories_of(matrix).items()
        if name in known and not own.equals(known[name])
    }


def _recoded(
    batches: Iterable[NDArray[np.float32]], new_codes: dict[int, NDArray[Any]]
) -> Iterator[NDArray[np.float32]]:
    for values in batches:
        for column, codes in new_codes.items():
            values[:, column] = codes[np.nan_to_num(values[:, column], nan=-1).astype(int)]
        yield values


def _checksum(values: NDArray[Any] | None) -> object:
    return None if values is None else (values.shape, zlib.crc32(np.ascontiguousarray(values).data))
