"""The sampler that tosses an independent coin for each row."""

import decimal
import functools
import math

from aliquot.backends import Array, Backend, Stream
from aliquot.rows._built_in import BuiltInSampler
from aliquot.rows._plans import ceil_divide, equally_weighted, rate_of
from aliquot.rows._protocol import Block, Plan, Request, Sample

_RARE = 2.0**-10  # below this rate, it is quicker to place the chosen rows than to ask each row
_CDF_SCALE = 2**62  # the integer that stands for a probability of 1
_MAX_HITS = 24  # a cell expects about 1 hit at most, and 24! is past 2**62


class Bernoulli(BuiltInSampler):
    """Draws each row independently, with probability `rate`, to within 2**-32.

    The sample's size is right on average. The sampler needs no row count, and its time and memory
    follow the size of the sample.
    """

    __module__ = "aliquot.rows"

    needs = ("rate",)

    def plan(self, request: Request) -> Plan:
        backend = request.backend
        stream = request.stream("bernoulli")
        rate = rate_of(request)

        def select(block: Block) -> Sample:
            if rate == 0:
                return equally_weighted(backend, backend.xp.empty(0, backend.xp.int64), 1.0)
            if rate < _RARE:
                rows = _draw_rare_rows(backend, stream, block, rate)
            else:
                rows = backend.draw_rows(stream, block.start, block.stop, rate)
            return equally_weighted(backend, rows, 1 / rate)

        return select


def _draw_rare_rows(backend: Backend, stream: Stream, block: Block, rate: float) -> Array:
    """Return the rows that a Poisson process hits, at `-ln(1 - rate)` hits a row.

    The table is cut into cells that expect about one hit. Each cell draws its number of hits and
    then their offsets, from its own position in the stream.
    """
    xp = backend.xp
    _, exponent = math.frexp(rate)
    cell_rows = 2 ** min(-exponent, 62)
    cdf = _poisson_cdf(rate, cell_rows)
    cells = xp.arange(block.start // cell_rows, ceil_divide(block.stop, cell_rows))

    uniforms = backend.random_integers(stream.fork("hits"), cells, _CDF_SCALE)
    n_hits = xp.searchsorted(backend.to_device(cdf, xp.int64), uniforms, side="right")

    cell_of_hit = xp.repeat(cells, n_hits)
    number_in_cell = xp.arange(len(cell_of_hit)) - xp.repeat(xp.cumsum(n_hits) - n_hits, n_hits)
    offsets = backend.random_integers(
        stream.fork("places"), cell_of_hit * _MAX_HITS + number_in_cell, cell_rows
    )
    rows = xp.unique(cell_of_hit * cell_rows + offsets)
    return rows[(rows >= block.start) & (rows < block.stop)]


@functools.lru_cache(maxsize=16)
def _poisson_cdf(rate: float, cell_rows: int) -> list[int]:
    """Return the distribution function of the number of hits in a cell, times 2**62.

    `decimal` rounds `ln` and `exp` correctly, so the table is the same on every machine.
    """
    with decimal.localcontext(decimal.Context(prec=60)):
        mean = -(1 - decimal.Decimal(rate)).ln() * cell_rows
        probability = (-mean).exp()
        cumulative = probability
        cdf = []
        for hits in range(1, _MAX_HITS + 1):
            cdf.append(int((cumulative * _CDF_SCALE).to_integral_value()))
            probability *= mean / hits
            cumulative += probability
    return cdf
