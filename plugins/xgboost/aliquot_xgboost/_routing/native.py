"""The routes that `enable` gives `xgb.train` and `xgb.cv`, whose rows are in a `DMatrix`."""

from collections.abc import Callable
from functools import partial
from typing import Any

from aliquot import hosts
from aliquot_xgboost._boosting.matrix_calls import Call, cv_on_matrix, train_on_matrix


def train(routed: hosts.Call) -> Any:
    return _run(routed, partial(train_on_matrix, saves_report=False))


def cv(routed: hosts.Call) -> Any:
    return _run(routed, cv_on_matrix)


def _run(routed: hosts.Call, run: Callable[[Call], Any]) -> Any:
    try:
        arguments = routed.named()
    except TypeError:
        return routed.by_host()  # XGBoost refuses the arguments in its own words
    return run(Call.of(arguments, partial(announce, routed)))


def announce(routed: hosts.Call, reason: str | None) -> None:
    """Record why XGBoost grows the trees, or with `None` that aliquot does."""
    if reason is None:
        routed.take("grows the trees")
    else:
        routed.leave(reason)
