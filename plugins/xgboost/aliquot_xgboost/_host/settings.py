"""A booster's configuration."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import xgboost as xgb

from aliquot_xgboost._host.versions import (
    HAS_FULL_VECTOR_LEAVES,
    SMOOTHS_QUANTILES,
)

_LEFT_OUT = ("_constraints", "eval_metric", "verbosity")  # of a booster that has no matrix yet


def numbers_in(option: str) -> list[float]:
    """Return the numbers of a configuration's value, such as `"0.7"` or `"[0.1, 0.9]"`."""
    return [float(part) for part in option.strip("[]()").split(",") if part.strip()]


@dataclass(frozen=True)
class Settings:
    """A booster's configuration, with XGBoost's aliases and defaults resolved."""

    objective: str
    objective_options: dict[str, str]
    classes: str
    seed: int
    threads: int
    device: str
    tree_method: str
    """`"gblinear"` for that booster."""
    max_bin: int
    tree_options: dict[str, str]
    subsample: float
    drops_trees: bool
    base_score: str
    fits_intercept: bool
    metrics: list[dict[str, Any]]
    """The configuration of each metric. The default one is listed after the first evaluation."""

    @classmethod
    def of(cls, booster: xgb.Booster) -> Settings:
        learner = json.loads(booster.save_config())["learner"]
        context, model = learner["generic_param"], learner["learner_model_param"]
        objective, trees = _flat(learner["objective"]), _flat(learner["gradient_booster"])
        drops = (float(trees.get(name, 0)) for name in ("rate_drop", "one_drop"))
        return cls(
            objective=objective.pop("name"),
            objective_options=objective,
            classes=model["num_class"],
            seed=int(context["seed"]) % 2**64,
            threads=int(context["nthread"]),
            device=context["device"],
            tree_method=trees.get("tree_method", "gblinear").replace("auto", "hist"),
            max_bin=int(trees.get("max_bin", 256)),
            tree_options=learner["learner_train_param"] | trees,
            subsample=float(trees.get("subsample", 1)),
            drops_trees=any(drops) or learner["gradient_booster"]["name"] == "dart",
            base_score=model["base_score"],
            fits_intercept=model["boost_from_average"] == "1",
            metrics=learner["metrics"],
        )

    @classmethod
    def expected(cls, params: Any, model: xgb.Booster | None) -> Settings:
        """Return the settings that `xgb.train` will have, before there is a matrix.

        They lack the constraints, which XGBoost cannot read without the columns.
        """
        pairs = params.items() if isinstance(params, Mapping) else params
        kept = [(name, value) for name, value in pairs if not name.endswith(_LEFT_OUT)]
        with xgb.config_context(verbosity=0):  # it is for training to warn, once
            some_columns = [] if model else [("num_feature", 1)]
            return cls.of(xgb.Booster([*kept, *some_columns], model_file=model))

    @property
    def objective_key(self) -> str:
        """All that the gradients and the intercept depend on, beside the targets."""
        return repr((self.objective, self.objective_options, self.classes))

    @property
    def unsaved_metric_params(self) -> dict[str, str]:
        """What a metric that was asked for by name would lose by `load_config`."""
        return next(
            (each["aft_loss_param"] for each in self.metrics if "aft_loss_param" in each), {}
        )

    @property
    def has_vector_leaves(self) -> bool:
        return self.tree_options["multi_strategy"] == "multi_output_tree"

    @property
    def has_older_vector_leaves(self) -> bool:
        return self.has_vector_leaves and not HAS_FULL_VECTOR_LEAVES

    @property
    def refits_leaves(self) -> bool:
        """Whether leaves are quantiles of their residuals, even under a custom objective."""
        return (
            self.objective in ("reg:absoluteerror", "reg:quantileerror") and not SMOOTHS_QUANTILES
        )

    @property
    def ranks(self) -> bool:
        return self.objective.startswith("rank:")

    @property
    def classifies(self) -> bool:
        return self.objective.startswith(("binary:", "multi:"))

    @property
    def on_gpu(self) -> bool:
        return self.device != "cpu"


def _flat(config: dict[str, Any]) -> dict[str, str]:
    found = {name: value for name, value in config.items() if isinstance(value, str)}
    for part in config.values():
        found = (_flat(part) if isinstance(part, dict) else {}) | found
    return found
