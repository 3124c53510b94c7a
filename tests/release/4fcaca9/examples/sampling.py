import aliquot

sample = aliquot.sample(1000, 6, sampler=aliquot.rows.Chunked(window=3), seed=0)
print(sample.indices)  # int64, ascending, no repeats
print(sample.weights.round(1))  # one over the chance that each row had
print(sample.ranges.tolist())  # the same rows as (start, stop) pairs

assert len(aliquot.sample(1_000_000, rate=0.01)) == 10_000

label = [0] * 990 + [1] * 10
sample = aliquot.sample(1000, sampler="balanced", label=label)
assert sample.weights[-10:].tolist() == [1] * 10  # the rare class is kept whole

even, odd = aliquot.partition([5, 2, 7, 4], keys=[1, 0, 1, 0], n_parts=2)  # stable
assert odd.tolist() == [5, 7]

import numpy as np


def recent(block):
    return np.arange(block.start, block.stop) / 1_000_000


sample = aliquot.sample(1_000_000, sampler=recent)

from aliquot.rows import RowSampler, Sample


class RarestClass(RowSampler):
    needs = ("label",)  # lets a host refuse early

    def plan(self, request):
        counts = request.reduce(lambda block: np.bincount(block.label != 0, minlength=2))

        def select(block):
            rows = block.start + np.flatnonzero(block.label == counts.argmin())
            return Sample(rows, np.ones(len(rows)))

        return select


sample = aliquot.sample(5, sampler=RarestClass(), label=[1, 0, 1, 1, 0])
assert sample.indices.tolist() == [1, 4]
