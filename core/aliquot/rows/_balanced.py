"""The sampler that thins the common classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from aliquot._errors import InvalidTypeError, InvalidValueError, check_rate
from aliquot.backends import Array, Backend
from aliquot.rows._built_in import BuiltInSampler
from aliquot.rows._classes import MAX_RANGES, Classes, count_classes
from aliquot.rows._keys import distinct_labels, keys_of
from aliquot.rows._protocol import Block, Plan, Request


@dataclass(frozen=True)
class Balanced(BuiltInSampler):
    """Draws each row independently, with a probability that depends on its class.

    By default, every class is thinned to the size of the rarest. Given a size or a rate, classes
    are thinned to one size, such that the sample is that large; a class that is smaller is kept
    whole. A label with fractions is cut into 16 ranges, of which ties may swell a few.

    Attributes:
        rates: `{class: rate}` sets the probabilities outright. A class that is not listed is kept
            at the request's rate, or else whole.
        floor: No class is thinned to less than this fraction of itself, which bounds the weights.
    """

    __module__ = "aliquot.rows"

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
            return _plan_listed_rates(request, self.rates)
        classes = count_classes(request)
        target = _target_class_size(classes, request.rate)
        class_rates = request.backend.to_device(np.maximum(target / classes.counts, self.floor))
        return request.independently("balanced", lambda block: class_rates[classes.classify(block)])


def _target_class_size(classes: Classes, rate: float | None) -> Any:
    """Return the number of rows that each larger class is thinned to, on average."""
    counts = np.sort(classes.counts)
    if not len(counts) or rate == 1:
        return np.inf
    if rate is None:
        return counts.sum() / MAX_RANGES if classes.are_ranges else counts[0]
    # Try keeping the `i` smallest classes whole, and sharing what is left among the others.
    kept_whole = np.cumsum(counts) - counts
    left = rate * counts.sum() - kept_whole
    n_sharing = np.arange(len(counts), 0, -1)
    return (left / n_sharing).max()


def _plan_listed_rates(request: Request, rates: Mapping[Any, float]) -> Plan:
    """Return the plan that draws each class at the rate that the user gave for it."""
    backend = request.backend
    rate_by_key = _rates_by_key(rates, request.blocks[0].label.dtype)
    default_rate = 1.0 if request.rate is None else request.rate

    def keys_in(block: Block) -> list[int]:
        keys: list[int] = backend.to_host(distinct_labels(backend, block).keys).tolist()
        return keys

    def count_rows_and_listed_classes(block: Block) -> list[int]:
        return [len(block), len(rate_by_key.keys() & keys_in(block))]

    def probabilities(block: Block) -> Array:
        class_rates = [rate_by_key.get(key, default_rate) for key in keys_in(block)]
        return backend.to_device(class_rates, np.float64)[distinct_labels(backend, block).inverse]

    # One class may be absent, as from a fold. If all are, the user spelt them in another form.
    n_rows, n_listed = request.reduce(count_rows_and_listed_classes)
    if n_rows and not n_listed:
        raise InvalidValueError(f"no row has any of the labels that are given rates: {list(rates)}")
    return request.independently("balanced", probabilities)


def _rates_by_key(rates: Mapping[Any, float], label_dtype: np.dtype[Any]) -> dict[int, float]:
    """Return the rates, with each class replaced by the key that `keys_of` gives its rows."""
    texts = [label for label in rates if isinstance(label, str)]
    if texts and label_dtype.kind in "fiub":
        raise InvalidValueError(f"the labels are numbers, but the class {texts[0]!r} is text")
    # A class is rounded as the labels were, so that 0.1 matches a float32 label.
    dtype = label_dtype if label_dtype.kind in "fM" else None
    rate_by_key = {}
    for label, rate in rates.items():
        try:
            as_label = np.array([label], dtype)
        except (TypeError, ValueError) as error:
            message = f"the labels are {label_dtype}, but the class {label!r} is not"
            raise InvalidValueError(message) from error
        keys = keys_of(Backend(), as_label, "class")
        rate_by_key[int(keys[0])] = rate
    return rate_by_key
