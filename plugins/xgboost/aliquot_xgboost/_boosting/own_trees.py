"""Rounds of boosting on aliquot's own trees."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import xgboost as xgb
from numpy.typing import NDArray

import aliquot
from aliquot.backends import Backend
from aliquot.trees import Grower, LambdaRank, logistic_gradients
from aliquot_xgboost import _host
from aliquot_xgboost._boosting.evals import EvalSet
from aliquot_xgboost._boosting.fallback import rules_of
from aliquot_xgboost._boosting.model import ModelDocument
from aliquot_xgboost._callback.gradients import LOGISTIC, GradientPair, by_row, gradients
from aliquot_xgboost._callback.objective import call
from aliquot_xgboost._data.binning import Binning
from aliquot_xgboost._data.targets import on_host

_FIRST = "the first tree has no gain to go by"
_SAMPLED = "the gains are far above a sample's error"
_WHOLE = "a sample small enough to pay would err too much"
_GROUPED = "a sample of rows would part the groups"


class BoostingState:
    """The binned rows, every row's margins, and the model so far.

    Margins are `(outputs, rows)`, for the training rows and then for each evaluation set.
    """

    def __init__(
        self,
        binning: Binning,
        evals: Sequence[EvalSet],
        objective: Any,
        seed: int,
        backend: Backend,
        booster: xgb.Booster,
    ) -> None:
        self._targets, self._evals, self._objective = binning.targets, evals, objective
        self._backend = backend
        self._settings, self._first = _host.Settings.of(booster), booster.num_boosted_rounds()
        self._label, weight = binning.targets.label.astype(np.float32), binning.targets.weight
        self._weight = None if weight is None else weight.astype(np.float32)
        # XGBoost checks the labels, finds the intercept, and notes the categories in its model.
        intercept = None if objective else binning.intercept(self._settings)
        if not self._first:
            with _host.starting_at(booster, self._settings, intercept):
                _host.boost_nothing(booster, binning.placeholder)
        self.model = ModelDocument(booster, self._first)
        self._scorer = self.model.without_trees(booster) if evals else None

        # An evaluation set that is the training data has the same margins.
        others = [each for each in evals if each.data is not binning]
        self._tables = [binning.table, *(each.table(binning) for each in others)]
        found = [binning.margins(booster, self._first)]
        found += [each.margins(booster, self._first) for each in others]
        self._margins = [np.array(by_row(each).T, np.float32, order="C") for each in found]
        self._scored = [self._margins[1 + others.index(e) if e in others else 0] for e in evals]
        self._grower = Grower(binning.table, seed=seed, sample=binning.targets.group is None)

    def add_round(self, settings: _host.Settings, iteration: int) -> tuple[float, str]:
        """Return the share of the rows that the round's splits were searched on, and why."""
        self._settings, rules, step = settings, rules_of(settings), self.model.rounds
        grad, hess = self._gradients(iteration)
        trees = [
            self._grower.grow(
                grad[:, output],
                hess[:, output],
                rules,
                [
                    (t, margins[output])
                    for t, margins in zip(self._tables, self._margins, strict=True)
                ],
                step=step,
                output=output,
            )
            for output in range(len(self._margins[0]))
        ]
        self.model.add_round(trees)
        sampled = any(tree.sampled for tree in trees)
        why = _SAMPLED if sampled else _FIRST if step == self._first else _WHOLE
        why = why if self._targets.group is None else _GROUPED
        return sum(tree.share for tree in trees) / len(trees), why

    def evaluate(self, iteration: int, metric: Any, output_margin: bool) -> str:
        """Return what `Booster.eval_set` would. A booster with no trees scores the margins."""
        assert self._scorer is not None
        for each, margins in zip(self._evals, self._scored, strict=True):
            each.labels.set_base_margin(margins.T)
        own = {
            id(e.labels): e.labels if isinstance(e.data, Binning) else e.data for e in self._evals
        }
        custom = metric and (lambda found, matrix: metric(found, own[id(matrix)]))
        sets = [(each.labels, each.name) for each in self._evals]
        return self._scorer.eval_set(sets, iteration, custom, output_margin)

    def _gradients(self, iteration: int) -> GradientPair:
        """Return them as `(rows, outputs)`."""
        margin = self._margins[0].T
        if self._objective is not None:
            given = np.array(margin[:, 0] if margin.shape[1] == 1 else margin, order="C")
            gpair = [
                on_host(part) for part in call(self._objective, iteration, given, self._labels)
            ]
            if any(part.size != margin.size for part in gpair):
                shapes = " and ".join(str(part.shape) for part in gpair)
                raise aliquot.InvalidValueError(f"obj gave {shapes} for margins of {given.shape}")
            return gpair[0].reshape(margin.shape), gpair[1].reshape(margin.shape)
        if self._settings.ranks:
            grad, hess = self._ranking(margin[:, 0])
            if self._weight is not None:
                grad, hess = grad * self._query_weights, hess * self._query_weights
            return grad[:, None], hess[:, None]
        label, weight = self._label, self._weight
        if self._settings.objective in LOGISTIC and margin.shape[1] == 1:
            return self._logistic(margin[:, 0], label.reshape(-1), weight)
        return gradients(self._backend, self._settings, margin, label, weight, np.float32)

    def _logistic(self, margin: NDArray[Any], label: NDArray[Any], weight: Any) -> GradientPair:
        grad, hess = logistic_gradients(margin, label, self._backend)
        if (positive := np.float32(self._settings.objective_options["scale_pos_weight"])) != 1:
            ones = label == 1
            weight = (ones * positive + ~ones) * (1 if weight is None else weight)
        if weight is not None:
            grad *= weight
            hess *= weight
        return grad[:, None], hess[:, None]

    @cached_property
    def _labels(self) -> xgb.DMatrix:
        return self._targets.without_features()

    @cached_property
    def _ranking(self) -> LambdaRank:
        options, ndcg = self._settings.objective_options, self._settings.objective == "rank:ndcg"
        top, label = int(options["lambdarank_num_pair_per_sample"]), self._targets.label
        return LambdaRank(
            2**label - 1 if ndcg and options["ndcg_exp_gain"] == "1" else label,
            self._targets.group_sizes,
            self._backend,
            top=32 if top == 2**32 - 1 else top,  # that stands for the default
            ndcg=ndcg,
            by_gap=options["lambdarank_score_normalization"] == "1",
            by_query=options["lambdarank_normalization"] == "1",
        )

    @cached_property
    def _query_weights(self) -> NDArray[np.float32]:
        """Each row's. XGBoost scales the queries' to a mean of 1."""
        weight, sizes = self._targets.weight, self._targets.group_sizes
        return np.asarray(weight / weight[np.cumsum(sizes) - 1].mean(), np.float32)
