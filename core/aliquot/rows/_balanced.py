"""A sample that thins the common classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from aliquot._errors import InvalidTypeError, InvalidValueError, check_rate
from aliquot.backends import Array, Backend
from aliquot.rows._classes import RANGES, count_classes, distinct_labels, keys_of
from aliquot.rows._protocol import Block, Plan, Request, RowSampler


@dataclass(frozen=True)
class Balanced(RowSampler):
    """Each row independently, with a probability that depends on its class.

    By default, every class is thinned to the size of the rarest. Given a size or a rate, classes
    are thinned to one size, such that the sample is that large; a class that is smaller is kept
    whole. A label with fractions is cut into 16 ranges, of which ties may swell a few.

    No class is thinned to less than the share `floor`, which bounds the weights.

    `rates={class: rate}` sets the probabilities outright. A class that it leaves out is kept at
    the request's rate, or else whole.
    """

    rates: Mapping[Any, float] | None = None
    floor: float = 0.0

    needs = ("label",)

    def __post_init__(self) -> None:
        if not isinstance(self.rates, Mapping | None):
            raise InvalidTypeError(f"rates must map classes to rates, not {self.rates!r}")
        check_rate("floor", self.floor)
        for label, rate in (self.rates or {}).items():
            check_rate(f"the rate of class {label!r}", rate)

    def plan(self, request: Request) -> Plan:
        if self.rates:
            return _as_listed(request, self.rates)
        class_counts = count_classes(request)
        counts = np.sort(class_counts.counts)
        if not len(counts) or request.rate == 1:
            cap = np.inf
        elif request.rate is None:
            cap = counts.sum() / RANGES if class_counts.in_ranges else counts[0]
        else:  # what is left for the larger classes, if the smaller are kept whole
            left = request.rate * counts.sum() - (np.cumsum(counts) - counts)
            cap = (left / np.arange(len(counts), 0, -1)).max()
        chances = request.backend.to_device(np.maximum(cap / class_counts.counts, self.floor))
        return request.independently("balanced", lambda block: chances[class_counts.of(block)])


def _as_listed(request: Request, rates: Mapping[Any, float]) -> Plan:
    backend = request.backend
    kind = request.blocks[0].label.dtype
    if kind.kind in "fiub" and (texts := [c for c in rates if isinstance(c, str)]):
        raise InvalidValueError(f"the labels are numbers, but the class {texts[0]!r} is text")
    classes = (np.array([c], kind if kind.kind in "fM" else None) for c in rates)
    listed = {
        int(keys_of(Backend(), c, "class")[0]): r
        for c, r in zip(classes, rates.values(), strict=True)
    }
    other = 1.0 if request.rate is None else request.rate

    def keys(block: Block) -> list[int]:
        return list(backend.to_host(distinct_labels(backend, block).keys).tolist())

    def chances(block: Block) -> Array:
        by_class = backend.to_device([listed.get(key, other) for key in keys(block)], np.float64)
        return by_class[distinct_labels(backend, block).places]

    # One class may be absent, as from a fold. If all are, they were written in another form.
    rows, found = request.reduce(lambda block: [len(block), len(listed.keys() & keys(block))])
    if rows and not found:
        raise InvalidValueError(f"no row has any of the labels that are given rates: {list(rates)}")
    return request.independently("balanced", chances)
