"""A sample of whole groups."""

from aliquot.rows._classes import distinct_groups
from aliquot.rows._protocol import Block, Plan, Request, RowSampler, Sample, equally_likely, rate_of


class Group(RowSampler):
    """Each group independently, with all its rows, with probability `rate`.

    A group's fate follows from its id, a number or text. So its rows need not be together, and
    tables that share ids, sampled with one seed and step, keep the same groups.
    """

    needs = ("rate", "group")

    def plan(self, request: Request) -> Plan:
        backend, stream, rate = request.backend, request.stream("group"), rate_of(request)

        def select(block: Block) -> Sample:
            groups = distinct_groups(backend, block)
            kept = backend.random_words(stream, groups.keys)[:, 0] * 2.0**-32 < rate
            rows = backend.xp.flatnonzero(kept[groups.places]) + block.start
            return equally_likely(backend, rows, 1 / (rate or 1))

        return select
