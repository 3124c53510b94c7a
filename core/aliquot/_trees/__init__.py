"""Gradient-boosted trees, grown on the CPU by XGBoost's rules.

Python lays out the memory, and native kernels do the work. The modules that are imported here are
the Python half. The kernels' modules import Numba, so they are named by text, and are imported
only when their machine code is not in the cache.

Start reading at `boosting.Boosting`, and then at `grower.grow_tree`. `state` defines the grower's
terms, and `layout` those of histograms. These are used throughout:

- A *code* is the number of a value's bin, and a *margin* is a raw prediction.
- An *output* is one of a row's margins, such as that of a class.
- A node's *cover* is the sum of its rows' hessians.
- A *pilot* is a small sample of rows, from which something is estimated for the whole table.
- A *worker* is one of the processes that share a table's rows.
"""

from aliquot._jit.cache import cached
from aliquot._jit.native import preload_kernels
from aliquot._trees.boosting import ENOUGH_ROWS, Boosting, RowSampling
from aliquot._trees.cuts import MAX_BINS, Cuts, find_cuts
from aliquot._trees.encoding import MAX_ALL_ROWS, MAX_ROWS, Encoder
from aliquot._trees.evaluation import Metric, Transform, metric_named
from aliquot._trees.matrix import BinnedMatrix
from aliquot._trees.objectives import (
    OBJECTIVES,
    ObjectiveOptions,
    RankingObjective,
    objective_named,
)
from aliquot._trees.params import TreeParams
from aliquot._trees.shard import Shard
from aliquot._trees.storage import CAN_PAGE
from aliquot._trees.survey import Survey, survey_dense, survey_sparse
from aliquot._trees.targets import Labels
from aliquot._trees.tree import NO_COLUMN, RoundShape, Tree
from aliquot._trees.values import Values, densify

__all__ = [
    "CAN_PAGE",
    "ENOUGH_ROWS",
    "MAX_ALL_ROWS",
    "MAX_BINS",
    "MAX_ROWS",
    "NO_COLUMN",
    "OBJECTIVES",
    "BinnedMatrix",
    "Boosting",
    "Cuts",
    "Encoder",
    "Labels",
    "Metric",
    "ObjectiveOptions",
    "RankingObjective",
    "RoundShape",
    "RowSampling",
    "Shard",
    "Survey",
    "Transform",
    "Tree",
    "TreeParams",
    "Values",
    "cached",
    "densify",
    "find_cuts",
    "metric_named",
    "objective_named",
    "preload_kernels",
    "survey_dense",
    "survey_sparse",
]
