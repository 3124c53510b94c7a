"""Every native kernel, with the struct that it takes. The tests fail if a job loads any other."""

from typing import NamedTuple

from aliquot._jit.structs import Struct
from aliquot._jit.team import Team
from aliquot._trees.boosting import Round, ScoredRows
from aliquot._trees.cuts import Cutting
from aliquot._trees.encoding import Encoding
from aliquot._trees.evaluation import AreaScoring, Scoring
from aliquot._trees.layout import Layout
from aliquot._trees.matrix import Taking
from aliquot._trees.objectives import OBJECTIVES, struct_of
from aliquot._trees.state import FixedPointGrower, FloatingPointGrower, Grower
from aliquot._trees.survey import Surveying
from aliquot._trees.targets import Queries
from aliquot._trees.twins import Twins
from aliquot._trees.values import Densifying


class NativeKernel(NamedTuple):
    """The arguments of `load_kernel`: a function's path inside the package, and its struct."""

    name: str
    takes: type[Struct]


def _tree_kernels(takes: type[Struct], *names: str) -> list[NativeKernel]:
    """Return some kernels of `_trees` that take the same struct."""
    return [NativeKernel(f"_trees.{name}", takes) for name in names]


# These read gradient pairs, so each is compiled for fixed and for floating point.
_PAIR_KERNELS = (
    "partition.partition_block",
    "histogram.build_histogram",
    "histogram.complete_histogram",
    "split.find_split",
)
_RARER_PAIR_KERNELS = (
    "lists.add_lists",
    "split.build_fine",
    "split.find_fine_split",
    "categorical.split_categories",
)
_OBJECTIVE_KERNELS = {
    *OBJECTIVES.values(),
    "cox.find_hazards",
    "cox.sum_risks",
    "quantiles.sum_roots",
}

USUAL = [
    *_tree_kernels(Cutting, "binning.cut_column"),
    *_tree_kernels(Encoding, "binning.encode_tile"),
    *_tree_kernels(
        Grower, "grower.grow_tree", "sampling.subsample_and_measure", "sampling.plan_sample"
    ),
    *_tree_kernels(FixedPointGrower, "quantize.quantize_block"),
    *_tree_kernels(Grower, "grower.search_splits"),
    *_tree_kernels(FixedPointGrower, *_PAIR_KERNELS),
    *_tree_kernels(Grower, "columns.choose_tree_columns", "leaves.fit_leaves", "leaves.sum_leaves"),
    *_tree_kernels(Grower, "leaves.add_leaf_values"),
]
"""The kernels that nearly every boosting job needs, in the order in which it asks for them."""

ALL = [
    *USUAL,
    NativeKernel("_jit.tasks.run_posted", Team),
    NativeKernel("_jit.tasks.serve", Team),
    *_tree_kernels(Surveying, "binning.survey_tile"),
    *_tree_kernels(Densifying, "binning.densify_tile"),
    *_tree_kernels(Encoding, "binning.encode_columns"),
    *_tree_kernels(Taking, "binning.take_column"),
    *_tree_kernels(Twins, "binning.correlate_column"),
    *_tree_kernels(Layout, "bundles.bundle_tile", "lists.list_tile"),
    *_tree_kernels(Round, "rounds.run_round", "rounds.grow_group"),
    *_tree_kernels(ScoredRows, "predict.predict_rows", "predict.predict_set"),
    *_tree_kernels(FixedPointGrower, "bundles.add_bundles", *_RARER_PAIR_KERNELS),
    *_tree_kernels(
        FloatingPointGrower, "quantize.list_floating_point", *_PAIR_KERNELS, *_RARER_PAIR_KERNELS
    ),
    *_tree_kernels(
        Grower, "subsample.plan_subsample", "jobs.search_staged", "columns.choose_node_columns"
    ),
    *_tree_kernels(Grower, "quantile_leaves.fit_quantiles", "quantile_leaves.count_residuals"),
    *_tree_kernels(Grower, "quantile_leaves.list_residuals", "quantile_leaves.find_quantile"),
    *_tree_kernels(Queries, "ranking.normalize_gains"),
    *_tree_kernels(Scoring, "metrics.rmse", "metrics.mae", "metrics.error", "metrics.logloss"),
    *_tree_kernels(Scoring, "metrics.mlogloss", "metrics.merror", "metrics.ndcg"),
    *_tree_kernels(AreaScoring, "auc.choose_buckets", "auc.count_chunk", "auc.position_chunks"),
    *_tree_kernels(AreaScoring, "auc.scatter_chunk", "auc.sum_bucket"),
    *(
        NativeKernel(f"_trees.objectives.{name}", struct_of(name))
        for name in sorted(_OBJECTIVE_KERNELS)
    ),
]
