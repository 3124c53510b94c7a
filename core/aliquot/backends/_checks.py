"""Tuned kernels check no bounds, so what each relies on is checked before it runs.

Each `@_check` function takes the arguments of the kernel of its name, and says whether they fit.
"""

import functools
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np

from aliquot._errors import InvalidTypeError, InvalidValueError
from aliquot.backends._ids import DRAW_BITS, IdTable
from aliquot.backends._philox import Stream
from aliquot.backends._summary import Segments, Summary

Array = Any

_CHECKS: dict[str, Callable[..., object]] = {}


def check_arguments(kernels: type) -> None:
    """Wrap each public kernel that a class defines in the check of its arguments."""
    for name in _CHECKS.keys() & vars(kernels):
        setattr(kernels, name, _checked(getattr(kernels, name), name))


def _checked(kernel: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Return a kernel that first enters its device, turns lists into arrays, and checks them."""

    @functools.wraps(kernel)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        with self.active():
            try:
                args = tuple(self.to_device(a) if type(a) is list else a for a in args)
                kwargs = {k: self.to_device(a) if type(a) is list else a for k, a in kwargs.items()}
                fits = _CHECKS[name](*args, **kwargs)
            except (AttributeError, TypeError) as error:
                message = f"Backend.{name} cannot take these arguments: {error}"
                raise InvalidTypeError(message) from error
            except (IndexError, ValueError):
                fits = False
            if not fits:
                shapes = [getattr(a, "shape", type(a).__name__) for a in (*args, *kwargs.values())]
                raise InvalidValueError(
                    f"the arguments of Backend.{name} do not have the types, shapes and ranges "
                    f"that it documents: {', '.join(map(str, shapes))}"
                )
            return kernel(self, *args, **kwargs)

    return call


def _check(function: Callable[..., object]) -> Callable[..., object]:
    _CHECKS[function.__name__] = function
    return function


def _is_array(array: Array, ndim: int, kinds: str = "fiub") -> bool:
    """Return whether an array has `ndim` dimensions, and one of NumPy's `kinds` of dtype."""
    return bool(array.ndim == ndim and array.dtype.kind in kinds)


def _is_integer(number: Any, low: int, high: int = 2**62) -> bool:
    """Return whether a number is an integer from `low` to `high`, both included."""
    return (type(number) is int or isinstance(number, Integral)) and low <= int(number) <= high


def _are_indices(array: Array, shape: tuple[int, ...], limit: int) -> bool:
    """Return whether an array has this shape, and holds only integers in `[0, limit)`."""
    if array.shape != shape or array.dtype.kind not in "iub":
        return False
    return not array.size or (int(array.min()) >= 0 and int(array.max()) < limit)


def _is_stream(stream: Stream) -> bool:
    return _is_integer(stream.step, 0, 2**64 - 1)


def _fit_sub_spaces(rows: Array, centroids: Array) -> object:
    """Return whether rows split into the sub-spaces of `centroids`, which are `(m, k, width)`."""
    m, _, width = centroids.shape
    return (
        _is_array(rows, 2)
        and _is_array(centroids, 3)
        and rows.shape[1] == m * width
        and centroids.size
    )


def _are_spans(starts: Array, stops: Array, values: Array) -> object:
    """Return whether there is at least one span, and each is a slice of `values`."""
    return (
        _is_array(starts, 1, "i")
        and _is_array(stops, 1, "i")
        and len(starts) == len(stops) > 0
        and ((starts >= 0) & (starts <= stops) & (stops <= len(values))).all()
    )


def _is_table(table: IdTable) -> object:
    kind, size, values = table
    if kind == "alias":
        fits = values.shape == (size,) and values.dtype == np.int64 and size < 2**32
    elif kind == "tree":
        n_nodes = 2 << (int(size) - 1).bit_length()
        fits = values.shape == (n_nodes,) and values.dtype == np.float64
    else:
        fits = kind in ("uniform", "log_uniform")
    return fits and _is_integer(size, 1)


def _is_summary(summary: Summary, column_shape: tuple[int, ...]) -> object:
    values, ranks, *per_column = summary
    return (
        _is_array(values, 1, "f")
        and _is_array(ranks, 1, "f")
        and len(values) == len(ranks)
        and all(_is_array(field, 1) and field.shape == column_shape for field in per_column)
        and _are_spans(summary.starts, summary.stops, values)
    )


# Rows


@_check
def random_words(stream: Stream, positions: Array) -> object:
    return _is_stream(stream) and _is_array(positions, 1, "iu")


@_check
def random_integers(stream: Stream, positions: Array, bounds: Any) -> object:
    if isinstance(bounds, Integral):
        return random_words(stream, positions) and _is_integer(bounds, 1, 2**63)
    fits = bounds.shape in ((), (1,), positions.shape) and bounds.dtype.kind in "iu"
    return random_words(stream, positions) and fits and ((bounds > 0) & (bounds <= 2**63)).all()


@_check
def draw_rows(stream: Stream, start: int, stop: int, chances: Any) -> object:
    chances_fit = isinstance(chances, Real) or (
        chances.shape in ((), (1,), (stop - start,)) and chances.dtype.kind in "fiub"
    )
    return (
        _is_stream(stream)
        and _is_integer(start, 0, stop)
        and _is_integer(stop, start, 2**63 - 65)
        and chances_fit
    )


@_check
def gradient_norms(grad: Array, hess: Array, regularization: float) -> object:
    return (
        _is_array(grad, 2)
        and _is_array(hess, 2)
        and grad.shape == hess.shape
        and isinstance(regularization, Real)
        and float(regularization) >= 0
    )


@_check
def tally(values: Array, low: int, shift: int) -> object:
    return (
        _is_array(values, 1, "f") and _is_integer(low, 0, 2**63 - 1) and _is_integer(shift, 0, 52)
    )


@_check
def partition(values: Array, keys: Array, n_parts: int) -> object:
    return (
        _is_array(values, 1, "iu")
        and _is_integer(n_parts, 1, 2**31)
        and (values.dtype != np.uint64 or _are_indices(values, values.shape, 2**63))
        and _are_indices(keys, values.shape, n_parts)
    )


# Candidates


@_check
def draw_ids(stream: Stream, table: IdTable, sets: Array, start: int, count: int) -> object:
    return (
        _is_table(table)
        and _is_stream(stream)
        and _is_integer(start, 0)
        and _is_integer(count, 0, (1 << DRAW_BITS) - start)
        and _are_indices(sets, (len(sets),), 1 << (63 - DRAW_BITS))
    )


@_check
def look_up(values: Array, ids: Array, scale: float) -> object:
    return (
        _is_array(values, 1)
        and _are_indices(ids, ids.shape, len(values))
        and isinstance(scale, Real)
    )


@_check
def sift_ids(ids: Array, banned: Array, count: int, unique: bool) -> object:
    return (
        _is_array(ids, 2, "i")
        and _is_array(banned, 2, "i" if banned.size else "fi")
        and len(ids) == len(banned)
        and _is_integer(count, 0, 2**32)
        and unique in (0, 1)
    )


# Sketch


@_check
def transpose(rows: Array, out: Array, at: int) -> object:
    return (
        _is_array(rows, 2)
        and _is_array(out, 2)
        and rows.shape[1] == len(out)
        and (not isinstance(out, np.ndarray) or out.flags.writeable)
        and _is_integer(at, 0, out.shape[1] - len(rows))
    )


@_check
def summarize(segments: Segments, size: int) -> object:
    values, starts, stops, weights, weight_starts = segments
    values_fit = (
        values.ndim == 1
        and values.dtype in (np.float32, np.float64)
        and _is_integer(size, 1)
        and _are_spans(starts, stops, values)
    )
    if not values_fit or weights is None:
        return values_fit
    return (
        _is_array(weights, 1)
        and _are_spans(weight_starts, weight_starts + (stops - starts), weights)
        and weight_starts.shape == starts.shape
        and ((weights >= 0) & (weights < np.inf)).all()
    )


@_check
def merge_summaries(a: Summary, b: Summary, size: int) -> object:
    return (
        _is_integer(size, 1) and _is_summary(a, a.starts.shape) and _is_summary(b, a.starts.shape)
    )


# Vectors


@_check
def squared_lengths(rows: Array) -> object:
    return _is_array(rows, 2) and rows.shape[1]


@_check
def nearest(
    rows: Array, points: Array, count: int = 1, *, dot: bool = False, among: Any = None
) -> object:
    fits = _is_array(rows, 2) and _is_array(points, 2) and rows.shape[1] == points.shape[1] > 0
    if among is None:
        return fits and dot in (0, 1) and _is_integer(count, 1, len(points))
    groups, candidates = among
    return (
        fits
        and _are_indices(groups, (len(rows),), len(candidates))
        and candidates.ndim == 2
        and _are_indices(candidates, candidates.shape, len(points))
        and dot in (0, 1)
        and _is_integer(count, 1, candidates.shape[1])
    )


@_check
def nearest_bits(rows: Array, points: Array) -> object:
    return (
        rows.ndim == 2
        and rows.shape[1:] == points.shape[1:]
        and points.size
        and rows.dtype == points.dtype == np.uint8
    )


@_check
def bit_counts(rows: Array, labels: Array, k: int) -> object:
    return (
        rows.ndim == 2
        and rows.shape[1]
        and rows.dtype == np.uint8
        and _is_integer(k, 1, 2**31)
        and _are_indices(labels, (len(rows),), k)
    )


@_check
def matmul(a: Array, b: Array) -> object:
    return _is_array(a, 2) and _is_array(b, 2) and a.shape[1] == len(b)


@_check
def residuals(rows: Array, picks: Array, labels: Array, centroids: Array) -> object:
    return (
        _fit_sub_spaces(rows, centroids)
        and _are_indices(picks, (len(picks),), len(rows))
        and _are_indices(labels, (len(picks), len(centroids)), centroids.shape[1])
    )


@_check
def cluster_sums(rows: Array, labels: Array, centroids: Array) -> object:
    fits = _fit_sub_spaces(rows, centroids)
    return fits and _are_indices(labels, (len(rows), len(centroids)), centroids.shape[1])


# Codes


@_check
def codes(rows: Array, codebook: Array, origins: Any = None) -> object:
    fits = _fit_sub_spaces(rows, codebook) and codebook.shape[1] <= 256
    if origins is None:
        return fits
    centroids, labels = origins
    return (
        fits
        and _is_array(centroids, 2)
        and centroids.shape[1:] == rows.shape[1:]
        and _are_indices(labels, (len(rows),), len(centroids))
    )
