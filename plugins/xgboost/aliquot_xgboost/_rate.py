"""When sampling pays: the rate to start at, and the watch that says when to stop."""

from collections import deque
from collections.abc import Callable

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

from aliquot_xgboost import _host

_FEWEST_ROWS = 100_000  # a round on fewer is mostly fixed costs
_ROWS_A_LEAF = 400
_UNUSUAL_ROWS = 2000  # in a shard: those without the usual label, such as a rare class
_WIDE = 64  # columns; with fewer, predicting the rows left out eats more of the saving
_LEAST_CARRY_OVER = 0.15
_LAPS = 3  # that the watch averages over


def default_rate(label: NDArray[np.float64], n_columns: int, settings: _host.Settings) -> float:
    """Return the share of the rows that a round needs, or 1 if that would save too little."""
    unusual = np.count_nonzero(label != np.median(label[:: len(label) // 10_000 + 1], axis=0))
    parts = len(label) // max(_FEWEST_ROWS, _ROWS_A_LEAF * settings.leaves)
    parts = min(parts, int(unusual) // _UNUSUAL_ROWS)
    if parts < (4 if n_columns >= _WIDE else 8) or settings.drops_trees or settings.on_gpu:
        return 1.0
    return 1 / min(parts, max(8, parts // 10), 32)


class Watch:
    """Measures how much of a tree's gain on its own shard carries over to other rows.

    One shard is watched over each lap: its loss falls by its own tree, and then by the trees of
    the others. Once their gain is a small part of its own, trees are mostly fitting the noise in
    their samples, and only more rows will help.
    """

    def __init__(self, slope: Callable[[NDArray[np.float32], xgb.DMatrix], NDArray[np.float32]]):
        self._slope = slope
        self._last: tuple[xgb.DMatrix, int, NDArray[np.float32], NDArray[np.float32]] | None = None
        self._own = 0.0
        self._laps: deque[tuple[float, float]] = deque(maxlen=_LAPS)

    def before(self, booster: xgb.Booster, shard: xgb.DMatrix) -> None:
        """Call this just before the watched shard's turn."""
        if (gain := self._gain(booster, shard)) is not None:
            self._laps.append((gain, self._own))

    def after(self, booster: xgb.Booster, shard: xgb.DMatrix) -> None:
        """Call this just after it."""
        self._own = self._gain(booster, shard) or 0.0

    @property
    def alarmed(self) -> bool:
        others, own = (sum(lap[part] for lap in self._laps) for part in (0, 1))
        return len(self._laps) == _LAPS and others < _LEAST_CARRY_OVER * own

    def _gain(self, booster: xgb.Booster, shard: xgb.DMatrix) -> float | None:
        """Return the fall in the shard's loss, for each round since it was last looked at."""
        margin = booster.predict(shard, output_margin=True, validate_features=False)
        slope, step = self._slope(margin, shard).reshape(margin.shape), booster.num_boosted_rounds()
        last, self._last = self._last, (shard, step, margin, slope)
        if last is None or last[0] is not shard:
            return None
        change = (slope + last[3]) / 2 * (margin - last[2])  # the trapezoid rule
        return -float(change.sum(dtype=np.float64)) / (step - last[1])
