"""How `Subsample` gives its rows to aliquot's grower."""

from collections.abc import Callable
from typing import Any, NamedTuple

import xgboost as xgb

from aliquot._trees import RowSampling


class RoundRequest(NamedTuple):
    """What the grower tells a sampler of a round. The functions do their work only if called."""

    booster: xgb.Booster
    step: int
    objective: Any
    """The custom objective, or `None`."""
    targets: Callable[[], xgb.DMatrix]
    gradients: Callable[[], tuple[Any, Any]]


class Feed(NamedTuple):
    """A sampler's part in the next round, for either grower."""

    draw: Callable[[RoundRequest], RowSampling]
    update: Callable[[xgb.Booster, xgb.DMatrix, int, Any], None]
    """Has XGBoost grow the round on the sample. It takes the arguments of `Booster.update`."""


class FedBooster(xgb.Booster):
    """A booster whose trees aliquot may grow."""

    def feed(self, feed: Feed) -> None:
        """Have the next round sampled."""
        raise NotImplementedError
