"""The kernels that samplers use: random words, scores, selection and partition."""

import numpy as np

from aliquot.backends._base import BUCKETS, Array
from aliquot.backends._cuda._device import Device
from aliquot.backends._ids import KINDS, IdTable
from aliquot.backends._philox import Stream

MOST_PARTS = 256  # as in partition.cu

_TALLIED = 1 << 16  # as in scores.cu
_CHUNK = 4096  # keys that one warp deals


def random_words(device: Device, stream: Stream, positions: Array) -> Array:
    n = len(positions)
    words = device.xp.empty((n, 4), np.uint32)
    positions = device.packed(positions, np.int64)
    device.run("draws.random_words", positions, n, stream.step, stream.key, words, threads=n)
    return words


def draw_rows(device: Device, stream: Stream, start: int, stop: int, chances: Array) -> Array:
    xp, n = device.xp, (stop - 1) // 32 - start // 32 + 1
    marks, counts = xp.empty(n, np.uint32), xp.empty(n, np.int32)
    given = start, stop, device.packed(chances, np.float64), chances.size > 1
    device.run("draws.mark_rows", *given, stream.step, stream.key, n, marks, counts, threads=8 * n)
    ends = xp.cumsum(counts, dtype=np.int64)
    rows = xp.empty(int(ends[-1]), np.int64)
    device.run("draws.list_rows", start, marks, ends, n, rows, threads=n)
    return rows


def draw_ids(
    device: Device, stream: Stream, table: IdTable, sets: Array, start: int, count: int
) -> Array:
    (kind, size, values), out = table, device.xp.empty((len(sets), count), np.int64)
    bits = (size if kind == "log_uniform" else size - 1).bit_length()
    values = None if values is None else device.packed(values, values.dtype)
    given = KINDS.index(kind), size, bits, values, stream.step, stream.key
    draws = device.packed(sets, np.int64), start, count, out.size
    device.run("draws.draw_ids", *given, *draws, out, threads=out.size)
    return out


def gradient_norms(device: Device, grad: Array, hess: Array, regularization: float) -> Array:
    kind, out = np.result_type(grad.dtype, hess.dtype, np.float32), device.xp.empty(len(grad))
    given = device.packed(grad, kind), device.packed(hess, kind), kind.itemsize == 8, *grad.shape
    device.run("scores.gradient_norms", *given, float(regularization), out, threads=len(out))
    return out


def tally(device: Device, values: Array, low: int, shift: int) -> Array:
    found, n = device.xp.zeros((2, BUCKETS), np.int64), len(values)
    bits = device.packed(values, np.float64).view(np.int64)
    device.run("scores.tally", bits, n, low, shift, found, blocks=-(-n // _TALLIED))
    return found


def partition(device: Device, values: Array, keys: Array, n_parts: int) -> tuple[Array, Array]:
    xp, n = device.xp, len(values)
    chunks = n // _CHUNK + 1
    given = device.packed(values, np.int64), device.packed(keys, np.int32), n, n_parts, chunks
    counts, moved = xp.zeros(n_parts * chunks + 1, np.int64), xp.empty(n, np.int64)
    device.run("partition.deal", *given, counts[1:], None, threads=32 * chunks)
    places = xp.cumsum(counts)
    device.run("partition.deal", *given, places, moved, threads=32 * chunks if n else 0)
    return moved, places[::chunks].copy()
