"""The contract checks that aliquot's own samplers, sketcher, clusterer, sources and backends pass.

Each takes what a plugin offers, and raises an `AssertionError` that says which promise it broke.
They are seeded, and need no test framework. A statistical check allows seven standard deviations.
"""

from aliquot.testing._backend import check_backend
from aliquot.testing._candidates import check_candidate_sampler
from aliquot.testing._clusterer import check_clusterer
from aliquot.testing._rows import check_row_sampler
from aliquot.testing._sketcher import check_sketcher
from aliquot.testing._source import check_source

__all__ = [
    "check_backend",
    "check_candidate_sampler",
    "check_clusterer",
    "check_row_sampler",
    "check_sketcher",
    "check_source",
]
