"""The sampler that takes whole groups of rows."""

from aliquot.rows._built_in import BuiltInSampler
from aliquot.rows._keys import distinct_groups
from aliquot.rows._plans import equally_weighted, rate_of
from aliquot.rows._protocol import Block, Plan, Request, Sample


class Group(BuiltInSampler):
    """Draws each group independently, with all its rows, with probability `rate`.

    Whether a group is drawn follows from its id, a number or text. So its rows need not be
    together, and tables that share ids, sampled with one seed and step, keep the same groups.
    """

    __module__ = "aliquot.rows"

    needs = ("rate", "group")

    def plan(self, request: Request) -> Plan:
        backend = request.backend
        stream = request.stream("group")
        rate = rate_of(request)
        weight = 1 / rate if rate else 1.0

        def select(block: Block) -> Sample:
            groups = distinct_groups(backend, block)
            # A group's key is its position in the stream, and its first word is its coin.
            is_drawn = backend.random_words(stream, groups.keys)[:, 0] * 2.0**-32 < rate
            rows = backend.xp.flatnonzero(is_drawn[groups.inverse]) + block.start
            return equally_weighted(backend, rows, weight)

        return select
