"""What the kernels of the quantile sketch take and return: columns of values, and summaries."""

from typing import Any, NamedTuple


class Segments(NamedTuple):
    """Column `c` is `values[starts[c]:stops[c]]`, float32 or float64. NaN is skipped."""

    values: Any
    starts: Any
    stops: Any
    weights: Any = None
    """The float64 weight of `values[starts[c] + i]` is `weights[weight_starts[c] + i]`."""
    weight_starts: Any = None


class Summary(NamedTuple):
    """A step function for each column, which is within `error` of its cumulative weight.

    Column `c` has the entries `starts[c]:stops[c]` of `values` and `ranks`. The other fields have
    one element for each column.
    """

    values: Any
    """float64, strictly ascending in a column."""
    ranks: Any
    """The weight at or below each value: float64. A column's last is its whole weight."""
    starts: Any
    stops: Any
    error: Any
    """The most that the step function is out by, anywhere, in units of weight."""
    count: Any
    """The number of values seen. Values of weight zero count, here and in the next two fields."""
    minimum: Any
    maximum: Any
