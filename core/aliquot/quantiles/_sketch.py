"""The quantile sketch."""

import functools
import os
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidTypeError, InvalidValueError, check_integer
from aliquot._plugins.registry import Registry
from aliquot.backends import Array, Backend, Summary
from aliquot.quantiles import _format
from aliquot.quantiles._cuts import even_cuts
from aliquot.quantiles._inputs import numeric_columns, with_weights
from aliquot.quantiles._levels import EVERYTHING, MOST_ROWS, Levels, carry, size_of
from aliquot.quantiles._pending import Pending
from aliquot.sources import Batch, Source, open_source
from aliquot.sources._order import in_known_order

Floats = NDArray[np.float64]
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


@dataclass(frozen=True, eq=False)
class _State:
    """All that a sketch has seen. A change builds a new one, so a failure changes nothing."""

    pending: Pending
    names: tuple[str, ...] | None
    levels: Levels = ()
    n_rows: int = 0


def _locked(method: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """A forked child takes a lock of its own. It need not wait, since a state never changes."""

    @functools.wraps(method)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        with cast(Any, arguments[0])._locks.setdefault(os.getpid(), threading.RLock()):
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
        self._eps, self._missing = float(eps), np.nan if missing is None else float(missing)
        self._registry = registry or Registry.default()
        self._device = device if device == "auto" else self._registry.backend(device)
        self._state: _State | None = None
        self._answers: tuple[_State, Summary] | None = None
        self._locks: dict[int, Any] = {}

    @_locked
    def update(self, batch: Any, weights: Any = None) -> None:
        """Add rows: an array, a table, or any other source. On an error, nothing is added.

        A table's columns are matched to the sketch's by name. A row of weight 0 is counted, and
        may be the minimum or maximum, but has no part in the quantiles.
        """
        source, state = open_source(batch, registry=self._registry), self._state
        if weights is not None:
            source = in_known_order(source, "an array of weights")
        if source.schema is not None:
            known = state and state.names
            source = source.narrow(source.find(known) if known else numeric_columns(source, []))
        state = self._joined(len(source.names), _names_of(source))
        for rows, row_weights in with_weights(source.read(), adopted(weights)):
            state = self._added(state, rows, row_weights)
        self._state = state

    def merge(self, other: "QuantileSketch") -> None:
        """Add the rows that `other` has seen. Columns, `eps` and `missing` must be equal."""
        if not isinstance(other, QuantileSketch):
            raise InvalidTypeError(f"only a QuantileSketch can be merged, not {type(other)}")
        if other.eps != self.eps:
            raise InvalidValueError(f"cannot merge a sketch of eps={other.eps} into eps={self.eps}")
        if other.missing != self.missing:
            message = (
                f"cannot merge a sketch of missing={other.missing} into missing={self.missing}"
            )
            raise InvalidValueError(message)
        theirs, summaries = other._snapshot()  # so that two locks are never held at once
        if theirs is not None:
            self._merge(theirs, summaries)

    @_locked
    def _snapshot(self) -> tuple[_State | None, list[Summary | None]]:
        return self._state, self._summaries()

    @_locked
    def _merge(self, theirs: _State, given: list[Summary | None]) -> None:
        names, order = theirs.names, np.arange(theirs.pending.n_columns)
        if names and self.names and sorted(names) == sorted(self.names):
            places = {name: place for place, name in enumerate(names)}
            names, order = self.names, np.array([places[name] for name in self.names])
        state, backend = self._joined(len(order), names), self._backend()
        if (n_rows := state.n_rows + theirs.n_rows) > MOST_ROWS:
            raise InvalidValueError("a sketch holds at most 2**62 rows")
        exact, *summaries = (
            s and _moved(Summary(*s[:2], *(field[order] for field in s[2:])), backend.to_device)
            for s in given
        )
        levels = state.levels
        for level, summary in enumerate(summaries):
            if summary is not None:
                levels = carry(levels, summary, level, self.eps, backend)
        assert exact is not None
        exact = backend.merge_summaries(
            state.pending.summary(EVERYTHING, backend), exact, EVERYTHING
        )
        pending = Pending(len(exact.starts), state.pending.rows + theirs.pending.rows, exact)
        self._state = self._settled(_State(pending, state.names, levels, n_rows))

    @_locked
    def quantiles(self, q: Any) -> Floats:
        """Return each column's quantiles: float64, of shape `(*shape of q, n_columns)`.

        They are NumPy's `method="inverted_cdf"`, and NaN for a column with no weight.
        """
        shares = np.asarray(q)
        if shares.dtype.kind not in "fiu" or not ((shares >= 0) & (shares <= 1)).all():
            raise InvalidValueError(f"quantiles must lie between 0 and 1, not {q!r}")
        found = np.full((*shares.shape, self.n_columns), np.nan)
        for column, (values, ranks) in enumerate(self._columns()):
            if len(values):
                places = np.searchsorted(ranks, shares.astype(np.float64) * ranks[-1])
                found[..., column] = values[np.where(shares == 1, -1, places)]
        return found

    @_locked
    def cuts(self, max_bin: int = 256) -> list[Floats]:
        """Return each column's inner boundaries: ascending, and at most `max_bin - 1` of them.

        A value's bin is the number of cuts at or below it. Bins have like weight, and with no more
        distinct values than bins, each value has its own.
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
        """Each column's own bound."""
        weights = np.array([ranks[-1] if len(ranks) else 1 for _, ranks in self._columns()])
        return np.asarray(self._whole().error / weights * (1 + 1e-9))  # allowing for rounding

    @property
    def names(self) -> tuple[str, ...] | None:
        """The columns' names, if the rows came from a table."""
        return self._state.names if self._state else None

    @property
    def n_columns(self) -> int:
        """The number of columns; 0 before the first update."""
        return self._state.pending.n_columns if self._state else 0

    @property
    def n_rows(self) -> int:
        """The number of rows seen."""
        return self._state.n_rows if self._state else 0

    @property
    def count(self) -> NDArray[np.int64]:
        """The number of values in each column that are not missing."""
        return np.array(self._whole().count, np.int64)

    @property
    @_locked
    def missing_count(self) -> NDArray[np.int64]:
        """The number of values in each column that were skipped."""
        return self.n_rows - self.count

    @property
    @_locked
    def minimum(self) -> Floats:
        """Each column's least value, or NaN."""
        return np.where(self.count > 0, self._whole().minimum, np.nan)

    @property
    @_locked
    def maximum(self) -> Floats:
        """Each column's greatest value, or NaN."""
        return np.where(self.count > 0, self._whole().maximum, np.nan)

    @_locked
    def to_bytes(self) -> bytes:
        """Return the stored form, which every later release will read."""
        pending_rows = self._state.pending.rows if self._state else 0
        names = None if self.names is None else list(self.names)
        shape = self.n_rows, self.n_columns or None, names, pending_rows
        return _format.encode(_format.Stored(self.eps, self._missing, *shape, self._summaries()))

    @classmethod
    def from_bytes(
        cls, data: bytes, *, device: str | Backend = "auto", registry: Registry | None = None
    ) -> "QuantileSketch":
        """Return the sketch that `to_bytes` stored. Damaged bytes are refused, and none are run."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InvalidTypeError(f"a stored sketch is bytes, not {type(data).__name__}")
        stored = _format.decode(bytes(data))
        sketch = cls(stored.eps, missing=stored.missing, device=device, registry=registry)
        if stored.n_columns is not None:
            to_device = sketch._backend().to_device
            exact, *levels = (s and _moved(s, to_device) for s in stored.summaries)
            pending = Pending(stored.n_columns, stored.pending_rows, exact)
            names = None if stored.names is None else tuple(stored.names)
            sketch._state = sketch._settled(_State(pending, names, tuple(levels), stored.n_rows))
        return sketch

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        return (
            f"<QuantileSketch of {self.n_rows:,} rows x {self.n_columns} columns, eps={self.eps}>"
        )

    def _backend(self, data: object = ()) -> Backend:
        """Return the backend. `"auto"` is settled by the first rows."""
        self._device = self._registry.backend(self._device, data)
        return self._device

    def _joined(self, n_columns: int, names: tuple[str, ...] | None) -> _State:
        """Return the state, having checked that these columns are its own."""
        if n_columns == 0:
            raise InvalidValueError("there are no columns to sketch")
        state = self._state or _State(Pending(n_columns), names)
        if n_columns != state.pending.n_columns:
            raise InvalidValueError(f"the sketch has {self.n_columns} columns, not {n_columns}")
        if names and state.names and names != state.names:
            raise InvalidValueError(f"the sketch has the columns {state.names}, not {names}")
        return replace(state, names=state.names or names)

    def _added(self, state: _State, batch: Batch, weights: Array) -> _State:
        backend, start = self._backend(batch if hasattr(batch, "__dlpack__") else ()), 0
        while start < batch.shape[0]:
            rows = slice(start, min(start + state.pending.capacity_left, batch.shape[0]))
            part = None if weights is None else backend.to_device(weights[rows])
            with backend.active():
                pending = state.pending.add(batch[rows], part, self._missing, backend)
            n_rows, start = state.n_rows + rows.stop - start, rows.stop
            state = self._settled(replace(state, pending=pending, n_rows=n_rows))
        return state

    def _settled(self, state: _State) -> _State:
        """Return the state with a full block moved into the levels."""
        if state.pending.capacity_left > 0:
            return state
        block = state.pending.summary(size_of(0, self.eps), self._backend())
        levels = carry(state.levels, block, 0, self.eps, self._backend())
        return replace(state, pending=Pending(state.pending.n_columns), levels=levels)

    def _summaries(self) -> list[Summary | None]:
        """Return, on the host, the summary of the pending rows and then each level."""
        if (state := self._state) is None:
            return [None]
        backend = self._backend()
        summaries = [state.pending.summary(EVERYTHING, backend), *state.levels]
        return [summary and _moved(summary, backend.to_host) for summary in summaries]

    @_locked
    def _whole(self) -> Summary:
        """Return one summary of every row, on the host. It is kept until the sketch changes."""
        if (state := self._state) is None:
            return Summary(*[np.empty(0, np.int64)] * len(Summary._fields))
        if self._answers is None or self._answers[0] is not state:
            backend = self._backend()
            parts = filter(None, [state.pending.summary(EVERYTHING, backend), *state.levels])
            whole = functools.reduce(lambda a, b: backend.merge_summaries(a, b, EVERYTHING), parts)
            self._answers = state, _moved(whole, backend.to_host)
        return self._answers[1]

    def _columns(self) -> Iterator[tuple[Floats, Floats]]:
        whole = self._whole()
        for start, stop in zip(whole.starts, whole.stops, strict=True):
            yield whole.values[start:stop], whole.ranks[start:stop]


def adopted(weights: Any) -> Any:
    """Return another library's GPU array as CuPy's, and anything else as it is."""
    if hasattr(weights, "__cuda_array_interface__") and not hasattr(weights, "get"):
        return Registry.default().backend("auto", weights).to_device(weights)
    return weights


def _is_number(value: object) -> bool:
    return isinstance(value, Real)


def _names_of(source: Source) -> tuple[str, ...] | None:
    return None if source.schema is None else tuple(source.names)


def _moved(summary: Summary, transfer: Any) -> Summary:
    return Summary(*map(transfer, summary))
