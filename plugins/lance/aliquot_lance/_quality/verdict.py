"""Deciding whether an index is fine, or needs a wider search, an update or retraining."""

from typing import Any, NamedTuple

from aliquot_lance._quality.evaluation import OperatingPoint, Verdict
from aliquot_lance._quality.search import SearchTrials

MAX_SEGMENTS = 8
"""The most segments that an index should have. A search reads every one."""

_MIN_RECALL = 0.8  # the recall that Lance aims for at its lowest `search_effort`

# A low recall is tried again with this many times the probes, and with this refine factor.
_WIDENING = 8
_MIN_WIDENED_RECALL = 0.5  # below this, the index is at fault and not the search


class LowRecall(NamedTuple):
    """The finding that a search's recall is too low."""

    reason: str
    needs_retraining: bool
    """Whether even a much wider search has too low a recall."""


def check_recall(
    trials: SearchTrials,
    default: OperatingPoint,
    user_points: list[OperatingPoint],
    n_partitions: int,
) -> LowRecall | None:
    """Return a finding if neither the default search nor any of the user's has enough recall."""
    best = max([default, *user_points], key=lambda point: point.recall)
    if _highest_likely_recall(best) >= _MIN_RECALL:
        return None
    search = "the default search" if best is default else "the best search that was asked for"
    finding = f"{search} finds only {best.recall:.2f} of the nearest rows"

    nprobes = _WIDENING * max(best.nprobes, default.nprobes, 1)
    widened = trials.at(min(nprobes, n_partitions), refine_factor=_WIDENING)
    retry = f"nprobes={widened.nprobes}, refine_factor={_WIDENING} finds {widened.recall:.2f}"
    if _highest_likely_recall(widened) < _MIN_WIDENED_RECALL:
        reason = f"{finding}, and even {retry}; the index needs a new model, or longer codes"
        return LowRecall(reason, needs_retraining=True)
    return LowRecall(f"{finding}, and {retry}", needs_retraining=False)


def why_update(index: Any, n_unindexed: int) -> str | None:
    """Return why the index should be updated, if it should."""
    if n_unindexed:
        return f"every search scans the {n_unindexed:,} rows that are not yet indexed"
    if len(index.segments) > MAX_SEGMENTS:
        return f"every search reads {len(index.segments):,} segments"
    return None


def verdict_of(
    low_recall: LowRecall | None, retrain_reason: str | None, update_reason: str | None
) -> tuple[Verdict, str | None]:
    """Return what to do first, and why. A low recall comes first in the reason."""
    reasons = []
    if low_recall is not None:
        reasons.append(low_recall.reason)
    upkeep_reason = retrain_reason or update_reason
    if upkeep_reason:
        reasons.append(upkeep_reason)
    reason = "; ".join(reasons)

    if retrain_reason or (low_recall is not None and low_recall.needs_retraining):
        return "retrain", reason
    if update_reason:
        return "update", reason
    if low_recall is not None:
        return "tune", reason
    return "fine", None


def _highest_likely_recall(point: OperatingPoint) -> float:
    _, high = point.recall_interval
    return high
