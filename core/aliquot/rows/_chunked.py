"""A sample that costs few reads."""

from dataclasses import dataclass

import numpy as np

from aliquot._errors import check_integer
from aliquot.rows._protocol import Plan, Request, RowSampler, exact_size, fixed_plan, shares_before

_STRATA = 8192


@dataclass(frozen=True)
class Chunked(RowSampler):
    """Exactly `size` rows, as one window of neighbouring rows from each stratum of the table.

    Each row's inclusion probability is `size / n_rows`, at the edges of strata too: a window that
    reaches the end of its stratum goes on from its start. Time and memory follow the sample.

    `window` is about how many rows a window has. By default there are some 8,192 windows. Longer
    ones take fewer reads, but tell less about a table whose neighbouring rows are alike. With
    a `spacing` of 2 a window takes every other row, if its stratum has room for that.
    """

    window: int | None = None
    spacing: int = 1

    needs = ("n_rows", "rate")

    def __post_init__(self) -> None:
        if self.window is not None:
            check_integer("window", self.window, 1)
        check_integer("spacing", self.spacing, 1)

    def plan(self, request: Request) -> Plan:
        n_rows, size = exact_size(request)
        backend, xp, stream = request.backend, request.backend.xp, request.stream("chunked")
        if size == 0:
            return fixed_plan(request, xp.empty(0, xp.int64))
        window = int(self.window or -(-size // _STRATA))
        length = -(-n_rows // -(-size // window))
        edges = np.append(np.arange(-(-n_rows // length)) * length, n_rows)

        taken = backend.to_device(shares_before(request, stream, edges))
        starts, lengths = backend.to_device(edges[:-1]), backend.to_device(np.diff(edges))
        quotas = taken[1:] - taken[:-1]  # quota <= length, since size <= n_rows

        offsets = backend.random_integers(stream, xp.arange(len(starts)), lengths)
        steps = xp.minimum(lengths // xp.maximum(quotas, 1), int(self.spacing))
        ahead = xp.minimum(-(-(lengths - offsets) // steps), quotas)
        # Two runs a stratum: the rows that wrapped round, and then the rest of the window.
        wrapped = starts + offsets + ahead * steps - lengths
        firsts = xp.stack([wrapped, starts + offsets], axis=1).reshape(-1)
        counts = xp.stack([quotas - ahead, ahead], axis=1).reshape(-1)
        origins = firsts - (xp.cumsum(counts) - counts) * xp.repeat(steps, 2)
        strides = xp.repeat(steps, quotas) if self.spacing > 1 else 1
        return fixed_plan(request, xp.repeat(origins, counts) + xp.arange(size) * strides)
