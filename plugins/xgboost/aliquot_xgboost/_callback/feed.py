"""How `Subsample` gives its rows to aliquot's grower."""

from collections.abc import Callable
from typing import Any, NamedTuple

import xgboost as xgb

from aliquot._trees import RowSampling


class RoundRequest(NamedTuple):
    """What the grower tells a sampler about a round."""

    booster: xgb.Booster
    step: int
    objective: Any
    """The custom objective, or `None`."""
    targets: Callable[[], xgb.DMatrix]
    """Returns a matrix with the rows' targets. It is built only if this is called."""
    gradients: Callable[[], tuple[Any, Any]]
    """Returns the rows' gradients and hessians. They are computed only if this is called."""


class Feed(NamedTuple):
    """A sampler's part in the next round, for either grower."""

    draw: Callable[[RoundRequest], RowSampling]
    """Chooses the round's rows for aliquot's grower."""
    update: Callable[[xgb.Booster, xgb.DMatrix, int, Any], None]
    """Has XGBoost grow the round on the sample. It takes the arguments of `Booster.update`."""


class FedBooster(xgb.Booster):
    """A booster whose trees aliquot may grow."""

    def feed(self, feed: Feed) -> None:
        """Have the next round sampled."""
        raise NotImplementedError
