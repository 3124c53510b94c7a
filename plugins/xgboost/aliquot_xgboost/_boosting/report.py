"""The report of a training: who grew each round's trees, on how many of the rows, and why."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any, NamedTuple

import xgboost as xgb

import aliquot
from aliquot._plumbing import printable
from aliquot_xgboost._data.attributes import dump_attribute, load_attribute

_KEY = "aliquot_report"  # the attribute of a booster that holds the report
_VERSION = 1
_BY_XGBOOST = "XGBoost grew the trees, because "
# Models of earlier releases have this reason for rounds that XGBoost grew on a sample.
_BY_XGBOOST_ON_SAMPLE = "rate= or sampler= asked for it"


class RoundRecord(NamedTuple):
    """One round of a report."""

    share: float
    """The fraction of the rows that the round's splits were searched on."""
    reason: str


@dataclass(frozen=True)
class Report:
    """The rounds of the latest call of `train`. Print it for a table."""

    first_round: int
    """The number of the first of these rounds, which is above 0 if training continued a model."""
    shares: tuple[float, ...]
    """For each round, the share of the rows that its splits were searched on."""
    reasons: tuple[str, ...]
    """For each round, why it used that share of the rows, or why XGBoost grew it."""

    @property
    def grower(self) -> str:
        """`"aliquot"` if it grew every one of these trees, and else `"xgboost"`."""
        prefixes = _BY_XGBOOST, _BY_XGBOOST_ON_SAMPLE
        by_xgboost = any(reason.startswith(prefixes) for reason in self.reasons)
        return "xgboost" if by_xgboost or not self.reasons else "aliquot"

    def __str__(self) -> str:
        lines = [f"{'rounds':<12}{'rows':<14}why"]
        start = self.first_round
        records = map(RoundRecord, self.shares, self.reasons)
        for reason, run in itertools.groupby(records, lambda each: each.reason):
            percentages = [100 * each.share for each in run]
            stop = start + len(percentages)
            rounds = _span(str(start), str(stop - 1))
            rows = _span(f"{min(percentages):.3g}%", f"{max(percentages):.3g}%")
            lines.append(f"{rounds:<12}{rows:<14}{reason}")
            start = stop
        return printable("\n".join(lines))


def _span(first: str, last: str) -> str:
    return first if first == last else f"{first}-{last}"


def report(booster: xgb.Booster | xgb.XGBModel) -> Report | None:
    """Return what `train` sampled, when, and why, or `None` for a booster that it did not train.

    It takes a fitted estimator too. The report is saved with the model. But under `enable()`, or
    where XGBoost grew the trees, the model has only what XGBoost would give it, and just the object
    and its pickles have the report. A slice of the booster keeps the report from its start,
    wherever it begins.
    """
    model = booster.get_booster() if hasattr(booster, "get_booster") else booster
    if not isinstance(model, xgb.Booster):
        kind = type(booster).__name__
        raise aliquot.InvalidTypeError(f"report takes a Booster or an estimator, not {kind}")

    def parse(stored: dict[str, Any]) -> Report:
        first = int(stored["first_round"])
        n_rounds = max(model.num_boosted_rounds() - first, 0)  # the model may have been sliced
        rounds = stored["rounds"][:n_rounds]
        shares = tuple(float(share) for share, _ in rounds)
        reasons = tuple(str(stored["reasons"][index]) for _, index in rounds)
        return Report(first, shares, reasons)

    return load_attribute(model, _KEY, _VERSION, parse)


def left_to_xgboost(why: str) -> str:
    """Return what a report says of a round that XGBoost grew, for a reason from `support`."""
    return _BY_XGBOOST + why


def without_report(booster: xgb.Booster) -> xgb.Booster:
    """Remove any report from the booster, and return the booster."""
    booster.set_attr(aliquot_share=None, **{_KEY: None})
    vars(booster).pop(_KEY, None)
    return booster


def record(booster: xgb.Booster, first: int, rounds: list[RoundRecord], saved: bool) -> xgb.Booster:
    """Give the booster a report of the rounds from `first` on, and return the booster.

    A report that is `saved` goes into the model. Any other stays on the Python object.
    """
    reasons = list(dict.fromkeys(each.reason for each in rounds))
    stored_rounds = [(float(f"{each.share:.4g}"), reasons.index(each.reason)) for each in rounds]
    text = dump_attribute(_VERSION, first_round=first, reasons=reasons, rounds=stored_rounds)
    if not saved:
        vars(booster)[_KEY] = text
        return booster
    mean_share = sum(each.share for each in rounds) / len(rounds) if rounds else 1
    share_text = f"{mean_share:.4g}" if mean_share < 1 else None
    booster.set_attr(aliquot_share=share_text, **{_KEY: text})
    return booster
