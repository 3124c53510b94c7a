"""A sample in which each class has its share."""

import numpy as np
from numpy.typing import NDArray

from aliquot.backends import Array, Backend, Stream
from aliquot.rows._classes import count_classes
from aliquot.rows._protocol import Plan, Request, RowSampler, exact_size, fixed_plan, shares_before


class Stratified(RowSampler):
    """Exactly `size` rows: from each class of `label`, a simple random sample of its share.

    A share is rounded up or down at random, so each row's inclusion probability is `size / n_rows`
    even in a class of one. A label with fractions is cut into 16 ranges of about equal count.
    """

    needs = ("n_rows", "rate", "label")

    def plan(self, request: Request) -> Plan:
        _, size = exact_size(request)
        backend, xp, stream = request.backend, request.backend.xp, request.stream("stratified")
        if size == 0:
            return fixed_plan(request, xp.empty(0, xp.int64))
        class_counts = count_classes(request)
        n_classes, edges = len(class_counts.counts), np.append(0, np.cumsum(class_counts.counts))
        quotas = np.diff(shares_before(request, stream, edges))
        flags = _flag_places(backend, stream, edges, quotas)

        # With the table in order of class, a block's rows follow those of the blocks before it.
        parted = {
            block: backend.partition(xp.arange(len(block)), class_counts.of(block), n_classes)
            for block in request.blocks
        }
        held = request.gather(lambda block: xp.append(block.start, xp.diff(parted[block][1])))
        firsts = edges[:-1] + np.cumsum(held, axis=0)[:, 1:] - np.array(held)[:, 1:]
        places = {
            int(row[0]): first for row, first in zip(held, firsts, strict=True) if any(row[1:])
        }
        chosen = [xp.empty(0, xp.int64)]
        for block, (rows, bounds) in parted.items():
            if len(block):
                moves = xp.repeat(
                    backend.to_device(places[block.start]) - bounds[:-1], xp.diff(bounds)
                )
                kept = xp.empty(len(block), bool)
                kept[rows] = flags[moves + xp.arange(len(block))]
                chosen.append(xp.flatnonzero(kept) + block.start)
        return fixed_plan(request, xp.concatenate(chosen))


def _flag_places(
    backend: Backend, stream: Stream, edges: NDArray[np.int64], quotas: NDArray[np.int64]
) -> Array:
    """Flag `quotas[c]` of the places between each two edges, all such sets being alike."""
    xp = backend.xp
    starts, lengths = backend.to_device(edges[:-1]), backend.to_device(np.diff(edges))
    inverted = 2 * int(quotas.sum()) > edges[-1]  # repeats abound past a half
    wanted = lengths - backend.to_device(quotas) if inverted else backend.to_device(quotas)
    flags, drawn, lacking = xp.zeros(int(edges[-1]), bool), 0, wanted
    while len(owners := xp.repeat(xp.arange(len(starts)), lacking)):
        turns = xp.arange(drawn, drawn := drawn + len(owners))
        flags[starts[owners] + backend.random_integers(stream, turns, lengths[owners])] = True
        lacking = wanted - xp.diff(xp.searchsorted(xp.flatnonzero(flags), backend.to_device(edges)))
    return ~flags if inverted else flags
