"""An independent coin for each row."""

import decimal
import functools
import math

from aliquot.backends import Array, Backend, Stream
from aliquot.rows._protocol import Block, Plan, Request, RowSampler, Sample, equally_likely, rate_of

_RARE = 2.0**-10  # below this rate, it is quicker to place the chosen rows than to ask each row
_BITS = 2**62


class Bernoulli(RowSampler):
    """Each row independently, with probability `rate`, to within 2**-32.

    The sample's size is right on average. It needs no row count, and its time and memory follow
    the sample.
    """

    needs = ("rate",)

    def plan(self, request: Request) -> Plan:
        backend, stream, rate = request.backend, request.stream("bernoulli"), rate_of(request)

        def select(block: Block) -> Sample:
            if rate == 0:
                return equally_likely(backend, backend.xp.empty(0, backend.xp.int64), 1.0)
            if rate < _RARE:
                rows = _rare_rows(backend, stream, block, rate)
            else:
                rows = backend.draw_rows(stream, block.start, block.stop, rate)
            return equally_likely(backend, rows, 1 / rate)

        return select


def _rare_rows(backend: Backend, stream: Stream, block: Block, rate: float) -> Array:
    """Return the rows that a Poisson process hits, at `-ln(1 - rate)` hits a row.

    The table is cut into cells that expect about one hit. Each cell draws its number of hits and
    then their places, from its own position in the stream.
    """
    xp = backend.xp
    cell = 2 ** min(-math.frexp(rate)[1], 62)
    table = _poisson_table(rate, cell)
    cells = xp.arange(block.start // cell, -(-block.stop // cell))
    luck = backend.random_integers(stream.fork("hits"), cells, _BITS)
    hits = xp.searchsorted(backend.to_device(table, xp.int64), luck, side="right")
    owners = xp.repeat(cells, hits)
    turns = xp.arange(len(owners)) - xp.repeat(xp.cumsum(hits) - hits, hits)
    places = backend.random_integers(stream.fork("places"), owners * len(table) + turns, cell)
    rows = xp.unique(owners * cell + places)
    return rows[(rows >= block.start) & (rows < block.stop)]


@functools.lru_cache(maxsize=16)
def _poisson_table(rate: float, cell: int) -> list[int]:
    """Return the distribution function of a cell's hits, times 2**62.

    `decimal` rounds `ln` and `exp` correctly, so the table is the same on every machine.
    """
    with decimal.localcontext(decimal.Context(prec=60)):
        mean = -(1 - decimal.Decimal(rate)).ln() * cell
        term = total = (-mean).exp()
        table = []
        for hits in range(1, 25):  # the mean is about 1 at most, and 24! is past 2**62
            table.append(int((total * _BITS).to_integral_value()))
            term *= mean / hits
            total += term
    return table
