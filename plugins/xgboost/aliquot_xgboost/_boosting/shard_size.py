"""The rate for a sampler that was named without one."""

import numpy as np
from numpy.typing import NDArray

from aliquot_xgboost import _host

_FEWEST_ROWS = 100_000  # a round on fewer is mostly fixed costs
_ROWS_A_LEAF = 400
_UNUSUAL_ROWS = 2000  # in a shard: those without the usual label, such as a rare class
_WIDE = 64  # columns; with fewer, predicting the rows left out eats more of the saving


def default_rate(label: NDArray[np.float64], n_columns: int, settings: _host.Settings) -> float:
    """Return the share of the rows that a round needs, or 1 if that would save too little."""
    depth, leaves = (int(settings.tree_options.get(n, 0)) for n in ("max_depth", "max_leaves"))
    leaves = min(leaves or 2**32, 2 ** min(depth or 32, 32))
    unusual = np.count_nonzero(label != np.median(label[:: len(label) // 10_000 + 1], axis=0))
    parts = len(label) // max(_FEWEST_ROWS, _ROWS_A_LEAF * leaves)
    parts = min(parts, int(unusual) // _UNUSUAL_ROWS)
    if parts < (4 if n_columns >= _WIDE else 8) or settings.drops_trees or settings.on_gpu:
        return 1.0
    return 1 / min(parts, max(8, parts // 10), 32)
