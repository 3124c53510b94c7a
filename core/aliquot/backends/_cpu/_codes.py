"""The nearest codeword to each sub-vector.

Sub-vectors are short, so finding the least distance costs as much as computing the distances.
Here a distance's low eight bits are replaced by the codeword's number. Positive floats sort as
integers do, so one integer minimum finds both, on execution units that the multiplies leave idle.
"""

import numpy as np

from aliquot.backends._base import Array
from aliquot.backends._cpu._jit import helper, kernel
from aliquot.backends._cpu._simd import (
    LANES,
    counting,
    fma,
    item,
    least,
    load,
    minimum,
    splat,
    store,
    view,
)

_TILE = 4  # rows whose accumulators stay in registers
_BLOCK = 64  # rows that meet one sub-space's codewords while those are in the L1 cache


def lay_out(codebook: Array) -> tuple[Array, Array]:
    """Return each sub-space's centre, flattened, and its codewords as the kernel reads them.

    Those are `[sub-space, panel, term, codeword of the panel]`. The terms are `-2 * word`, from
    the centre, and then `|word|**2`, which is infinite for the padding of the last panel.
    """
    m, k, width = codebook.shape
    centres = codebook.mean(axis=1, keepdims=True)
    words = codebook - centres
    terms = np.zeros((m, -(-k // LANES) * LANES, width + 1), np.float32)
    terms[:, :k, :width] = -2 * words
    terms[:, :k, width] = np.einsum("mkw,mkw->mk", words, words)
    terms[:, k:, width] = np.inf
    # A load that straddles two cache lines costs double, and NumPy aligns to 16 bytes only.
    spare = np.empty(terms.size + LANES, np.float32)
    panels = spare[-spare.ctypes.data % 64 // 4 :][: terms.size].reshape(m, -1, width + 1, LANES)
    panels[...] = terms.reshape(m, -1, LANES, width + 1).transpose(0, 1, 3, 2)
    return centres.reshape(-1), panels


@helper
def _keep(distances: Array, numbers: Array, best: Array, row: int) -> None:
    keys = view(distances, np.int32) & splat(np.int32(-256)) | numbers
    store(best, row * LANES, minimum(load(best, row * LANES), keys))


@kernel
def codes(
    rows: Array,
    centroids: Array,
    labels: Array,
    centres: Array,
    panels: Array,
    found: Array,
    first: int,
    last: int,
) -> None:
    """Fill `found[first:last]` with the codes of `rows - centroids[labels]`."""
    dim, (m, n_panels, terms, _) = rows.shape[1], panels.shape
    width = terms - 1
    block = np.empty((_BLOCK, dim), np.float32)
    squares = np.empty(_BLOCK, np.float32)
    best = np.empty(_BLOCK * LANES, np.int32)
    for low in range(first, last, _BLOCK):
        height = min(_BLOCK, last - low)
        for r in range(-(-height // _TILE) * _TILE):
            row = min(low + r, last - 1)
            origin = labels[row] * dim
            for i in range(dim):
                offset = item(rows, row * dim + i) - item(centroids, origin + i)
                block[r, i] = offset - item(centres, i)
        for part in range(m):
            for r in range(height):
                square = np.float32(0)
                for i in range(width):
                    value = item(block, r * dim + part * width + i)
                    square += value * value
                squares[r] = square
                store(best, r * LANES, splat(np.int32(2**31 - 1)))
            for r in range(0, height, _TILE):
                at_row = r * dim + part * width
                for panel in range(n_panels):
                    at = (part * n_panels + panel) * terms * LANES
                    bias = load(panels, at + width * LANES)
                    a = bias + splat(item(squares, r))
                    b = bias + splat(item(squares, r + 1))
                    c = bias + splat(item(squares, r + 2))
                    d = bias + splat(item(squares, r + 3))
                    for i in range(width):
                        words = load(panels, at + i * LANES)
                        a = fma(words, splat(item(block, at_row + i)), a)
                        b = fma(words, splat(item(block, at_row + i + dim)), b)
                        c = fma(words, splat(item(block, at_row + i + 2 * dim)), c)
                        d = fma(words, splat(item(block, at_row + i + 3 * dim)), d)
                    numbers = counting(np.int32(panel * LANES))
                    _keep(a, numbers, best, r)
                    _keep(b, numbers, best, r + 1)
                    _keep(c, numbers, best, r + 2)
                    _keep(d, numbers, best, r + 3)
            for r in range(height):
                found[low + r, part] = least(load(best, r * LANES)) & 255
