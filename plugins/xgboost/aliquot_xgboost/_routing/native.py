"""`xgb.train` and `xgb.cv`, whose rows are in a `DMatrix`."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from aliquot_xgboost import _host
from aliquot_xgboost._boosting.matrix_calls import Call, cv_on_matrix, train_on_matrix
from aliquot_xgboost._routing.notes import Notes


def routed_train(notes: Notes) -> Callable[..., Any]:
    run = functools.partial(train_on_matrix, saves_report=False)
    return _routed(_host.stock_train, run, notes.about("xgb.train"))


def train_on_worker(*given: Any, **keywords: Any) -> Any:
    """This is the routed `xgb.train` under a name by which another process can find it."""
    return _workers_train()(*given, **keywords)


@functools.cache
def _workers_train() -> Callable[..., Any]:
    return routed_train(Notes())


def routed_cv(notes: Notes) -> Callable[..., Any]:
    return _routed(_host.stock_cv, cv_on_matrix, notes.about("xgb.cv"))


def _routed(
    stock: Callable[..., Any], run: Callable[[Call], Any], announce: Callable[[str | None], None]
) -> Callable[..., Any]:
    signature = inspect.signature(stock)

    @_host.called_like(stock)
    def routed(*given: Any, **keywords: Any) -> Any:
        try:
            arguments = signature.bind(*given, **keywords).arguments
        except TypeError:
            return stock(*given, **keywords)  # which refuses them in its own words
        return run(Call.of(dict(arguments), announce))

    return routed
