"""Scoring evaluation sets, whose margins the grower keeps up to date."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

from aliquot._trees import Metric, metric_named
from aliquot_xgboost import _host
from aliquot_xgboost._boosting.params import TRANSFORMS
from aliquot_xgboost._data.table import Table

Margins = Mapping[Table, NDArray[np.float32]]
"""Each table's margins as `[output, row]`, which the grower keeps up to date."""


class EvalSet(NamedTuple):
    """An evaluation set, with the name that the log gives it."""

    name: str
    table: Table


class Scorer:
    """Has XGBoost turn margins into predictions and metrics, through a booster with no trees."""

    def __init__(self, margins: Margins, make_booster: Callable[..., xgb.Booster]) -> None:
        self._margins = margins
        self._make_booster = make_booster
        self._carriers: dict[Table, xgb.DMatrix] = {}

    def predict(self, table: Table, **options: Any) -> NDArray[Any]:
        return self._predictor.predict(self._carrier(table), **options)

    def evaluate(self, scored: EvalSet, iteration: int) -> str:
        """Return one set's part of the line that `Booster.eval_set` gives."""
        line = self._booster.eval_set([(self._carrier(scored.table), scored.name)], iteration)
        return line.removeprefix(f"[{iteration}]")

    @cached_property
    def _booster(self) -> xgb.Booster:
        return self._make_booster()

    @cached_property
    def _predictor(self) -> xgb.Booster:
        """A booster of one thread. Its work is light, and idle OpenMP threads would spin against
        ours.
        """
        return self._make_booster(nthread=1, n_jobs=1)

    def _carrier(self, table: Table) -> xgb.DMatrix:
        """Return a matrix that has a table's targets, and its margins as base margins."""
        if table not in self._carriers:
            self._carriers[table] = _host.targets_of(table.targets_matrix())
        carrier = self._carriers[table]
        n_rows = carrier.num_row()
        if n_rows:
            carrier.set_base_margin(self._margins[table][:, :n_rows].T)
        return carrier


class Evaluator:
    """Gives what `Booster.eval_set` would, for one choice of metrics and of targets.

    The usual metrics are compiled, unless several workers share the sets.
    """

    def __init__(
        self, settings: _host.Settings, sets: Sequence[EvalSet], margins: Margins, scorer: Scorer
    ) -> None:
        self._sets = sets
        self._scorer = scorer
        self._compiled = [_compiled_metrics(settings, table, margins[table]) for _, table in sets]

    def evaluate(self, iteration: int, custom_metric: Any, output_margin: bool) -> str:
        line = f"[{iteration}]"
        for each, compiled in zip(self._sets, self._compiled, strict=True):
            if compiled is None:
                line += self._scorer.evaluate(each, iteration)
            else:
                line += "".join(f"\t{each.name}-{key}:{metric():.17f}" for key, metric in compiled)
        if custom_metric:
            for each in self._sets:
                line += self._evaluate_custom(each, custom_metric, output_margin)
        return line

    def _evaluate_custom(self, scored: EvalSet, custom_metric: Any, output_margin: bool) -> str:
        predictions = self._scorer.predict(scored.table, output_margin=output_margin)
        result = custom_metric(predictions, scored.table.targets_matrix())
        pairs = result if isinstance(result, list) else [result]
        return "".join(f"\t{scored.name}-{key}:{float(value):f}" for key, value in pairs)


def _compiled_metrics(
    settings: _host.Settings, table: Table, margins: NDArray[np.float32]
) -> list[tuple[str, Metric]] | None:
    """Return a set's metrics by name, or `None` if any of them is not compiled."""
    is_distributed = xgb.collective.get_world_size() > 1
    if settings.objective not in TRANSFORMS or not table.targets.match_rows or is_distributed:
        return None
    transform = TRANSFORMS[settings.objective]
    metrics = []
    for config in settings.metrics:
        if config.get("lambdarank_param", {}).get("ndcg_exp_gain") == "0":
            return None
        name = config["name"]
        metric = metric_named(name, transform, margins, table.targets.labels, _host.NDCG_TOP)
        if metric is None:
            return None
        metrics.append((name, metric))
    return metrics
