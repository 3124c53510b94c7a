"""Looking for the quickest setting of Lance's search that reaches a target recall."""

from collections.abc import Iterable, Sequence

import numpy as np

from aliquot_lance._quality.evaluation import OperatingPoint
from aliquot_lance._quality.search import SearchTrials


def quickest(points: Iterable[OperatingPoint]) -> OperatingPoint | None:
    """Return the point with the shortest time, or `None` if there are no points."""
    return min(points, key=lambda point: point.milliseconds, default=None)


def find_setting(
    trials: SearchTrials,
    target: float,
    probe_counts: Sequence[int],
    refine_factors: Sequence[int | None],
    has_graph: bool,
) -> OperatingPoint | None:
    """Return the quickest setting found that reaches the target. Both sequences must ascend.

    The smallest refine factor that can reach the target needs the most probes, so the next factor
    is tried too. In a graph, a factor also widens the search, but only once it exceeds Lance's own
    width. So there a factor that adds no recall does not show that a larger one would add none.
    """
    reaching: list[OperatingPoint] = []
    previous_recall = -1.0
    for factor in refine_factors:
        widest = _raise_probes(trials, target, probe_counts[-1], factor)
        if widest.recall >= target:
            choices = probe_counts[: probe_counts.index(widest.nprobes) + 1]
            reaching.append(_fewest_probes(trials, target, choices, factor))
        if len(reaching) == 2 or widest.recall == 1:
            break
        has_stalled = widest.recall <= previous_recall
        if has_stalled and not reaching and not has_graph:
            break
        previous_recall = widest.recall
    return quickest(reaching)


def narrow_graph_search(
    trials: SearchTrials, target: float, point: OperatingPoint
) -> OperatingPoint:
    """Return `point`'s setting with the smallest `ef` that reaches the target, to within a half.

    If a narrower search would save nothing, `point` itself is returned. This changes `trials.ef`.
    """
    trials.ef = trials.min_ef(point.refine_factor)
    while True:
        narrow = trials.at(point.nprobes, point.refine_factor)
        if narrow.recall >= target:
            return narrow
        if narrow.rows_scanned >= point.rows_scanned or narrow.recall >= point.recall:
            return point
        trials.ef = trials.ef * 3 // 2 + 1


def _raise_probes(
    trials: SearchTrials, target: float, max_probes: int, refine_factor: int | None
) -> OperatingPoint:
    """Start from the most probes tried so far, and double them while the target seems in reach."""
    point = trials.at(trials.max_probes_tried(), refine_factor)
    if refine_factor is None:
        return point
    while point.recall < target and point.nprobes < max_probes:
        previous = point
        point = trials.at(min(2 * previous.nprobes, max_probes), refine_factor)
        gain = point.recall - previous.recall
        if gain < (target - previous.recall) / 4:
            break
    return point


def _fewest_probes(
    trials: SearchTrials, target: float, choices: Sequence[int], refine_factor: int | None
) -> OperatingPoint:
    """Return the point with the fewest probes that reaches the target, to within a tenth.

    The last of the `choices` is known to reach it. Their positions are bisected geometrically.
    """
    too_few = -1
    enough = len(choices) - 1
    while enough - too_few > max(enough // 10, 1):
        middle = round(np.sqrt((too_few + 1.5) * (enough + 1))) - 1
        middle = min(max(middle, too_few + 1), enough - 1)
        if trials.at(choices[middle], refine_factor).recall >= target:
            enough = middle
        else:
            too_few = middle
    return trials.at(choices[enough], refine_factor)
