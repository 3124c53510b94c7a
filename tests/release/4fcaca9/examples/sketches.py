import numpy as np

import aliquot

rows = np.random.default_rng(0).lognormal(size=(200_000, 4))

sketch = aliquot.sketch(rows, eps=0.002)  # any source, in one pass
print(sketch.quantiles([0.5, 0.99]).round(2))  # a row for each quantile
print(sketch.cuts(max_bin=4)[0].round(2))  # the first column's boundaries between four bins
print(f"{sketch.rank_error:.3%}")

more = aliquot.QuantileSketch(eps=0.002)
more.update(rows[:1000], weights=np.full(1000, 2.0))
sketch.merge(more)
stored = aliquot.QuantileSketch.from_bytes(sketch.to_bytes())
assert stored.count.tolist() == [201_000] * 4
