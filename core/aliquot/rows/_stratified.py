"""The sampler that gives each class its share of the sample.

Think of the table as stably sorted by class. A row's *position* is its number in that order, and
class `c` has the positions `edges[c]:edges[c + 1]`. Every worker draws the same positions, and then
finds which of its own rows are at them.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aliquot.backends import Array, Backend, Stream
from aliquot.rows._built_in import BuiltInSampler
from aliquot.rows._classes import Classes, count_classes
from aliquot.rows._plans import exact_size, fixed_plan, stratum_quotas
from aliquot.rows._protocol import Block, Plan, Request


class Stratified(BuiltInSampler):
    """Draws exactly `size` rows: from each class of `label`, a simple random sample of its share.

    A share is rounded up or down at random, so each row's inclusion probability is `size / n_rows`
    even in a class of one. A label with fractions is cut into 16 ranges of about equal count.
    """

    __module__ = "aliquot.rows"

    needs = ("n_rows", "rate", "label")

    def plan(self, request: Request) -> Plan:
        _, size = exact_size(request)
        backend = request.backend
        xp = backend.xp
        if size == 0:
            return fixed_plan(request, xp.empty(0, xp.int64))

        stream = request.stream("stratified")
        classes = count_classes(request)
        edges = np.append(0, np.cumsum(classes.counts))
        quotas = stratum_quotas(request, stream, edges)
        is_drawn = _draw_positions(backend, stream, edges, quotas)

        sorted_blocks = {block: _sort_by_class(backend, block, classes) for block in request.blocks}
        first_positions = _first_positions(request, sorted_blocks, edges)
        rows = [xp.empty(0, xp.int64)]
        for block, sorted_block in sorted_blocks.items():
            if len(block):
                drawn = _drawn_rows(backend, sorted_block, first_positions[block.start], is_drawn)
                drawn += block.start
                rows.append(drawn)
        return fixed_plan(request, xp.concatenate(rows))


class _SortedBlock(NamedTuple):
    """A block's rows, numbered from 0. Those of class `c` are `rows[edges[c] : edges[c + 1]]`."""

    rows: Array
    edges: Array


def _sort_by_class(backend: Backend, block: Block, classes: Classes) -> _SortedBlock:
    rows = backend.xp.arange(len(block))
    return _SortedBlock(*backend.partition(rows, classes.classify(block), len(classes.counts)))


def _draw_positions(
    backend: Backend, stream: Stream, edges: NDArray[np.int64], quotas: NDArray[np.int64]
) -> Array:
    """Return a mask with `quotas[c]` positions of each class, all such sets being equally likely.

    Each round draws, with replacement, as many positions as each class still lacks.
    """
    xp = backend.xp
    starts = backend.to_device(edges[:-1])
    lengths = backend.to_device(np.diff(edges))
    wanted = backend.to_device(quotas)
    # Past a half, most draws would be repeats, so draw the positions that are left out.
    draws_complement = 2 * int(quotas.sum()) > edges[-1]
    if draws_complement:
        wanted = lengths - wanted

    mask = xp.zeros(int(edges[-1]), bool)
    n_draws = 0
    lacking = wanted
    while len(class_of_draw := xp.repeat(xp.arange(len(starts)), lacking)):
        draws = xp.arange(n_draws, n_draws + len(class_of_draw))
        n_draws += len(class_of_draw)
        positions = starts[class_of_draw]
        positions += backend.random_integers(stream, draws, lengths[class_of_draw])
        mask[positions] = True
        drawn_before_edges = xp.searchsorted(xp.flatnonzero(mask), backend.to_device(edges))
        lacking = wanted - xp.diff(drawn_before_edges)
    return ~mask if draws_complement else mask


def _first_positions(
    request: Request, sorted_blocks: dict[Block, _SortedBlock], edges: NDArray[np.int64]
) -> dict[int, NDArray[np.int64]]:
    """Return the position of a block's first row of each class, by the row that it starts at.

    Within a class, a block's rows follow those of the blocks before it, on any worker. Empty blocks
    are left out, since one may start at the same row as another block.
    """
    xp = request.backend.xp

    def start_and_class_counts(block: Block) -> Array:
        return xp.append(block.start, xp.diff(sorted_blocks[block].edges))

    gathered = np.array(request.gather(start_and_class_counts))
    block_starts = gathered[:, 0]
    counts = gathered[:, 1:]
    firsts = edges[:-1] + np.cumsum(counts, axis=0) - counts
    return {int(block_starts[i]): firsts[i] for i in np.flatnonzero(counts.any(axis=1))}


def _drawn_rows(
    backend: Backend, block: _SortedBlock, first_positions: NDArray[np.int64], is_drawn: Array
) -> Array:
    """Return, ascending and numbered from 0, the rows of a block whose positions were drawn."""
    xp = backend.xp
    shifts = backend.to_device(first_positions) - block.edges[:-1]
    positions = xp.repeat(shifts, xp.diff(block.edges))
    positions += xp.arange(len(block.rows))
    row_is_drawn = xp.empty(len(block.rows), bool)
    row_is_drawn[block.rows] = is_drawn[positions]
    return xp.flatnonzero(row_is_drawn)
