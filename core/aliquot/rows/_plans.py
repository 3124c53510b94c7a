"""The steps that the built-in samplers share in making their plans."""

import numpy as np
from numpy.typing import NDArray

from aliquot._errors import InvalidValueError
from aliquot.backends import Array, Backend, Stream
from aliquot.rows._protocol import Block, Plan, Request, Sample


def exact_size(request: Request) -> tuple[int, int]:
    """Return the table's row count and the sample's size, for a sampler that must know both."""
    if request.n_rows is None or request.size is None:
        raise InvalidValueError("a sample of exact size needs the row count, and a size or a rate")
    return request.n_rows, request.size


def rate_of(request: Request) -> float:
    """Return the request's rate, for a sampler that must know it."""
    if request.rate is None:
        raise InvalidValueError("a sample of a table of unknown length needs rate=")
    return request.rate


def stratum_quotas(request: Request, stream: Stream, edges: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return how many rows of the sample each stratum gets, by systematic rounding.

    Stratum `i` has `edges[i + 1] - edges[i]` rows. The exact share of the sample that lies before
    each edge is rounded down, after one random shift. So the quotas add up to the sample's size,
    and each is right on average.
    """
    n_rows, size = exact_size(request)
    backend = request.backend
    shift = int(backend.random_integers(stream.fork("shift"), backend.xp.arange(1), n_rows)[0])
    if n_rows * (size + 1) >= 2**63:
        edges = edges.astype(object)  # Python's integers do not overflow
    sampled_before = ((edges * size + shift) // n_rows).astype(np.int64)
    return np.diff(sampled_before)


def equally_weighted(backend: Backend, indices: Array, weight: float) -> Sample:
    """Return a sample whose rows share one weight, which is stored once."""
    return Sample(indices, backend.xp.broadcast_to(backend.to_device(weight), indices.shape))


def fixed_plan(request: Request, indices: Array) -> Plan:
    """Return the plan that gives each block its part of a sample that is already drawn.

    `indices` must ascend, and every row of the table must have been equally likely to be in it.
    """
    n_rows, size = exact_size(request)
    backend = request.backend
    weight = n_rows / max(size, 1)

    def select(block: Block) -> Sample:
        bounds = backend.xp.searchsorted(indices, backend.to_device([block.start, block.stop]))
        first, stop = backend.to_host(bounds)
        return equally_weighted(backend, indices[first:stop], weight)

    return select


def ceil_divide(dividend: Array, divisor: Array) -> Array:
    """Return the quotient of integers, or of arrays of integers, rounded up."""
    return -(-dividend // divisor)
