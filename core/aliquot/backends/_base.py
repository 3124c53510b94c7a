"""The kernels that algorithms are written over, each in its plain array version."""

from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from aliquot.backends._checks import check_arguments
from aliquot.backends._graphs import GraphKernels
from aliquot.backends._ids import CandidateKernels, IdTable, draw_ids, sift_ids
from aliquot.backends._philox import Stream, philox
from aliquot.backends._quantizers import MOST_SCALE, RESERVE, QuantizerKernels, Shaping
from aliquot.backends._ranking import Partitions, ranking_gradient
from aliquot.backends._summary import Segments, Summary, compact, merge_column, sort_column

Array: TypeAlias = Any
"""An array on a backend's device."""

Item = TypeVar("Item")
Result = TypeVar("Result")

BUCKETS = 2048  # of `tally`
UNSUMMED_BITS = 24  # leaves 28 of a mantissa, so a bucket can add up 2**35 values

_CACHED_BYTES = 4 << 20  # a batch that a processor's cache holds
_BUS_BYTES = 64 << 20  # a batch that hides the cost of launching kernels
_BLOCK_VALUES = 1 << 22  # bounds the temporaries of the plain kernels


class ClusterSums(NamedTuple):
    """What the rows of each of `m x k` clusters add up to, measured from its centroid."""

    count: Array
    """Rows in the cluster: int64 `(m, k)`."""
    offset: Array
    """Sum of `row - centroid`: float32 `(m, k, width)`."""
    error: Array
    """Sum of `|row - centroid|**2`: float64 `(m, k)`."""
    farthest: Array
    """The first of the rows farthest from the centroid, 0 if there is none: int64 `(m, k)`."""


class Memory(NamedTuple):
    """A device's own memory, in bytes."""

    total: int
    free: int
    peak: int
    """The most that this process's arrays have held of it."""


@check_arguments
class Backend:
    """A device: an array namespace, and a short list of coarse kernels.

    This class is a complete, slow backend on NumPy. A subclass sets `xp` and the two transfers,
    which makes every kernel work on its device, and then overrides those worth tuning.

    Kernels take and return arrays on the device and never change their arguments. Vectors are
    finite float32. The backend owns its threads and streams, and no result depends on them.

    In every subclass too, a kernel runs inside `active()`, and only once its arguments have the
    shapes, types and ranges that are documented here.
    """

    xp: Any = np
    """The array namespace: NumPy, or a module with its interface."""

    priority: ClassVar[int] = -1
    """For `device="auto"`: above 0 is preferred to the CPU, which has 0, and below 0 is not."""

    _graphs, _quantizers = GraphKernels(), QuantizerKernels()
    _candidate_kernels = CandidateKernels

    def __init_subclass__(cls) -> None:
        check_arguments(cls)

    @staticmethod
    def device_of(array: Any) -> int | None:
        """Return the number of the device that `array` is on, if that is one of this kind."""
        return None

    def active(self) -> AbstractContextManager[None]:
        """Return the context in which `xp` makes and computes arrays on this device.

        Whoever uses `xp` enters it first. The backend's own methods need no such help.
        """
        return nullcontext()

    def memory(self) -> Memory | None:
        """Return the state of the device's memory, or `None` if that is the host's."""
        return None

    def batch_bytes(self) -> int:
        """Return how much data to hand the device at once, when it is streamed in by `map`."""
        memory = self.memory()
        return _CACHED_BYTES if memory is None else max(min(memory.free // 256, _BUS_BYTES), 1)

    def to_device(self, values: Any, dtype: Any = None) -> Array:
        """Return `values` as an array on the device, copied only if need be."""
        return self.xp.asarray(_off_gpu(values), dtype=dtype)

    def to_host(self, array: Array) -> NDArray[Any]:
        """Return a device array as a NumPy array."""
        return np.asarray(_off_gpu(array))

    def map(
        self, work: Callable[[Item], Result], items: Iterable[Item]
    ) -> Generator[Result, None, None]:
        """Yield `work(item)` for each item, in order.

        A backend may work on a few items at once, so that one batch is read while another is
        computed. `work` must therefore be safe to call from several threads.
        """
        return (work(item) for item in items)

    def random_words(self, stream: Stream, positions: Array) -> Array:
        """Return the stream's four words, uint32 `(n, 4)`, at each of `n` int64 positions."""
        return philox(self.xp, positions, stream.step, stream.key)

    def random_integers(self, stream: Stream, positions: Array, bounds: Array | int) -> Array:
        """Return an int64 for each position, exactly uniform on `[0, bound)`."""
        xp = self.xp
        words = self.random_words(stream, positions).astype(xp.uint64)
        bits = words[:, 0] | (words[:, 1] << 32)
        limits = xp.broadcast_to(self.to_device(bounds).astype(xp.uint64), bits.shape)
        values = bits % limits
        # The last run of `limit` values below 2**64 is cut short, and would favour small results.
        again = xp.flatnonzero(bits - values > ~limits + 1)
        if len(again):
            values[again] = self.random_integers(stream.fork("+"), positions[again], limits[again])
        return values.astype(xp.int64)

    def draw_rows(self, stream: Stream, start: int, stop: int, chances: Array | float) -> Array:
        """Return, ascending, the rows of `[start, stop)` whose word is below `chance * 2**32`.

        Row `r` reads word `r % 4` at position `r // 4`. There is one chance for all rows, or a
        float64 for each. One of 1 or more is certain.
        """
        xp = self.xp
        limits = xp.broadcast_to(self.to_device(chances, xp.float64), (stop - start,))
        kept = [xp.empty(0, xp.int64)]
        for low in range(start, stop, _BLOCK_VALUES):
            high = min(low + _BLOCK_VALUES, stop)
            words = self.random_words(stream, xp.arange(low // 4, -(-high // 4))).reshape(-1)
            below = words[low % 4 :][: high - low] * 2.0**-32 < limits[low - start : high - start]
            kept.append(xp.flatnonzero(below) + low)
        return xp.concatenate(kept)

    def draw_ids(
        self, stream: Stream, table: IdTable, sets: Array, start: int, count: int
    ) -> Array:
        """Return draws `[start, start + count)` of each set, with replacement: int64 `(n, count)`.

        Draw `j` of set `s` reads position `s << 36 | j`. An attempt that fails is made again at the
        same position, under the next key.
        """
        return draw_ids(self.xp, stream, table, sets, start, count)

    def look_up(self, values: Array, ids: Array, scale: float) -> Array:
        """Return `values[ids] * scale`, for float64 values and int64 ids of any shape."""
        return values.take(ids) if scale == 1 else values.take(ids) * scale

    def sift_ids(self, ids: Array, banned: Array, count: int, unique: bool) -> Array:
        """Return the first `count` good ids of each row, in order, and then -1: `(n, count)`.

        An id is good unless it is negative, in that row of `banned`, or with `unique` a repeat.
        """
        return sift_ids(self.xp, ids, banned, count, unique)

    def gradient_norms(self, grad: Array, hess: Array, regularization: float) -> Array:
        """Return `sqrt(sum(grad**2 + regularization * hess**2))` for each row of `(n, targets)`.

        It is float64 throughout, with targets added in order and no operation fused.
        """
        xp = self.xp
        total = xp.zeros(len(grad))
        for target in range(grad.shape[1]):
            g, h = grad[:, target].astype(xp.float64), hess[:, target].astype(xp.float64)
            total += g * g + regularization * (h * h)
        return xp.sqrt(total)

    def tally(self, values: Array, low: int, shift: int) -> Array:
        """Return a histogram of the bits of float64 values, less their signs: int64 `(2, 2048)`.

        A value falls in bucket `(bits - low) >> shift`, if there is one. Row 0 counts a bucket's
        values, and row 1 adds up their offsets in it, each shifted right by 24 bits. `shift` is 52
        at most.
        """
        xp = self.xp
        offsets = xp.abs(values).view(xp.int64) - low
        offsets = offsets[(offsets >= 0) & (offsets >> shift < BUCKETS)]
        found = xp.zeros((2, BUCKETS), xp.int64)
        xp.add.at(found[0], offsets >> shift, 1)
        xp.add.at(found[1], offsets >> shift, (offsets & ((1 << shift) - 1)) >> UNSUMMED_BITS)
        return found

    def partition(self, values: Array, keys: Array, n_parts: int) -> tuple[Array, Array]:
        """Return int64 values stably sorted by their int32 keys, and the `n_parts + 1` edges."""
        order = self.xp.argsort(keys, kind="stable")
        return values[order], self.xp.searchsorted(keys[order], self.xp.arange(n_parts + 1))

    def squared_lengths(self, rows: Array) -> Array:
        """Return each row's squared length, float64 `(n,)`; not finite if a value is not."""
        wide = rows.astype(self.xp.float64)
        return (wide * wide).sum(axis=1)

    def nearest(
        self,
        rows: Array,
        points: Array,
        count: int = 1,
        *,
        dot: bool = False,
        among: tuple[Array, Array] | None = None,
    ) -> Array:
        """Return the `count` points nearest each row, nearest first: int32 `(n, count)`.

        The answer is exact: points are ranked by float64 squared distance, or by largest inner
        product with `dot`, and then by their number.

        `among=(groups, candidates)` limits row `i` to the points `candidates[groups[i]]`. Both
        are int32, and each list of candidates ascends.
        """
        xp = self.xp
        wide = points.astype(xp.float64)
        found = xp.empty((len(rows), count), xp.int32)
        height = max(1, _BLOCK_VALUES // wide.size)
        for low in range(0, len(rows), height):
            block = slice(low, low + height)
            ids = xp.arange(len(points))[None] if among is None else among[1][among[0][block]]
            row = rows[block, None, :].astype(xp.float64)
            scores = (-row * wide[ids] if dot else (row - wide[ids]) ** 2).sum(axis=2)
            ranks = xp.argsort(scores, axis=1, kind="stable")[:, :count]
            found[block] = xp.take_along_axis(xp.broadcast_to(ids, scores.shape), ranks, axis=1)
        return found

    def nearest_bits(self, rows: Array, points: Array) -> Array:
        """Return the first point of least Hamming distance from each row: int32 `(n,)`.

        Both are bits packed into uint8.
        """
        xp, found = self.xp, self.xp.empty(len(rows), np.int32)
        wide, height = _unpacked(xp, points), max(1, _BLOCK_VALUES // (8 * rows.shape[1]))
        for low in range(0, len(rows), height):
            block = slice(low, low + height)
            found[block] = self.nearest(_unpacked(xp, rows[block]), wide)[:, 0]
        return found

    def bit_counts(self, rows: Array, labels: Array, k: int) -> Array:
        """Return how many rows of each of `k` labels have each bit set: int32 `(k, 8 * bytes)`.

        Bits are numbered as `numpy.unpackbits` does, from the highest of each byte.
        """
        xp, height = self.xp, max(1, _BLOCK_VALUES // (8 * rows.shape[1]))
        counts = xp.zeros((k, 8 * rows.shape[1]), np.int32)
        for low in range(0, len(rows), height):
            block = slice(low, low + height)
            xp.add.at(counts, labels[block], _unpacked(xp, rows[block]).astype(np.int32))
        return counts

    def matmul(self, a: Array, b: Array) -> Array:
        """Return the float32 product of two float32 matrices of any layout.

        It may differ from the exact one by float32's rounding, in the same way on every run.
        """
        return self.xp.matmul(a.astype(np.float64), b.astype(np.float64)).astype(np.float32)

    def codes(
        self, rows: Array, codebook: Array, origins: tuple[Array, Array] | None = None
    ) -> Array:
        """Return the nearest codeword to each sub-vector of each row: uint8 `(n, m)`.

        `codebook` is `(m, k, width)`, with `k <= 256` and `m * width` columns in `rows`. With
        `origins=(centroids, labels)`, what is encoded is `rows - centroids[labels]`.

        A backend may work in float32, and so choose a codeword whose squared distance is within
        float32 rounding, or one part in 2**14, of the least.
        """
        xp = self.xp
        if origins is not None:
            rows = rows - origins[0][origins[1]]
        parts = rows.reshape(len(rows), len(codebook), codebook.shape[2])
        found = [self.nearest(parts[:, part], words) for part, words in enumerate(codebook)]
        return xp.concatenate(found, axis=1).astype(xp.uint8)

    def residuals(self, rows: Array, picks: Array, labels: Array, centroids: Array) -> Array:
        """Return `rows[picks]`, each sub-vector less its centroid: float32 `(n, m * width)`.

        `picks` is int64 `(n,)`, `labels` is `(n, m)` and `centroids` `(m, k, width)`.
        """
        chosen = centroids[self.xp.arange(len(centroids)), labels]
        return rows[picks] - chosen.reshape(len(picks), rows.shape[1])

    def cluster_sums(self, rows: Array, labels: Array, centroids: Array) -> ClusterSums:
        """Add up the clusters of `m` sub-spaces: `labels` is `(n, m)`, `centroids` `(m, k, width)`.

        Plain k-means is the case `m = 1`. The sums repeat exactly from run to run.
        """
        xp = self.xp
        m, k, width = centroids.shape
        slots = (labels + xp.arange(m) * k).reshape(-1)
        offsets = (rows.reshape(-1, width) - centroids.reshape(-1, width)[slots]).astype(xp.float64)
        errors = (offsets * offsets).sum(axis=1)
        count = xp.bincount(slots, minlength=m * k)
        order = xp.lexsort(xp.stack([-errors, slots.astype(xp.float64)]))
        first = xp.minimum(xp.cumsum(count) - count, len(slots) - 1)
        return ClusterSums(
            count.reshape(m, k),
            self._sum_by(slots, offsets, m * k).astype(xp.float32).reshape(m, k, width),
            self._sum_by(slots, errors[:, None], m * k).reshape(m, k),
            xp.where(count > 0, order[first] // m, 0).reshape(m, k),
        )

    def transpose(self, rows: Array, out: Array, at: int) -> None:
        """Copy `rows`, `(n, columns)` of any layout and real type, to `out[:, at : at + n]`.

        This is the one kernel that writes to an argument.
        """
        out[:, at : at + len(rows)] = rows.T

    def summarize(self, segments: Segments, size: int) -> Summary:
        """Sort each column, and compact it to at most `size + 2` entries.

        A column of more than `size` distinct values keeps its first, its last, and each at which
        `floor(rank * (size / whole weight))` rises. The weight between two that are kept goes half
        to each, which adds an error of under `whole weight / (2 * size)`. Each value's weights
        are added in row order, and then those sums in sorted order, so every backend gives the
        same bits.
        """
        columns = range(len(segments.starts))
        return compact(self.xp, [sort_column(self.xp, segments, c) for c in columns], size)

    def merge_summaries(self, a: Summary, b: Summary, size: int) -> Summary:
        """Add two summaries, and compact the sum as `summarize` does."""
        return compact(
            self.xp, [merge_column(self.xp, a, b, c) for c in range(len(a.starts))], size
        )

    def _shaped_codes(
        self, rows: Array, codebook: Array, origins: tuple[Array, Array] | None, shaping: Shaping
    ) -> Array:
        """Do as `codes` does, with each sub-vector scaled as `shaping` says."""
        xp = self.xp
        if origins is not None:
            rows = rows - origins[0][origins[1]]
        parts = rows.reshape(len(rows), len(codebook), codebook.shape[2])
        remaining = (1 + RESERVE) * self.squared_lengths(rows) + 1e-37
        excess = xp.zeros(len(rows))
        found = []
        for number, words in enumerate(codebook):
            part = parts[:, number]
            scales = xp.clip(1 - shaping.gain * excess / remaining, 1 / MOST_SCALE, MOST_SCALE)
            found.append(self.codes(part * scales[:, None].astype(np.float32), words[None]))
            squares = (part * part).sum(axis=1)
            excess += shaping.errors(part, words[found[-1][:, 0]]) - shaping.bias * squares
            remaining -= squares
        return xp.concatenate(found, axis=1)

    def _ranking_gradient(
        self, vectors: Array, squares: Array, partitions: Partitions, drawn: int, are_rows: bool
    ) -> tuple[Array, Array, Array, Array]:
        """Return the ranking loss's gradient by points and by biases, then shares and prices.

        `vectors` is `(groups, n, dim)`. This kernel is private, since the loss is free to change.
        """
        rows, (points, bias, shares, prices) = vectors.reshape(-1, vectors.shape[2]), partitions
        scores = (self.matmul(rows, points.T) - bias).reshape(*vectors.shape[:2], -1)
        gradient, shares, prices = ranking_gradient(
            self.xp, scores, squares, shares, prices, drawn, are_rows
        )
        gradient = gradient.reshape(len(rows), -1)
        return self.matmul(gradient.T, rows), -gradient.sum(axis=0), shares, prices

    def _sum_by(self, slots: Array, values: Array, size: int) -> Array:
        """Sum `values` by slot, in fixed point, so that the order of the additions is free."""
        xp = self.xp
        bounds = xp.zeros(size)
        xp.maximum.at(bounds, slots, xp.abs(values).max(axis=1))
        scales = xp.ldexp(1.0, 62 - len(slots).bit_length() - xp.frexp(bounds)[1])[:, None]
        totals = xp.zeros((size, values.shape[1]), xp.int64)
        xp.add.at(totals, slots, xp.rint(values * scales[slots]).astype(xp.int64))
        return totals / scales


def _unpacked(xp: Any, rows: Array) -> Array:
    """Return packed bits as float32 zeros and ones, whose squared distance is Hamming's."""
    return xp.unpackbits(rows.reshape(-1)).reshape(len(rows), -1).astype(np.float32)


def _off_gpu(values: Any) -> Any:
    """Return a CUDA array's copy on the host, which CuPy makes only when asked; else `values`."""
    if hasattr(values, "__cuda_array_interface__"):
        return values.get() if hasattr(values, "get") else np.from_dlpack(values, device="cpu")
    return values


def on_device_of(array: Any) -> AbstractContextManager[Any]:
    """Return the context in which to compute on an array whose backend is not known."""
    device = getattr(array, "device", None)
    return device if isinstance(device, AbstractContextManager) else nullcontext()
