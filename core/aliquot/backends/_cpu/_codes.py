"""The nearest codeword to each sub-vector.

Sub-vectors are short, so finding the least distance costs as much as computing the distances.
Here each lane is a row, so no minimum is taken across lanes. A distance's low eight bits are
replaced by the codeword's number. Positive floats sort as integers do, so one integer minimum
finds both.
"""

import numpy as np

from aliquot._jit.decorators import helper, kernel
from aliquot._jit.vectors import (
    LANES,
    TILE_PANELS,
    TILE_ROWS,
    fma,
    item,
    load,
    maximum,
    minimum,
    multiply_tile,
    put,
    splat,
    store,
    to_line,
    total,
    view,
)
from aliquot.backends._base import Array
from aliquot.backends._quantizers import MOST_SCALE, RESERVE

_BLOCK = TILE_PANELS * LANES  # rows
_FIELDS = 6  # of a block's state, each with a value for every row
_EXCESS, _REMAINING, _SCALE, _SQUARE, _CENTRED_SQUARE, _WORD_SQUARE = range(
    0, _FIELDS * _BLOCK, _BLOCK
)


def lay_out(codebook: Array) -> tuple[Array, Array, Array]:
    """Return each sub-space's centre, its codewords as the kernel reads them, and their squares.

    The codewords are `[sub-space and codeword, term]`. The terms are `-2 * word`, from the centre,
    and then `|word|**2`, which is infinite for the padding of the last tile.
    """
    m, k, width = codebook.shape
    centres = np.median(codebook, axis=1, keepdims=True).astype(np.float32)  # an outlier has a word
    words = codebook - centres
    terms = np.zeros((m, -(-k // TILE_ROWS) * TILE_ROWS, width + 1), np.float32)
    terms[:, :k, :width] = -2 * words
    terms[:, :k, width] = np.einsum("mkw,mkw->mk", words, words)
    terms[:, k:, width] = np.inf
    squares = np.einsum("mkw,mkw->mk", codebook, codebook).astype(np.float32)
    return centres.reshape(-1), terms.reshape(-1, width + 1), squares


@kernel
def codes(
    rows: Array,
    centroids: Array,
    labels: Array,
    centres: Array,
    words: Array,
    word_squares: Array,
    shaping: tuple[bool, float, float],
    found: Array,
    first: int,
    last: int,
) -> None:
    """Fill `found[first:last]` with the codes of `rows - centroids[labels]`.

    `shaping` has the fields of `Shaping`. With a gain of 0, each code is simply the nearest.
    """
    dot, bias, gain = shaping
    dim = rows.shape[1]
    m = found.shape[1]
    terms = words.shape[1]
    width = terms - 1
    stride = dim + LANES
    block = np.zeros(_BLOCK * stride, np.float32)
    floats = np.ones(_BLOCK * (terms + TILE_ROWS) + LANES, np.float32)
    products = floats[to_line(floats) :]
    panels = products[_BLOCK * TILE_ROWS :]  # [panel, term, row of the panel]; the last term is 1
    keys = np.empty(_BLOCK, np.int32)
    state = np.zeros(_FIELDS * _BLOCK, np.float32)
    for low in range(first, last, _BLOCK):
        height = min(_BLOCK, last - low)
        for r in range(height):
            row = (low + r) * dim
            origin = labels[low + r] * dim
            for i in range(dim):
                put(block, r * stride + i, item(rows, row + i) - item(centroids, origin + i))
            put(state, _EXCESS + r, 0)
            put(state, _REMAINING + r, _reserve(block, r * stride, dim))
        for part in range(m):
            for panel in range(TILE_PANELS):
                for i in range(width):
                    at = panel * LANES * stride + part * width + i
                    for lane in range(LANES):
                        value = item(block, at + lane * stride)
                        put(panels, (panel * terms + i) * LANES + lane, value)
                _scale_panel(panels, panel, width, centres, part * width, state, gain)
            _least_keys(words, part, len(words) // m, panels, products, state, keys)
            for r in range(height):
                code = item(keys, r) & 255
                put(found, (low + r) * m + part, code)
                put(
                    state, _WORD_SQUARE + r, item(word_squares, part * word_squares.shape[1] + code)
                )
            for lane in range(0, _BLOCK, LANES):
                _add_excess(state, keys, lane, dot, bias)


@helper
def _reserve(block: Array, start: int, dim: int) -> float:
    """Return a row's squared length, and a little more. The block is padded with zeros."""
    squares = splat(np.float32(0))
    for i in range(start, start + dim, LANES):
        squares = fma(load(block, i), load(block, i), squares)
    return np.float32(1 + RESERVE) * total(squares)  # type: ignore[no-any-return]


@helper
def _scale_panel(
    panels: Array, panel: int, width: int, centres: Array, at: int, state: Array, gain: float
) -> None:
    """Scale a panel's sub-vectors against their excess, and measure them from the centre."""
    lane = panel * LANES
    remaining = maximum(load(state, _REMAINING + lane), splat(np.float32(1e-37)))
    scale = splat(np.float32(1)) - splat(np.float32(gain)) * load(state, _EXCESS + lane) / remaining
    scale = minimum(
        maximum(scale, splat(np.float32(1 / MOST_SCALE))), splat(np.float32(MOST_SCALE))
    )
    squares = centred_squares = splat(np.float32(0))
    for i in range(width):
        place = (panel * (width + 1) + i) * LANES
        x = load(panels, place)
        centred = x * scale - splat(item(centres, at + i))
        store(panels, place, centred)
        squares = fma(x, x, squares)
        centred_squares = fma(centred, centred, centred_squares)
    store(state, _SCALE + lane, scale)
    store(state, _SQUARE + lane, squares)
    store(state, _CENTRED_SQUARE + lane, centred_squares)


@helper
def _least_keys(
    words: Array, part: int, k: int, panels: Array, products: Array, state: Array, out: Array
) -> None:
    """Write each row's least squared distance, with its codeword's number in the low bits."""
    squares = load(state, _CENTRED_SQUARE)
    other_squares = load(state, _CENTRED_SQUARE + _BLOCK - LANES)
    keys = other_keys = splat(np.int32(2**31 - 1))
    mask = splat(np.int32(-256))
    for word in range(0, k, TILE_ROWS):
        multiply_tile(words, panels, products, (part * k + word, np.intp(0), np.intp(0)))
        for j in range(TILE_ROWS):  # with one panel, the other is the same again
            number = splat(np.int32(word + j))
            x = load(products, j * _BLOCK) + squares
            y = load(products, (j + 1) * _BLOCK - LANES) + other_squares
            keys = minimum(keys, view(x, np.int32) & mask | number)
            other_keys = minimum(other_keys, view(y, np.int32) & mask | number)
    store(out, 0, keys)
    store(out, _BLOCK - LANES, other_keys)


@helper
def _add_excess(state: Array, keys: Array, lane: int, dot: bool, bias: float) -> None:
    """A sub-vector's product with its codeword follows from their distance and their lengths."""
    scale = load(state, _SCALE + lane)
    square = load(state, _SQUARE + lane)
    word_square = load(state, _WORD_SQUARE + lane)
    distance = view(load(keys, lane), np.float32)
    product = (scale * scale * square + word_square - distance) / (scale + scale)
    error = product - square if dot else word_square - product
    excess = load(state, _EXCESS + lane) + error - splat(np.float32(bias)) * square
    store(state, _EXCESS + lane, excess)
    store(state, _REMAINING + lane, load(state, _REMAINING + lane) - square)
