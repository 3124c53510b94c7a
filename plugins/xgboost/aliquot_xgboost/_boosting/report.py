"""What `train` sampled, when, and why."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any

import xgboost as xgb

import aliquot
from aliquot_xgboost._data.attributes import dump_attribute, load_attribute

_KEY, _VERSION = "aliquot_report", 1
_BY_XGBOOST = "XGBoost grew the trees, because "
_ON_SHARDS = "rate= or sampler= asked for it"  # in stored reports of rounds that XGBoost grew


@dataclass(frozen=True)
class Report:
    """The rounds of the latest call of `train`. Print it for a table."""

    first_round: int
    """Above 0 if training went on from a model."""
    shares: tuple[float, ...]
    """For each round, the share of the rows that its splits were searched on."""
    reasons: tuple[str, ...]
    """For each round, why."""

    @property
    def grower(self) -> str:
        """`"aliquot"` if it grew every one of these trees, and else `"xgboost"`."""
        by_xgboost = [reason.startswith((_BY_XGBOOST, _ON_SHARDS)) for reason in self.reasons]
        return "xgboost" if any(by_xgboost) or not self.reasons else "aliquot"

    def __str__(self) -> str:
        lines, start = [f"{'rounds':<12}{'rows':<14}why"], self.first_round
        rounds = zip(self.reasons, self.shares, strict=True)
        for reason, run in itertools.groupby(rounds, lambda each: each[0]):
            shares = [share for _, share in run]
            numbers = dict.fromkeys(map(str, (start, start + len(shares) - 1)))
            ends = dict.fromkeys(f"{100 * share:.3g}%" for share in (min(shares), max(shares)))
            lines.append(f"{'-'.join(numbers):<12}{'-'.join(ends):<14}{reason}")
            start += len(shares)
        return aliquot.hosts.printable("\n".join(lines))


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
        rounds = stored["rounds"][: max(model.num_boosted_rounds() - first, 0)]
        shares = tuple(float(share) for share, _ in rounds)
        return Report(first, shares, tuple(str(stored["reasons"][why]) for _, why in rounds))

    return load_attribute(model, _KEY, _VERSION, parse)


def left_to_xgboost(why: str) -> str:
    """Return the reason of a round that XGBoost grew. `why` goes on from "because"."""
    return _BY_XGBOOST + why


def without_report(booster: xgb.Booster) -> xgb.Booster:
    booster.set_attr(aliquot_share=None, **{_KEY: None})
    vars(booster).pop(_KEY, None)
    return booster


def record(
    booster: xgb.Booster, first: int, rounds: list[tuple[float, str]], saved: bool
) -> xgb.Booster:
    """Give the booster each round's share and reason, in its model if they are to be `saved`."""
    reasons = list(dict.fromkeys(reason for _, reason in rounds))
    listed = [(float(f"{share:.4g}"), reasons.index(reason)) for share, reason in rounds]
    text = dump_attribute(_VERSION, first_round=first, reasons=reasons, rounds=listed)
    if not saved:
        vars(booster)[_KEY] = text
        return booster
    mean = sum(share for share, _ in rounds) / len(rounds) if rounds else 1
    booster.set_attr(aliquot_share=f"{mean:.4g}" if mean < 1 else None, **{_KEY: text})
    return booster
