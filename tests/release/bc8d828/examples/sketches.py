import numpy as np

import aliquot

rows = np.random.default_rng(0).lognormal(size=(200_000, 4))

sketch = aliquot.sketch(rows, eps=0.002)  # any source, in one pass
sketch.quantiles([0.5, 0.99])  # float64, shape (2, 4)
sketch.cuts(max_bin=256)  # a list of each column's inner boundaries
assert sketch.rank_error <= 0.002

more = aliquot.QuantileSketch(eps=0.002)
more.update(rows[:1000], weights=np.full(1000, 2.0))
sketch.merge(more)
stored = aliquot.QuantileSketch.from_bytes(sketch.to_bytes())
assert stored.count.tolist() == [201_000] * 4
