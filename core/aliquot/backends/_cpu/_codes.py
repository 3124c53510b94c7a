"""The nearest codeword to each sub-vector.

Sub-vectors are short, so finding the least distance costs as much as computing the distances.
Here each lane is a row, so no minimum is taken across lanes. A distance's low eight bits are
replaced by the codeword's number. Positive floats sort as integers do, so one integer minimum
finds both.
"""

import numpy as np

from aliquot._jit.decorators import kernel
from aliquot._jit.vectors import (
    LANES,
    TILE_PANELS,
    TILE_ROWS,
    fma,
    item,
    load,
    minimum,
    multiply_tile,
    put,
    splat,
    store,
    to_line,
    view,
)
from aliquot.backends._base import Array

_BLOCK = TILE_PANELS * LANES  # rows


def lay_out(codebook: Array) -> tuple[Array, Array]:
    """Return each sub-space's centre, flattened, and its codewords as the kernel reads them.

    Those are `[sub-space and codeword, term]`. The terms are `-2 * word`, from the centre, and then
    `|word|**2`, which is infinite for the padding of the last tile.
    """
    m, k, width = codebook.shape
    centres = codebook.mean(axis=1, keepdims=True, dtype=np.float32)
    words = codebook - centres
    terms = np.zeros((m, -(-k // TILE_ROWS) * TILE_ROWS, width + 1), np.float32)
    terms[:, :k, :width] = -2 * words
    terms[:, :k, width] = np.einsum("mkw,mkw->mk", words, words)
    terms[:, k:, width] = np.inf
    return centres.reshape(-1), terms.reshape(-1, width + 1)


@kernel
def codes(
    rows: Array,
    centroids: Array,
    labels: Array,
    centres: Array,
    words: Array,
    found: Array,
    first: int,
    last: int,
) -> None:
    """Fill `found[first:last]` with the codes of `rows - centroids[labels]`."""
    dim, m, terms = rows.shape[1], found.shape[1], words.shape[1]
    width, k, stride = terms - 1, len(words) // m, dim + LANES
    block = np.zeros(_BLOCK * stride, np.float32)
    floats = np.ones(_BLOCK * (terms + TILE_ROWS) + LANES, np.float32)
    products = floats[to_line(floats) :]
    panels = products[_BLOCK * TILE_ROWS :]  # [panel, term, row of the panel]; the last term is 1
    best = np.empty(_BLOCK, np.int32)
    for low in range(first, last, _BLOCK):
        height = min(_BLOCK, last - low)
        for r in range(height):
            row, origin = (low + r) * dim, labels[low + r] * dim
            for i in range(dim):
                offset = item(rows, row + i) - item(centroids, origin + i)
                put(block, r * stride + i, offset - item(centres, i))
        for part in range(m):
            for panel in range(TILE_PANELS):
                for i in range(width):
                    at = panel * LANES * stride + part * width + i
                    for lane in range(LANES):
                        value = item(block, at + lane * stride)
                        put(panels, (panel * terms + i) * LANES + lane, value)
            squares = other_squares = splat(np.float32(0))
            for i in range(width):
                x = load(panels, i * LANES)
                y = load(panels, ((TILE_PANELS - 1) * terms + i) * LANES)
                squares, other_squares = fma(x, x, squares), fma(y, y, other_squares)

            keys = other_keys = splat(np.int32(2**31 - 1))
            for word in range(0, k, TILE_ROWS):
                multiply_tile(words, panels, products, (part * k + word, np.intp(0), np.intp(0)))
                for j in range(TILE_ROWS):  # with one panel, the other is the same again
                    mask, number = splat(np.int32(-256)), splat(np.int32(word + j))
                    x = load(products, j * _BLOCK) + squares
                    y = load(products, (j + 1) * _BLOCK - LANES) + other_squares
                    keys = minimum(keys, view(x, np.int32) & mask | number)
                    other_keys = minimum(other_keys, view(y, np.int32) & mask | number)
            store(best, 0, keys)
            store(best, _BLOCK - LANES, other_keys)
            for r in range(height):
                put(found, (low + r) * m + part, item(best, r))
