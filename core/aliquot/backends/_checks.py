"""Tuned kernels check no bounds, so what each relies on is checked before it runs."""

import numpy as np

from aliquot._errors import InvalidValueError
from aliquot.backends._base import Array
from aliquot.backends._ids import TRY_BITS, IdTable

Pair = tuple[Array, Array] | None

_INT, _FLOAT = np.dtype(np.int64), np.dtype(np.float64)


def draw_rows(start: int, stop: int, chances: Array) -> None:
    _require(0 <= start < stop and chances.shape in ((1,), (stop - start,)), "draw_rows")


def draw_ids(table: IdTable, sets: Array, start: int, count: int) -> None:
    kind, size, values = table
    _require(sets.ndim == 1 and 0 <= start <= start + count <= 1 << TRY_BITS, "draw_ids")
    if kind == "alias":
        _require(values.shape == (size,) and values.dtype == _INT and 0 < size < 2**32, "draw_ids")
    elif kind == "tree":
        nodes = 2 << (size - 1).bit_length()
        _require(values.shape == (nodes,) and values.dtype == _FLOAT, "draw_ids")
    else:
        _require(kind in ("uniform", "log_uniform") and 0 < size <= 2**62, "draw_ids")


def sift_ids(ids: Array, banned: Array) -> None:
    _require(ids.ndim == banned.ndim == 2 and len(ids) == len(banned), "sift_ids")


def gradient_norms(grad: Array, hess: Array) -> None:
    _require(grad.ndim == 2 and grad.shape == hess.shape, "gradient_norms")


def tally(values: Array, low: int, shift: int) -> None:
    _require(values.ndim == 1 and low >= 0 and 0 <= shift <= 52, "tally")


def partition(values: Array, keys: Array, n_parts: int) -> None:
    _require(values.ndim == 1 and _are_places(keys, values.shape, n_parts), "partition")


def nearest(rows: Array, points: Array, count: int, among: Pair) -> None:
    _require(rows.shape[1:] == points.shape[1:], "nearest")
    if among is not None:
        groups, candidates = among
        _require(_are_places(groups, (len(rows),), len(candidates)), "nearest")
        _require(_are_places(candidates, candidates.shape, len(points)), "nearest")
    _require(1 <= count <= (len(points) if among is None else among[1].shape[1]), "nearest")


def nearest_bits(rows: Array, points: Array) -> None:
    alike = rows.ndim == 2 and rows.shape[1:] == points.shape[1:]
    _require(alike and points.size and rows.dtype == points.dtype == np.uint8, "nearest_bits")


def bit_counts(rows: Array, labels: Array, k: int) -> None:
    _require(rows.ndim == 2 and rows.dtype == np.uint8, "bit_counts")
    _require(_are_places(labels, (len(rows),), k), "bit_counts")


def matmul(a: Array, b: Array) -> None:
    _require(a.ndim == b.ndim == 2 and a.shape[1] == len(b), "matmul")


def codes(rows: Array, codebook: Array, origins: Pair) -> None:
    m, k, width = codebook.shape
    _require(rows.shape[1:] == (m * width,) and 0 < k <= 256, "codes")
    if origins is not None:
        centroids, labels = origins
        _require(centroids.shape[1:] == rows.shape[1:], "codes")
        _require(_are_places(labels, (len(rows),), len(centroids)), "codes")


def residuals(rows: Array, picks: Array, labels: Array, centroids: Array) -> None:
    m, k, width = centroids.shape
    _require(rows.shape[1:] == (m * width,), "residuals")
    _require(_are_places(picks, (len(picks),), len(rows)), "residuals")
    _require(_are_places(labels, (len(picks), m), k), "residuals")


def cluster_sums(rows: Array, labels: Array, centroids: Array) -> None:
    m, k, width = centroids.shape
    _require(rows.shape[1:] == (m * width,), "cluster_sums")
    _require(_are_places(labels, (len(rows), m), k), "cluster_sums")


def _require(holds: object, kernel: str) -> None:
    if not holds:
        raise InvalidValueError(
            f"the arguments of Backend.{kernel} do not have the shapes and ranges that it documents"
        )


def _are_places(array: Array, shape: tuple[int, ...], limit: int) -> bool:
    return array.shape == shape and (
        not array.size or (int(array.min()) >= 0 and int(array.max()) < limit)
    )
