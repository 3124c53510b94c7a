"""Row samplers, and the protocol that they share.

A row sampler chooses rows of a table, and weights each so that sums over the sample are unbiased.
`aliquot.sample` runs one. To write one, start from `RowSampler`, whose docstring has an example.
"""

from aliquot.rows._api import SamplerLike, as_sampler
from aliquot.rows._balanced import Balanced
from aliquot.rows._bernoulli import Bernoulli
from aliquot.rows._chunked import Chunked
from aliquot.rows._draw import draw
from aliquot.rows._group import Group
from aliquot.rows._importance import GOSS, MVS, Weighted
from aliquot.rows._protocol import Block, Exchange, Plan, Request, RowSampler, Sample
from aliquot.rows._reservoir import Reservoir
from aliquot.rows._stratified import Stratified
from aliquot.rows._uniform import Uniform

__all__ = [
    "GOSS",
    "MVS",
    "Balanced",
    "Bernoulli",
    "Block",
    "Chunked",
    "Exchange",
    "Group",
    "Plan",
    "Request",
    "Reservoir",
    "RowSampler",
    "Sample",
    "SamplerLike",
    "Stratified",
    "Uniform",
    "Weighted",
    "as_sampler",
    "draw",
]
