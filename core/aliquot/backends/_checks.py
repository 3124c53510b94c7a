"""Tuned kernels check no bounds, so what each relies on is checked before it runs.

Each function here takes the arguments of the kernel of its name, and says whether they fit.
"""

import functools
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, TypeVar

import numpy as np

from aliquot._errors import InvalidTypeError, InvalidValueError
from aliquot.backends._ids import TRY_BITS, IdTable
from aliquot.backends._philox import Stream
from aliquot.backends._summary import Segments, Summary

Array = Any
Class = TypeVar("Class", bound=type)

_CHECKS: dict[str, Callable[..., object]] = {}


def check_arguments(backend: Class) -> Class:
    """Put the checks before the kernels that a class defines."""
    for name in _CHECKS.keys() & vars(backend):
        setattr(backend, name, _checked(getattr(backend, name), name))
    return backend


def _checked(kernel: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(kernel)
    def call(self: Any, *given: Any, **named: Any) -> Any:
        with self.active():
            try:
                given = tuple(self.to_device(a) if type(a) is list else a for a in given)
                named = {n: self.to_device(a) if type(a) is list else a for n, a in named.items()}
                fits = _CHECKS[name](*given, **named)
            except (AttributeError, TypeError) as error:
                raise InvalidTypeError(f"Backend.{name} cannot take these: {error}") from error
            except (IndexError, ValueError):
                fits = False
            if not fits:
                shapes = [getattr(a, "shape", type(a).__name__) for a in (*given, *named.values())]
                raise InvalidValueError(
                    f"the arguments of Backend.{name} do not have the types, shapes and ranges "
                    f"that it documents: {', '.join(map(str, shapes))}"
                )
            return kernel(self, *given, **named)

    return call


def _check(function: Callable[..., object]) -> Callable[..., object]:
    return _CHECKS.setdefault(function.__name__, function)


def _is(array: Array, ndim: int, kinds: str = "fiub") -> bool:
    return bool(array.ndim == ndim and array.dtype.kind in kinds)


def _between(number: Any, low: int, high: int = 2**62) -> bool:
    return (type(number) is int or isinstance(number, Integral)) and low <= int(number) <= high


def _are_places(array: Array, shape: tuple[int, ...], limit: int) -> bool:
    if array.shape != shape or array.dtype.kind not in "iub":
        return False
    return not array.size or (int(array.min()) >= 0 and int(array.max()) < limit)


def _is_stream(stream: Stream) -> bool:
    return _between(stream.step, 0, 2**64 - 1)


def _are_rows_of(rows: Array, centroids: Array) -> bool:
    m, _, width = centroids.shape
    return _is(rows, 2) and _is(centroids, 3) and rows.shape[1] == m * width and centroids.size


@_check
def random_words(stream: Stream, positions: Array) -> object:
    return _is_stream(stream) and _is(positions, 1, "iu")


@_check
def random_integers(stream: Stream, positions: Array, bounds: Any) -> object:
    if isinstance(bounds, Integral):
        return random_words(stream, positions) and _between(bounds, 1, 2**63)
    fits = bounds.shape in ((), (1,), positions.shape) and bounds.dtype.kind in "iu"
    return random_words(stream, positions) and fits and ((bounds > 0) & (bounds <= 2**63)).all()


@_check
def draw_rows(stream: Stream, start: int, stop: int, chances: Any) -> object:
    fits = isinstance(chances, Real) or (
        chances.shape in ((), (1,), (stop - start,)) and chances.dtype.kind in "fiub"
    )
    return (
        _is_stream(stream)
        and _between(start, 0, stop)
        and _between(stop, start, 2**63 - 65)
        and fits
    )


@_check
def draw_ids(stream: Stream, table: IdTable, sets: Array, start: int, count: int) -> object:
    kind, size, values = table
    if kind == "alias":
        fits = values.shape == (size,) and values.dtype == np.int64 and size < 2**32
    elif kind == "tree":
        fits = values.shape == (2 << (int(size) - 1).bit_length(),) and values.dtype == np.float64
    else:
        fits = kind in ("uniform", "log_uniform")
    fits = fits and _is_stream(stream) and _between(size, 1) and _between(start, 0)
    fits = fits and _between(count, 0, (1 << TRY_BITS) - start)
    return fits and _are_places(sets, (len(sets),), 1 << 63 - TRY_BITS)


@_check
def look_up(values: Array, ids: Array, scale: float) -> object:
    return _is(values, 1) and _are_places(ids, ids.shape, len(values)) and isinstance(scale, Real)


@_check
def sift_ids(ids: Array, banned: Array, count: int, unique: bool) -> object:
    fits = _is(ids, 2, "i") and _is(banned, 2, "i" if banned.size else "fi")
    return fits and len(ids) == len(banned) and _between(count, 0, 2**32) and unique in (0, 1)


@_check
def gradient_norms(grad: Array, hess: Array, regularization: float) -> object:
    fits = _is(grad, 2) and _is(hess, 2) and grad.shape == hess.shape
    return fits and isinstance(regularization, Real) and float(regularization) >= 0


@_check
def tally(values: Array, low: int, shift: int) -> object:
    return _is(values, 1, "f") and _between(low, 0, 2**63 - 1) and _between(shift, 0, 52)


@_check
def partition(values: Array, keys: Array, n_parts: int) -> object:
    fits = _is(values, 1, "iu") and _between(n_parts, 1, 2**31)
    fits = fits and (values.dtype != np.uint64 or _are_places(values, values.shape, 2**63))
    return fits and _are_places(keys, values.shape, n_parts)


@_check
def squared_lengths(rows: Array) -> object:
    return _is(rows, 2) and rows.shape[1]


@_check
def nearest(
    rows: Array, points: Array, count: int = 1, *, dot: bool = False, among: Any = None
) -> object:
    fits = _is(rows, 2) and _is(points, 2) and rows.shape[1] == points.shape[1] > 0
    if among is None:
        return fits and dot in (0, 1) and _between(count, 1, len(points))
    groups, candidates = among
    fits = fits and _are_places(groups, (len(rows),), len(candidates)) and candidates.ndim == 2
    fits = fits and _are_places(candidates, candidates.shape, len(points))
    return fits and dot in (0, 1) and _between(count, 1, candidates.shape[1])


@_check
def nearest_bits(rows: Array, points: Array) -> object:
    alike = rows.ndim == 2 and rows.shape[1:] == points.shape[1:]
    return alike and points.size and rows.dtype == points.dtype == np.uint8


@_check
def bit_counts(rows: Array, labels: Array, k: int) -> object:
    fits = rows.ndim == 2 and rows.shape[1] and rows.dtype == np.uint8 and _between(k, 1, 2**31)
    return fits and _are_places(labels, (len(rows),), k)


@_check
def matmul(a: Array, b: Array) -> object:
    return _is(a, 2) and _is(b, 2) and a.shape[1] == len(b)


@_check
def codes(rows: Array, codebook: Array, origins: Any = None) -> object:
    fits = _are_rows_of(rows, codebook) and codebook.shape[1] <= 256
    if origins is None:
        return fits
    centroids, labels = origins
    fits = fits and _is(centroids, 2) and centroids.shape[1:] == rows.shape[1:]
    return fits and _are_places(labels, (len(rows),), len(centroids))


@_check
def residuals(rows: Array, picks: Array, labels: Array, centroids: Array) -> object:
    fits = _are_rows_of(rows, centroids) and _are_places(picks, (len(picks),), len(rows))
    return fits and _are_places(labels, (len(picks), len(centroids)), centroids.shape[1])


@_check
def cluster_sums(rows: Array, labels: Array, centroids: Array) -> object:
    fits = _are_rows_of(rows, centroids)
    return fits and _are_places(labels, (len(rows), len(centroids)), centroids.shape[1])


@_check
def transpose(rows: Array, out: Array, at: int) -> object:
    fits = _is(rows, 2) and _is(out, 2) and rows.shape[1] == len(out)
    fits = fits and (not isinstance(out, np.ndarray) or out.flags.writeable)
    return fits and _between(at, 0, out.shape[1] - len(rows))


def _are_spans(starts: Array, stops: Array, values: Array) -> object:
    fits = _is(starts, 1, "i") and _is(stops, 1, "i") and len(starts) == len(stops) > 0
    return fits and ((starts >= 0) & (starts <= stops) & (stops <= len(values))).all()


@_check
def summarize(segments: Segments, size: int) -> object:
    values, starts, stops, weights, firsts = segments
    fits = values.ndim == 1 and values.dtype in (np.float32, np.float64) and _between(size, 1)
    if not (fits := fits and _are_spans(starts, stops, values)) or weights is None:
        return fits
    fits = _is(weights, 1) and _are_spans(firsts, firsts + (stops - starts), weights)
    return fits and firsts.shape == starts.shape and ((weights >= 0) & (weights < np.inf)).all()


@_check
def merge_summaries(a: Summary, b: Summary, size: int) -> object:
    return _between(size, 1) and all(
        _is(s.values, 1, "f")
        and _is(s.ranks, 1, "f")
        and len(s.values) == len(s.ranks)
        and all(_is(field, 1) and field.shape == a.starts.shape for field in s[2:])
        and _are_spans(s.starts, s.stops, s.values)
        for s in (a, b)
    )
