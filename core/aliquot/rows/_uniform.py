"""The sampler that draws a simple random sample.

Rows are drawn with replacement, in each round as many as are still lacking. So the draw stops at
the first `size` distinct rows of a sequence that treats all rows alike. The rows so far are kept in
a sorted list if they are sparse, and in a mask over the table if they are dense.
"""

from aliquot.backends import Array, Backend, Stream
from aliquot.rows._built_in import BuiltInSampler
from aliquot.rows._plans import exact_size, fixed_plan
from aliquot.rows._protocol import Plan, Request

_DENSE = 16  # from one row in this many, a mask takes little more memory than the sample does


class Uniform(BuiltInSampler):
    """Draws exactly `size` rows, every such set being equally likely.

    Each row's inclusion probability is `size / n_rows`. Time and memory follow the size of the
    sample.
    """

    __module__ = "aliquot.rows"

    needs = ("n_rows", "rate")

    def plan(self, request: Request) -> Plan:
        n_rows, size = exact_size(request)
        draw = _draw_with_mask if size * _DENSE >= n_rows else _draw_with_list
        rows = draw(request.backend, request.stream("uniform"), n_rows, size)
        return fixed_plan(request, rows)


def _draw_with_list(backend: Backend, stream: Stream, n_rows: int, size: int) -> Array:
    xp = backend.xp
    rows = xp.empty(0, xp.int64)
    n_draws = 0
    while lacking := size - len(rows):
        new_rows = backend.random_integers(stream, xp.arange(n_draws, n_draws + lacking), n_rows)
        new_rows = xp.sort(new_rows)
        rows = xp.sort(xp.concatenate([rows, new_rows]), kind="stable")  # merges the two runs
        rows = _without_repeats(backend, rows)
        n_draws += lacking
    return rows


def _without_repeats(backend: Backend, ascending: Array) -> Array:
    later = ascending[1:]
    return backend.xp.concatenate([ascending[:1], later[later != ascending[:-1]]])


def _draw_with_mask(backend: Backend, stream: Stream, n_rows: int, size: int) -> Array:
    xp = backend.xp
    # Past a half, most draws would be repeats, so draw the rows that are left out.
    draws_complement = 2 * size > n_rows
    wanted = n_rows - size if draws_complement else size
    mask = xp.zeros(n_rows, bool)
    n_draws = 0
    while lacking := wanted - int(xp.count_nonzero(mask)):
        mask[backend.random_integers(stream, xp.arange(n_draws, n_draws + lacking), n_rows)] = True
        n_draws += lacking
    return xp.flatnonzero(~mask if draws_complement else mask)
