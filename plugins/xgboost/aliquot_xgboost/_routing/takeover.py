"""Whether aliquot can do one of XGBoost's calls as well and faster, and the job if it can."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import xgboost as xgb

import aliquot
from aliquot_xgboost import _host
from aliquot_xgboost._boosting import fallback, report
from aliquot_xgboost._boosting.job import Job
from aliquot_xgboost._boosting.request import copy_of
from aliquot_xgboost._boosting.shards import Disjoint
from aliquot_xgboost._callback.draws import SamplerOptions
from aliquot_xgboost._callback.subsample import Subsample
from aliquot_xgboost._data.prepared import read_for_training, with_defaults
from aliquot_xgboost._data.schema import Schema

Planned = TypeVar("Planned")

_LOG = logging.getLogger("aliquot_xgboost")
_LEAST_WORK = 400_000_000  # values times trees; on less, loading the kernels costs what they save
_SKETCH_ROUNDS = 20  # what XGBoost's binning costs


class Declined(ValueError):
    """Its message goes on from "because"."""


def decline_if(reasons: dict[str, object]) -> None:
    for reason, holds in reasons.items():
        if holds:
            raise Declined(reason)


def settings_of(arguments: dict[str, Any], shape: Sequence[int], folds: int = 1) -> _host.Settings:
    """Return the settings of a call on a table of this shape, or decline it unread."""
    (n_rows, width), params = shape, dict(arguments["params"])
    trees = arguments["num_boost_round"] * int(params.get("num_class") or 1)
    small = fallback.is_small(n_rows, width)
    decline_if({"the table is small": small, "there are no rounds": trees < 1})
    decline_if(
        {"the job is small": n_rows * width * folds * (trees + _SKETCH_ROUNDS) < _LEAST_WORK}
    )
    objective, callbacks = arguments.get("obj"), arguments.get("callbacks") or ()
    settings = _host.Settings.expected(arguments["params"], copy_of(arguments.get("xgb_model")))
    decline_if(
        {
            "it runs on several workers": xgb.collective.get_world_size() > 1,
            f"of {settings.tree_method}": settings.tree_method != "hist",
            "of the objective's class": isinstance(objective, _host.Objective),
            "Subsample chooses its rows": any(isinstance(each, Subsample) for each in callbacks),
        }
    )
    if reason := fallback.reason_in_settings(settings, objective):
        raise Declined(reason)
    return settings


class Rows(NamedTuple):
    source: Any
    targets: dict[str, Any]
    """`label`, `weight`, `base_margin` and `qid`."""
    like: xgb.DMatrix
    """A matrix with the names, types and categories that XGBoost would give the columns."""


def job_of(arguments: dict[str, Any], settings: _host.Settings, rows: Rows) -> Job:
    """Sketch the rows, and return a job without evaluation sets."""
    model, like = copy_of(arguments.get("xgb_model")), rows.like
    registry = aliquot.Registry.default()
    categories = _host.categories_of(like)
    decline_if(
        {
            "its categories have no names": (like.feature_types or []).count("c") > len(categories),
            "its categories are not ASCII": any(map(_host.may_be_garbled, categories.values())),
            "missing is the code of a category": any(
                like.missing in range(len(names)) for names in categories.values()
            ),
            "xgb_model has other columns or categories": model
            and (model.feature_names, _host.categories_of(model))
            != (like.feature_names, categories),
        }
    )
    options = with_defaults({"max_bin": settings.max_bin, "nthread": settings.threads})
    options |= rows.targets | {"missing": like.missing, "device": "cpu", "registry": registry}
    binning = read_for_training(rows.source, options.pop("label"), options, like)._binning
    decline_if({"the label is text": binning.targets.classes})
    if reason := fallback.fallback_reason(settings, binning, arguments.get("obj")):
        raise Declined(reason)
    binning.placeholder.feature_types = like.feature_types
    binning = replace(binning, targets=replace(binning.targets, classes=Schema.of(model).classes))
    sampling = SamplerOptions(Disjoint(), None, None, registry.backend("cpu"))
    arguments = arguments | ({} if model is None else {"xgb_model": model})
    return Job(settings, binning, (), arguments, sampling)


class Notes:
    """Says each thing that `enable` does once, in the log `aliquot_xgboost`."""

    def __init__(self, *, silent: bool = False) -> None:
        self._silent, self._said = silent, set[str]()

    def attempt(self, call: str, plan: Callable[[], Planned]) -> Planned | str:
        """Return the plan, or why there is none. Bad input is for XGBoost to refuse."""
        try:
            planned = plan()
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            first_line = str(error).partition("\n")[0]
            reason = first_line if isinstance(error, Declined) else f"aliquot found: {first_line}"
            self._say(f"aliquot leaves {call} alone, because {reason}")
            _LOG.debug("where %s was declined:", call, exc_info=True)
            return reason
        self._say(f"aliquot grows the trees of {call}")
        return planned

    def _say(self, message: str) -> None:
        if not self._silent and message not in self._said:
            self._said.add(message)
            _LOG.warning(message)


def left_alone(booster: xgb.Booster, arguments: dict[str, Any], reason: str) -> xgb.Booster:
    """Let `report` give the reason. The model stays as XGBoost made it."""
    model = arguments.get("xgb_model")
    if model is not None and not isinstance(model, xgb.Booster):
        model = xgb.Booster(model_file=model)
    first = min(0 if model is None else model.num_boosted_rounds(), booster.num_boosted_rounds())
    share = float(dict(arguments["params"] or {}).get("subsample") or 1)
    rounds = [(share, fallback.left_to_xgboost(reason))] * (booster.num_boosted_rounds() - first)
    return report.record(booster, first, rounds, saved=False)
