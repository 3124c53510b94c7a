"""Row samplers, and the protocol that they share."""

from aliquot.rows._bernoulli import Bernoulli
from aliquot.rows._chunked import Chunked
from aliquot.rows._protocol import Block, Plan, Request, RowSampler, Sample
from aliquot.rows._reservoir import Reservoir
from aliquot.rows._sample import SamplerLike, as_sampler
from aliquot.rows._uniform import Uniform

__all__ = [
    "Bernoulli",
    "Block",
    "Chunked",
    "Plan",
    "Request",
    "Reservoir",
    "RowSampler",
    "Sample",
    "SamplerLike",
    "Uniform",
    "as_sampler",
]
