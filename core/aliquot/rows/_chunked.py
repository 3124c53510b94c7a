"""The sampler that takes runs of neighbouring rows, which cost few reads."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import check_integer
from aliquot.backends import Array
from aliquot.rows._built_in import BuiltInSampler
from aliquot.rows._plans import ceil_divide, exact_size, fixed_plan, stratum_quotas
from aliquot.rows._protocol import Plan, Request

_DEFAULT_STRATA = 8192


@dataclass(frozen=True)
class Chunked(BuiltInSampler):
    """Draws exactly `size` rows, as one window of neighbouring rows from each stratum of the table.

    Each row's inclusion probability is `size / n_rows`, at the edges of strata too: a window that
    reaches the end of its stratum goes on from the stratum's start. Time and memory follow the size
    of the sample.

    Attributes:
        window: About how many rows a window has. By default there are some 8,192 windows. Longer
            ones take fewer reads, but tell less about a table whose neighbouring rows are alike.
        spacing: With 2, a window takes every other row, if its stratum has room for that.
    """

    __module__ = "aliquot.rows"

    window: int | None = None
    spacing: int = 1

    needs = ("n_rows", "rate")

    def __post_init__(self) -> None:
        if self.window is not None:
            check_integer("window", self.window, 1)
        check_integer("spacing", self.spacing, 1)

    def plan(self, request: Request) -> Plan:
        n_rows, size = exact_size(request)
        backend = request.backend
        xp = backend.xp
        if size == 0:
            return fixed_plan(request, xp.empty(0, xp.int64))

        stream = request.stream("chunked")
        edges = self._stratum_edges(n_rows, size)
        starts = backend.to_device(edges[:-1])
        lengths = backend.to_device(np.diff(edges))
        # No quota exceeds its stratum's length, since size <= n_rows.
        quotas = backend.to_device(stratum_quotas(request, stream, edges))
        offsets = backend.random_integers(stream, xp.arange(len(starts)), lengths)
        return fixed_plan(request, self._window_rows(xp, starts, lengths, offsets, quotas, size))

    def _stratum_edges(self, n_rows: int, size: int) -> NDArray[np.int64]:
        """Return the edges of a stratum for each window. All but the last have the same length."""
        window = int(self.window or ceil_divide(size, _DEFAULT_STRATA))
        length = ceil_divide(n_rows, ceil_divide(size, window))
        n_strata = ceil_divide(n_rows, length)
        return np.append(np.arange(n_strata) * length, n_rows)

    def _window_rows(
        self, xp: Any, starts: Array, lengths: Array, offsets: Array, quotas: Array, size: int
    ) -> Array:
        """Return, ascending, the rows of each stratum's window: `quota` rows from its `offset` on.

        A window is two runs of evenly spaced rows. The rows that wrap round to the stratum's start
        come first, and then the rows from the offset on.
        """
        strides = xp.minimum(lengths // xp.maximum(quotas, 1), int(self.spacing))
        n_unwrapped = xp.minimum(ceil_divide(lengths - offsets, strides), quotas)
        first_unwrapped = starts + offsets
        first_wrapped = first_unwrapped + n_unwrapped * strides - lengths
        run_firsts = xp.stack([first_wrapped, first_unwrapped], axis=1).reshape(-1)
        run_sizes = xp.stack([quotas - n_unwrapped, n_unwrapped], axis=1).reshape(-1)

        # Row `i` of the sample is `origin + i * stride`, with the origin and stride of its run.
        origins = run_firsts - (xp.cumsum(run_sizes) - run_sizes) * xp.repeat(strides, 2)
        row_strides = xp.repeat(strides, quotas) if self.spacing > 1 else 1
        return xp.repeat(origins, run_sizes) + xp.arange(size) * row_strides
