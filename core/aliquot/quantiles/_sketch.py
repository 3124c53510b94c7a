"""`QuantileSketch`: its checks, its lock and its answers. `_state.py` holds and adds its rows."""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidTypeError, InvalidValueError, check_integer
from aliquot._pickles import pack_state, unpack_state
from aliquot._plugins.registry import Registry
from aliquot.backends import Backend, Summary
from aliquot.quantiles._cuts import even_cuts
from aliquot.quantiles._format import StoredSketch, decode, encode
from aliquot.quantiles._inputs import numeric_columns, with_weights
from aliquot.quantiles._pending import Pending
from aliquot.quantiles._state import SketchState, reorder_columns, transfer_summaries
from aliquot.sources import open_source
from aliquot.sources._order import in_known_order

Floats = NDArray[np.float64]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A pickle holds `to_bytes()` in place of these.
_PRIVATE_ATTRIBUTES = ("_eps", "_missing", "_registry", "_device", "_state", "_cached", "_locks")


class _CachedSummary(NamedTuple):
    """The one summary, in main memory, of all the rows of a state."""

    state: SketchState
    summary: Summary


def _locked(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a method hold the sketch's lock, of which each process has its own.

    A forked child need not wait for a thread of its parent, since a `SketchState` never changes.
    """

    @functools.wraps(method)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        sketch: Any = arguments[0]
        with sketch._locks.setdefault(os.getpid(), threading.RLock()):
            return method(*arguments, **keywords)

    return call


class QuantileSketch:
    """The quantiles of every column of a table, weighted or not, in one pass.

    The value given for the quantile `q` is one of the column's own, and its rank is within
    `rank_error` of `q`, as a share of the column's weight. `rank_error <= eps` always holds: for
    any data, in any order, after any merges. Memory is `O(log(rows)**2 / eps)` for each column.
    Counts, minimum and maximum are exact, and so is a column of up to 1,024 distinct values.

    NaN, nulls and the value `missing` are skipped and counted. The same rows give the same
    `to_bytes()` with any threads and batch sizes. `eps=0` keeps every distinct value.

    Threads may share a sketch. Each call takes effect whole, one after another.
    """

    __module__ = "aliquot.quantiles"

    def __init__(
        self,
        eps: float = 0.002,
        *,
        missing: float | None = None,
        device: str | Backend = "auto",
        registry: Registry | None = None,
    ) -> None:
        if not _is_number(eps) or not 0 <= eps < 1:
            raise InvalidValueError(f"eps must be a number from 0 up to 1, not {eps!r}")
        if missing is not None and not _is_number(missing):
            raise InvalidTypeError(f"missing must be a number, not {missing!r}")
        self._eps = float(eps)
        self._missing = np.nan if missing is None else float(missing)
        self._registry = registry or Registry.default()
        self._device = device if device == "auto" else self._registry.backend(device)
        self._state: SketchState | None = None  # until the first update gives the columns
        self._cached: _CachedSummary | None = None
        self._locks: dict[int, Any] = {}  # by process id

    @_locked
    def update(self, batch: Any, weights: Any = None) -> None:
        """Add rows: an array, a table, or any other source. On an error, nothing is added.

        A table's columns are matched to the sketch's by name. A row of weight 0 is counted, and
        may be the minimum or maximum, but has no part in the quantiles.
        """
        source = open_source(batch, registry=self._registry)
        if weights is not None:
            source = in_known_order(source, "an array of weights")
        names = None
        if source.schema is not None:
            if self.names:
                wanted = source.find(self.names)
            else:
                wanted = numeric_columns(source, [], stacklevel=4)  # `_locked` adds a frame
            source = source.narrow(wanted)
            names = tuple(source.names)
        state = self._state_for_columns(len(source.names), names)
        for rows, row_weights in with_weights(source.read(), adopt_gpu_array(weights)):
            backend = self._backend(rows if hasattr(rows, "__dlpack__") else ())
            state = state.add_rows(rows, row_weights, self._missing, self.eps, backend)
        self._state = state

    def merge(self, other: "QuantileSketch") -> None:
        """Add the rows that `other` has seen. Columns, `eps` and `missing` must be equal."""
        if not isinstance(other, QuantileSketch):
            raise InvalidTypeError(f"only a QuantileSketch can be merged, not {type(other)}")
        if other.eps != self.eps:
            raise InvalidValueError(f"cannot merge a sketch of eps={other.eps} into eps={self.eps}")
        if other.missing != self.missing:
            raise InvalidValueError(
                f"cannot merge a sketch of missing={other.missing} into missing={self.missing}"
            )
        other_state, summaries = other._snapshot()  # so that two locks are never held at once
        if other_state is not None:
            self._merge_snapshot(other_state, summaries)

    @_locked
    def quantiles(self, q: Any) -> Floats:
        """Return each column's quantiles: float64, of shape `(*shape of q, n_columns)`.

        They are NumPy's `method="inverted_cdf"`, and NaN for a column with no weight.
        """
        fractions = np.asarray(q)
        if fractions.dtype.kind not in "fiu" or not ((fractions >= 0) & (fractions <= 1)).all():
            raise InvalidValueError(f"quantiles must lie between 0 and 1, not {q!r}")
        quantiles = np.full((*fractions.shape, self.n_columns), np.nan)
        for column, (values, ranks) in enumerate(self._columns()):
            if len(values):
                entries = np.searchsorted(ranks, fractions.astype(np.float64) * ranks[-1])
                quantiles[..., column] = values[np.where(fractions == 1, -1, entries)]
        return quantiles

    @_locked
    def cuts(self, max_bin: int = 256) -> list[Floats]:
        """Return each column's inner boundaries: ascending, and at most `max_bin - 1` of them.

        A value's bin is the number of cuts at or below it. Bins have about equal weight. If there
        are no more distinct values than bins, each value has a bin of its own.
        """
        max_bin = check_integer("max_bin", max_bin, 2)
        return [even_cuts(values, ranks, max_bin) for values, ranks in self._columns()]

    @property
    def eps(self) -> float:
        """The most that `rank_error` can become."""
        return self._eps

    @property
    def missing(self) -> float | None:
        """The value that is skipped beside NaN and null, if any."""
        return None if np.isnan(self._missing) else self._missing

    @property
    def rank_error(self) -> float:
        """The bound on the rank error that holds now, for the worst column; 0 if all are exact."""
        return float(self.rank_errors.max(initial=0))

    @property
    @_locked
    def rank_errors(self) -> Floats:
        """The bound on the rank error that holds now, for each column."""
        weights = np.array([ranks[-1] if len(ranks) else 1 for _, ranks in self._columns()])
        errors = self._whole_summary().error / weights
        return np.asarray(errors * (1 + 1e-9))  # the factor allows for rounding

    @property
    def names(self) -> tuple[str, ...] | None:
        """The columns' names, if the rows came from a table."""
        return self._state.names if self._state else None

    @property
    def n_columns(self) -> int:
        """The number of columns; 0 before the first update."""
        return self._state.n_columns if self._state else 0

    @property
    def n_rows(self) -> int:
        """The number of rows seen."""
        return self._state.n_rows if self._state else 0

    @property
    def count(self) -> NDArray[np.int64]:
        """The number of values in each column that are not missing."""
        return np.array(self._whole_summary().count, np.int64)

    @property
    @_locked
    def missing_count(self) -> NDArray[np.int64]:
        """The number of values in each column that were skipped."""
        return self.n_rows - self.count

    @property
    @_locked
    def minimum(self) -> Floats:
        """Each column's least value, or NaN if it has no values."""
        return np.where(self.count > 0, self._whole_summary().minimum, np.nan)

    @property
    @_locked
    def maximum(self) -> Floats:
        """Each column's greatest value, or NaN if it has no values."""
        return np.where(self.count > 0, self._whole_summary().maximum, np.nan)

    def to_bytes(self) -> bytes:
        """Return the stored form, which every later release will read."""
        state, summaries = self._snapshot()
        if state is None:
            return encode(StoredSketch(self.eps, self._missing, 0, None, None, 0, summaries))
        stored = StoredSketch(
            eps=self.eps,
            missing=self._missing,
            n_rows=state.n_rows,
            n_columns=state.n_columns,
            names=None if state.names is None else list(state.names),
            pending_rows=state.pending.n_rows,
            summaries=summaries,
        )
        return encode(stored)

    @classmethod
    def from_bytes(
        cls, data: bytes, *, device: str | Backend = "auto", registry: Registry | None = None
    ) -> "QuantileSketch":
        """Return the sketch that `to_bytes` stored. Damaged bytes are refused, and none are run."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InvalidTypeError(f"a stored sketch is bytes, not {type(data).__name__}")
        stored = decode(bytes(data))
        sketch = cls(stored.eps, missing=stored.missing, device=device, registry=registry)
        sketch._load_rows(stored)
        return sketch

    def __getstate__(self) -> dict[str, Any]:
        return pack_state(self, {"bytes": self.to_bytes()}, _PRIVATE_ATTRIBUTES)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # The first releases pickled a call of `from_bytes`, so there is no unversioned state.
        stored = decode(unpack_state(self, state, ["bytes"])["bytes"])
        QuantileSketch.__init__(self, stored.eps, missing=stored.missing)
        self._load_rows(stored)

    def __repr__(self) -> str:
        return (
            f"<QuantileSketch of {self.n_rows:,} rows x {self.n_columns} columns, eps={self.eps}>"
        )

    def _backend(self, data: object = ()) -> Backend:
        """Return the backend. The first call decides what `"auto"` means: the device of `data`."""
        self._device = self._registry.backend(self._device, data)
        return self._device

    def _state_for_columns(self, n_columns: int, names: tuple[str, ...] | None) -> SketchState:
        """Return the state to add rows with these columns to, or raise if its columns differ."""
        if n_columns == 0:
            raise InvalidValueError("there are no columns to sketch")
        state = self._state or SketchState(Pending(n_columns), names)
        if n_columns != state.n_columns:
            raise InvalidValueError(f"the sketch has {state.n_columns} columns, not {n_columns}")
        if names and state.names and names != state.names:
            raise InvalidValueError(f"the sketch has the columns {state.names}, not {names}")
        return replace(state, names=state.names or names)

    def _load_rows(self, stored: StoredSketch) -> None:
        """Give this new sketch the rows of a stored one."""
        if stored.n_columns is None:
            return
        backend = self._backend()
        exact, *levels = transfer_summaries(stored.summaries, backend.to_device)
        pending = Pending(stored.n_columns, stored.pending_rows, exact)
        names = None if stored.names is None else tuple(stored.names)
        state = SketchState(pending, names, tuple(levels), stored.n_rows)
        self._state = state.flush_full_block(self.eps, backend)

    @_locked
    def _snapshot(self) -> tuple[SketchState | None, list[Summary | None]]:
        """Return the state, and its summaries in main memory."""
        if self._state is None:
            return None, [None]
        backend = self._backend()
        return self._state, transfer_summaries(self._state.summaries(backend), backend.to_host)

    @_locked
    def _merge_snapshot(self, other: SketchState, summaries: list[Summary | None]) -> None:
        """Add another sketch's snapshot, whose named columns may be in another order."""
        names = other.names
        order = np.arange(other.n_columns)
        if names and self.names and sorted(names) == sorted(self.names):
            positions = {name: position for position, name in enumerate(names)}
            order = np.array([positions[name] for name in self.names])
            names = self.names
        state = self._state_for_columns(other.n_columns, names)
        backend = self._backend()
        summaries = [None if each is None else reorder_columns(each, order) for each in summaries]
        summaries = transfer_summaries(summaries, backend.to_device)
        self._state = state.merge(other, summaries, self.eps, backend)

    @_locked
    def _whole_summary(self) -> Summary:
        """Return one summary of every row, in main memory. It is cached until rows are added."""
        state = self._state
        if state is None:
            return Summary(*(np.empty(0, np.int64) for _ in Summary._fields))
        if self._cached is None or self._cached.state is not state:
            backend = self._backend()
            on_device = state.whole_summary(backend)
            self._cached = _CachedSummary(state, Summary(*map(backend.to_host, on_device)))
        return self._cached.summary

    def _columns(self) -> Iterator[tuple[Floats, Floats]]:
        """Yield each column's ascending values, and the weight at or below each value."""
        whole = self._whole_summary()
        for start, stop in zip(whole.starts, whole.stops, strict=True):
            yield whole.values[start:stop], whole.ranks[start:stop]


def adopt_gpu_array(array: Any) -> Any:
    """Return another library's GPU array as CuPy's, and anything else as it is."""
    is_cupy = hasattr(array, "get")
    if hasattr(array, "__cuda_array_interface__") and not is_cupy:
        return Registry.default().backend("auto", array).to_device(array)
    return array


def _is_number(value: object) -> bool:
    return isinstance(value, Real)
