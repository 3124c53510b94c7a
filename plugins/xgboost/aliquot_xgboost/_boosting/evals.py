"""Scoring evaluation sets, whose margins the grower keeps up to date."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

from aliquot._trees import Metric, metric_named
from aliquot_xgboost import _host
from aliquot_xgboost._boosting.params import TRANSFORMS
from aliquot_xgboost._data.table import Table


class EvalSet(NamedTuple):
    name: str
    table: Table


class Evaluator:
    """Gives what `Booster.eval_set` would, for one choice of metrics and of targets.

    The usual metrics are compiled. For any other, a booster with no trees scores the margins.
    """

    def __init__(
        self,
        settings: _host.Settings,
        sets: Sequence[EvalSet],
        margins: Sequence[NDArray[np.float32]],
        make_scorer: Callable[[], xgb.Booster],
    ) -> None:
        self._sets = sets
        self._margins = margins
        self._make_scorer = make_scorer
        self._compiled = [
            _compiled_metrics(settings, each.table, own)
            for each, own in zip(sets, margins, strict=True)
        ]
        self._carriers: dict[int, xgb.DMatrix] = {}

    def evaluate(self, iteration: int, custom_metric: Any, output_margin: bool) -> str:
        line = f"[{iteration}]"
        for number, (name, _) in enumerate(self._sets):
            compiled = self._compiled[number]
            if compiled is None:
                scored = self._scorer.eval_set([(self._carrier(number), name)], iteration)
                line += scored.removeprefix(f"[{iteration}]")
            else:
                line += "".join(f"\t{name}-{key}:{metric():.17f}" for key, metric in compiled)
        for number, (name, table) in enumerate(self._sets if custom_metric else ()):
            predictions = self._scorer.predict(self._carrier(number), output_margin=output_margin)
            found = custom_metric(predictions, table.targets_matrix())
            for key, value in found if isinstance(found, list) else [found]:
                line += f"\t{name}-{key}:{float(value):f}"
        return line

    @cached_property
    def _scorer(self) -> xgb.Booster:
        return self._make_scorer()

    def _carrier(self, number: int) -> xgb.DMatrix:
        """Return a matrix that has a set's targets, and its margins as base margins."""
        table = self._sets[number].table
        if number not in self._carriers:
            self._carriers[number] = _host.targets_of(table.targets_matrix())
        carrier = self._carriers[number]
        if n_rows := carrier.num_row():
            carrier.set_base_margin(self._margins[number][:, :n_rows].T)
        return carrier


def _compiled_metrics(
    settings: _host.Settings, table: Table, margins: NDArray[np.float32]
) -> list[tuple[str, Metric]] | None:
    """Return a set's metrics by name, or `None` if any of them is not compiled."""
    if settings.objective not in TRANSFORMS or not table.targets.fit_rows:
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
