"""Handing a source to XGBoost, which reads it several times."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import xgboost as xgb

import aliquot
from aliquot._plumbing import spilling, temporary_folder
from aliquot.sources import Batch, Source
from aliquot_xgboost._data.features import Features


class _Iterator(xgb.DataIter):
    """Gives XGBoost the converted batches of a source, pass after pass."""

    def __init__(
        self, source: Source, features: Features, limit: int | str | None, cache: str | None
    ) -> None:
        super().__init__(cache_prefix=cache)
        self._source = source
        self._features = features
        self._limit = limit
        self._batches: Iterator[Batch] | None = None
        self._n_batches = 0
        self.interrupt: BaseException | None = None

    def reset(self) -> None:
        self._batches = None
        self._n_batches = 0

    def next(self, input_data: Callable[..., None]) -> bool:
        try:
            return self.interrupt is None and self._next(input_data)
        except KeyboardInterrupt as interrupt:  # XGBoost would drop it, and keep half a matrix
            self.interrupt = interrupt
            raise RuntimeError("interrupted") from interrupt

    def _next(self, input_data: Callable[..., None]) -> bool:
        if self._batches is None:
            self._batches = self._features.read(self._source, self._limit)
            self._features.unseen.clear()
        batch = next(self._batches, None)
        if batch is None:
            if self._n_batches == 0:
                raise aliquot.InvalidValueError("the data has no rows")
            return False
        self._n_batches += 1
        input_data(data=self._features.convert(batch), **self._features.matrix_keywords())
        return True


def build_matrix(
    source: Source,
    features: Features,
    memory_limit: int | str | None,
    external_memory: bool,
    **options: Any,
) -> xgb.DMatrix:
    """Return the source as a `QuantileDMatrix`, to which `options` are passed.

    With `external_memory`, its pages are in a temporary folder that is removed with the matrix.
    """
    with ExitStack() as stack:
        cache = str(stack.enter_context(temporary_folder()) / "pages") if external_memory else None
        iterator = _Iterator(source, features, memory_limit, cache)
        kind = xgb.ExtMemQuantileDMatrix if external_memory else xgb.QuantileDMatrix
        try:
            with spilling():
                matrix = kind(iterator, enable_categorical=True, **options)
        except Exception:
            if iterator.interrupt:
                raise iterator.interrupt from None
            raise
        if external_memory:
            # The matrix removes its own files when freed. It holds the iterator, which goes after.
            vars(matrix)["_aliquot_iterator"] = iterator
            weakref.finalize(iterator, stack.pop_all().close)
    return matrix
