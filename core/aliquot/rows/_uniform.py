"""A simple random sample."""

from aliquot.backends import Array, Backend, Stream
from aliquot.rows._protocol import Plan, Request, RowSampler, exact_size, fixed_plan

_DENSE = 16  # from one row in this many, a flag for each row takes little more than the sample


class Uniform(RowSampler):
    """Exactly `size` rows, every such set being equally likely.

    Each row's inclusion probability is `size / n_rows`. Time and memory follow the sample.
    """

    needs = ("n_rows", "rate")

    def plan(self, request: Request) -> Plan:
        n_rows, size = exact_size(request)
        draw = _flag_rows if size * _DENSE >= n_rows else _list_rows
        return fixed_plan(request, draw(request.backend, request.stream("uniform"), n_rows, size))


# Both ways draw with replacement, each round as many rows as are still lacking. So they stop at
# the first `size` distinct rows of a sequence that treats all rows alike.


def _list_rows(backend: Backend, stream: Stream, n_rows: int, size: int) -> Array:
    xp = backend.xp
    rows, drawn = xp.empty(0, xp.int64), 0
    while lacking := size - len(rows):
        more = xp.sort(backend.random_integers(stream, xp.arange(drawn, drawn + lacking), n_rows))
        rows = xp.sort(xp.concatenate([rows, more]), kind="stable")  # merges the two runs
        rows = xp.concatenate([rows[:1], rows[1:][rows[1:] != rows[:-1]]])
        drawn += lacking
    return rows


def _flag_rows(backend: Backend, stream: Stream, n_rows: int, size: int) -> Array:
    xp = backend.xp
    fewer = min(size, n_rows - size)  # repeats abound past a half, so draw the rows left out
    flags, drawn = xp.zeros(n_rows, bool), 0
    while lacking := fewer - int(xp.count_nonzero(flags)):
        flags[backend.random_integers(stream, xp.arange(drawn, drawn + lacking), n_rows)] = True
        drawn += lacking
    return xp.flatnonzero(flags if fewer == size else ~flags)
