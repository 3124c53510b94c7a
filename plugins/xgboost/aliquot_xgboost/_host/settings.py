"""Reading a booster's configuration."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import xgboost as xgb

from aliquot_xgboost._host.versions import HAS_FULL_VECTOR_LEAVES, SMOOTHS_QUANTILES

# A booster that has no matrix yet is not given the parameters whose names end like this.
_LEFT_OUT = ("_constraints", "eval_metric", "verbosity")


def numbers_in(option: str) -> list[float]:
    """Return the numbers of a configuration's value, such as `"0.7"` or `"[0.1, 0.9]"`."""
    return [float(part) for part in option.strip("[]()").split(",") if part.strip()]


@dataclass(frozen=True)
class Settings:
    """A booster's configuration, with XGBoost's aliases and defaults resolved."""

    objective: str
    objective_options: dict[str, str]
    num_class: str
    seed: int
    threads: int
    device: str
    tree_method: str
    """XGBoost's tree method, or `"gblinear"` for the linear booster."""
    max_bin: int
    tree_options: dict[str, str]
    subsample: float
    drops_trees: bool
    """Whether the booster is DART."""
    base_score: str
    fits_intercept: bool
    metrics: list[dict[str, Any]]
    """The configuration of each metric. The default one is listed after the first evaluation."""

    @classmethod
    def of(cls, booster: xgb.Booster) -> Settings:
        learner = json.loads(booster.save_config())["learner"]
        context = learner["generic_param"]
        model = learner["learner_model_param"]
        objective = _flat(learner["objective"])
        trees = _flat(learner["gradient_booster"])
        drops = (float(trees.get(name, 0)) for name in ("rate_drop", "one_drop"))
        return cls(
            objective=objective.pop("name"),
            objective_options=objective,
            num_class=model["num_class"],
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
        if not model:  # XGBoost refuses to configure a booster that has no columns
            kept.append(("num_feature", 1))
        with xgb.config_context(verbosity=0):  # training itself gives any warnings, once
            return cls.of(xgb.Booster(kept, model_file=model))

    @property
    def objective_key(self) -> str:
        """All that the gradients and the intercept depend on, beside the targets."""
        return repr((self.objective, self.objective_options, self.num_class))

    @property
    def unsaved_metric_params(self) -> dict[str, str]:
        """The parameters that a metric which was asked for by name would lose in `load_config`."""
        for metric in self.metrics:
            if "aft_loss_param" in metric:
                return dict(metric["aft_loss_param"])
        return {}

    @property
    def has_vector_leaves(self) -> bool:
        return self.tree_options["multi_strategy"] == "multi_output_tree"

    @property
    def has_older_vector_leaves(self) -> bool:
        """Whether leaves are vectors, under the narrower rules of XGBoost before 3.4."""
        return self.has_vector_leaves and not HAS_FULL_VECTOR_LEAVES

    @property
    def refits_leaves(self) -> bool:
        """Whether leaves are quantiles of their residuals, even under a custom objective."""
        is_quantile_loss = self.objective in ("reg:absoluteerror", "reg:quantileerror")
        return is_quantile_loss and not SMOOTHS_QUANTILES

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
    """Return the text values of a nested configuration. Of two with one name, the outer wins."""
    values = {name: value for name, value in config.items() if isinstance(value, str)}
    for section in config.values():
        if isinstance(section, dict):
            values = _flat(section) | values
    return values
