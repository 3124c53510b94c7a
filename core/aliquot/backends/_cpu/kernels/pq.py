"""Product quantization: the nearest codeword to each sub-vector.

Sub-vectors are short, so finding the least distance costs as much as computing the distances.
Here each lane is a row, so no minimum is taken across lanes. A distance's low eight bits are
replaced by the codeword's number. Positive floats sort as integers do, so one integer minimum
finds both.
"""

from typing import NamedTuple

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
from aliquot.backends._kernels import Array
from aliquot.backends._reference.codes import MAX_SCALE, RESERVE, Shaping

_BLOCK = TILE_PANELS * LANES  # rows

# A block's `state` has six fields, each with a value for every row. These are their offsets.
_N_FIELDS = 6
_EXCESS = 0 * _BLOCK  # as `Shaping` defines it
_REMAINING = 1 * _BLOCK  # the squared length that is still to be encoded, with its reserve
_SCALE = 2 * _BLOCK  # the factor of the current sub-vector
_SQUARE = 3 * _BLOCK  # that sub-vector's squared length
_CENTRED_SQUARE = 4 * _BLOCK  # its squared distance from the centre, once it is scaled
_WORD_SQUARE = 5 * _BLOCK  # the squared length of its codeword


class Codebook(NamedTuple):
    """A codebook as `encode` reads it, in float32."""

    centres: Array
    """The centre of each sub-space, end to end."""
    words: Array
    """`[sub-space and codeword, term]`. The terms are `-2 * word`, measured from the centre, and
    then `|word|**2`, which is infinite for the padding of the last tile."""
    word_squares: Array
    """The squared length of each codeword, measured from zero: `(m, k)`."""


def lay_out(codebook: Array) -> Codebook:
    m, k, width = codebook.shape
    # The centre is a median, since an outlying row may have a codeword of its own.
    centres = np.median(codebook, axis=1, keepdims=True).astype(np.float32)
    words = codebook - centres
    terms = np.zeros((m, -(-k // TILE_ROWS) * TILE_ROWS, width + 1), np.float32)
    terms[:, :k, :width] = -2 * words
    terms[:, :k, width] = np.einsum("mkw,mkw->mk", words, words)
    terms[:, k:, width] = np.inf
    squares = np.einsum("mkw,mkw->mk", codebook, codebook).astype(np.float32)
    return Codebook(centres.reshape(-1), terms.reshape(-1, width + 1), squares)


@kernel
def encode(
    rows: Array,
    centroids: Array,
    labels: Array,
    codebook: Codebook,
    shaping: Shaping,
    codes: Array,
    first: int,
    last: int,
) -> None:
    """Fill `codes[first:last]` with the codes of `rows - centroids[labels]`.

    If the gain of `shaping` is 0, each code is simply the nearest.
    """
    centres, words, word_squares = codebook
    dot, bias, gain = shaping
    dim = rows.shape[1]
    m = codes.shape[1]
    n_terms = words.shape[1]
    width = n_terms - 1
    stride = dim + LANES
    block = np.zeros(_BLOCK * stride, np.float32)
    floats = np.ones(_BLOCK * (n_terms + TILE_ROWS) + LANES, np.float32)
    products = floats[to_line(floats) :]
    panels = products[_BLOCK * TILE_ROWS :]  # [panel, term, row of the panel]; the last term is 1
    keys = np.empty(_BLOCK, np.int32)
    state = np.zeros(_N_FIELDS * _BLOCK, np.float32)
    for low in range(first, last, _BLOCK):
        height = min(_BLOCK, last - low)
        for r in range(height):
            row = (low + r) * dim
            origin = labels[low + r] * dim
            for i in range(dim):
                put(block, r * stride + i, item(rows, row + i) - item(centroids, origin + i))
            put(state, _EXCESS + r, 0)
            put(state, _REMAINING + r, _square_with_reserve(block, r * stride, dim))
        for sub_space in range(m):
            for panel in range(TILE_PANELS):
                for i in range(width):
                    at = panel * LANES * stride + sub_space * width + i
                    for lane in range(LANES):
                        value = item(block, at + lane * stride)
                        put(panels, (panel * n_terms + i) * LANES + lane, value)
                _scale_panel(panels, panel, width, centres, sub_space * width, state, gain)
            _least_keys(words, sub_space, len(words) // m, panels, products, state, keys)
            for r in range(height):
                code = item(keys, r) & 255
                put(codes, (low + r) * m + sub_space, code)
                word_square = item(word_squares, sub_space * word_squares.shape[1] + code)
                put(state, _WORD_SQUARE + r, word_square)
            for lane in range(0, _BLOCK, LANES):
                _add_excess(state, keys, lane, dot, bias)


@helper
def _square_with_reserve(block: Array, start: int, dim: int) -> float:
    """Return a row's squared length, times `1 + RESERVE`. The block is padded with zeros."""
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
    scale = minimum(maximum(scale, splat(np.float32(1 / MAX_SCALE))), splat(np.float32(MAX_SCALE)))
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
    words: Array, sub_space: int, k: int, panels: Array, products: Array, state: Array, out: Array
) -> None:
    """Write each row's least squared distance, with its codeword's number in the low bits."""
    squares = load(state, _CENTRED_SQUARE)
    other_squares = load(state, _CENTRED_SQUARE + _BLOCK - LANES)
    keys = other_keys = splat(np.int32(2**31 - 1))
    mask = splat(np.int32(-256))
    for word in range(0, k, TILE_ROWS):
        multiply_tile(words, panels, products, (sub_space * k + word, np.intp(0), np.intp(0)))
        for j in range(TILE_ROWS):  # if a tile has one panel, `y` repeats `x`
            number = splat(np.int32(word + j))
            x = load(products, j * _BLOCK) + squares
            y = load(products, (j + 1) * _BLOCK - LANES) + other_squares
            keys = minimum(keys, view(x, np.int32) & mask | number)
            other_keys = minimum(other_keys, view(y, np.int32) & mask | number)
    store(out, 0, keys)
    store(out, _BLOCK - LANES, other_keys)


@helper
def _add_excess(state: Array, keys: Array, lane: int, dot: bool, bias: float) -> None:
    """Add the current sub-vector's error to the excess of sixteen rows, from `lane`.

    A sub-vector's product with its codeword follows from their distance and their lengths.
    """
    scale = load(state, _SCALE + lane)
    square = load(state, _SQUARE + lane)
    word_square = load(state, _WORD_SQUARE + lane)
    distance = view(load(keys, lane), np.float32)
    product = (scale * scale * square + word_square - distance) / (scale + scale)
    error = product - square if dot else word_square - product
    excess = load(state, _EXCESS + lane) + error - splat(np.float32(bias)) * square
    store(state, _EXCESS + lane, excess)
    store(state, _REMAINING + lane, load(state, _REMAINING + lane) - square)
