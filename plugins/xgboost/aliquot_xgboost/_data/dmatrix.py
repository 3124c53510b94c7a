"""A user's `DMatrix` as a table to boost. Its bins are kept for as long as the matrix lives."""

import threading
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

from aliquot._trees import BinnedMatrix, Cuts, densify, find_cuts
from aliquot.hosts import parallel_map
from aliquot_xgboost import _host
from aliquot_xgboost._data.categories import codes_of
from aliquot_xgboost._data.table import Table
from aliquot_xgboost._data.targets import Targets

_HELD_VALUES = 1 << 23  # a matrix up to this size is read whole, at 12 bytes for each value
_BATCH_VALUES = 1 << 18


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

    def __init__(self, matrix: xgb.DMatrix, max_bin: int) -> None:
        self._matrix = matrix
        self._max_bin = max_bin
        self._caller = threading.current_thread()
        self._kept = _kept.setdefault(matrix, _Kept())
        self._watches = [_host.InfoWatch(matrix, name) for name in ("label", "weight", "group_ptr")]
        self.targets = Targets.of_matrix(matrix)

    @cached_property
    def placeholder(self) -> xgb.DMatrix:
        return _host.first_row_of(self._matrix)

    @property
    def loop_matrix(self) -> xgb.DMatrix:
        return self._matrix

    @property
    def density(self) -> float:
        return self._matrix.num_nonmissing() / (self._matrix.num_row() * self._matrix.num_col())

    @cached_property
    def cuts(self) -> Cuts:
        kinds = self._matrix.feature_types or [""] * self._matrix.num_col()
        key = self._max_bin, kinds, _checksum(self.targets.weight)
        kept = self._kept
        with kept.lock:
            if kept.cuts is None or kept.cuts_key != key:
                batches = self._batches(len(kinds))
                n_rows = self._matrix.num_row()
                is_categorical = np.array(kinds) == "c"
                cuts = find_cuts(
                    batches, n_rows, is_categorical, self._max_bin, self.targets.weight
                )
                kept.cuts = cuts
                kept.cuts_key = key
            return kept.cuts

    def binned(self, training: Table) -> BinnedMatrix:
        cuts = training.cuts
        if training is self:
            _host.sketch_when_asked(self._matrix, self._max_bin)
        with self._kept.lock:
            if cuts not in self._kept.binned:
                is_training = cuts is self._kept.cuts or training is self
                batches = self._batches(len(cuts.n_bins))
                if not is_training:
                    batches = _recoded(batches, self._matrix, training.placeholder)
                self._kept.binned[cuts] = BinnedMatrix.encode(
                    batches, self._matrix.num_row(), cuts, is_training=is_training
                )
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
        self.targets = Targets.of_matrix(self._matrix)
        return True

    def targets_matrix(self) -> xgb.DMatrix:
        return self._matrix

    def matrix(self, ref: xgb.DMatrix | None = None) -> xgb.DMatrix:
        return self._matrix

    def _batches(self, width: int) -> Iterator[NDArray[np.float32]]:
        """Yield the values. Any columns that the matrix lacks at the end are missing."""
        n_rows = self._matrix.num_row()
        step = _BATCH_VALUES // width + 1
        if n_rows * width <= _HELD_VALUES:
            batches: Iterable[NDArray[np.float32]] = [self._only_batch]
        else:
            batches = parallel_map(partial(self._read_rows, step), range(0, n_rows, step))
        for values in batches:
            padding = [(0, 0), (0, width - values.shape[1])]
            yield np.pad(values, padding, constant_values=np.nan) if padding[1][1] else values

    @cached_property
    def _only_batch(self) -> NDArray[np.float32]:
        return densify(_host.stored_values(self._matrix))

    def _read_rows(self, count: int, start: int) -> NDArray[np.float32]:
        """XGBoost copies rows on one thread, so each of our threads asks it for some."""
        if threading.current_thread() is not self._caller:
            xgb.set_config(nthread=1)
        rows = np.arange(start, min(start + count, self._matrix.num_row()), dtype=np.int32)
        return densify(_host.stored_values(self._matrix.slice(rows, allow_groups=True)))


def _recoded(
    batches: Iterable[NDArray[np.float32]], matrix: xgb.DMatrix, training: xgb.DMatrix
) -> Iterator[NDArray[np.float32]]:
    """Yield a matrix's batches with each category under the code that training has for it."""
    known = _host.categories_of(training)
    names = list(training.feature_names or ())
    new_codes = {
        names.index(name): np.append(codes_of(own, known[name], name), np.nan)
        for name, own in _host.categories_of(matrix).items()
        if name in known and not own.equals(known[name])
    }
    for values in batches:
        for column, codes in new_codes.items():
            values[:, column] = codes[np.nan_to_num(values[:, column], nan=-1).astype(int)]
        yield values


def _checksum(values: NDArray[Any] | None) -> object:
    return None if values is None else (values.shape, zlib.crc32(np.ascontiguousarray(values).data))
