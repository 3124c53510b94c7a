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
    name: str
    takes: type[Struct]


def _taking(takes: type[Struct], *names: str) -> list[NativeKernel]:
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
    *_taking(Cutting, "binning.cut_column"),
    *_taking(Encoding, "binning.encode_tile"),
    *_taking(Grower, "grower.grow_tree", "sampling.subsample_and_measure", "sampling.plan_sample"),
    *_taking(FixedPointGrower, "quantize.quantize_block"),
    *_taking(Grower, "grower.search_splits"),
    *_taking(FixedPointGrower, *_PAIR_KERNELS),
    *_taking(Grower, "columns.choose_tree_columns", "leaves.fit_leaves", "leaves.sum_block"),
    *_taking(Grower, "leaves.add_block"),
]
"""The kernels that nearly every boosting job needs, in the order in which it asks for them."""

ALL = [
    *USUAL,
    NativeKernel("_jit.tasks.run_posted", Team),
    NativeKernel("_jit.tasks.serve", Team),
    *_taking(Surveying, "binning.survey_tile"),
    *_taking(Densifying, "binning.densify_tile"),
    *_taking(Encoding, "binning.encode_columns"),
    *_taking(Taking, "binning.take_column"),
    *_taking(Twins, "binning.correlate_column"),
    *_taking(Layout, "bundles.bundle_tile", "lists.list_tile"),
    *_taking(Round, "rounds.run_round", "rounds.grow_group"),
    *_taking(ScoredRows, "predict.predict_rows", "predict.predict_set"),
    *_taking(FixedPointGrower, "bundles.add_bundles", *_RARER_PAIR_KERNELS),
    *_taking(FloatingPointGrower, "quantize.list_block", *_PAIR_KERNELS, *_RARER_PAIR_KERNELS),
    *_taking(
        Grower, "subsample.plan_subsample", "jobs.search_staged", "columns.choose_node_columns"
    ),
    *_taking(Grower, "quantile_leaves.fit_quantiles", "quantile_leaves.count_residuals"),
    *_taking(Grower, "quantile_leaves.deal_residuals", "quantile_leaves.find_quantile"),
    *_taking(Queries, "ranking.normalize_gains"),
    *_taking(Scoring, "metrics.rmse", "metrics.mae", "metrics.error", "metrics.logloss"),
    *_taking(Scoring, "metrics.mlogloss", "metrics.merror", "metrics.ndcg"),
    *_taking(AreaScoring, "auc.choose_buckets", "auc.count_chunk", "auc.place_chunks"),
    *_taking(AreaScoring, "auc.deal_chunk", "auc.sum_bucket"),
    *(
        NativeKernel(f"_trees.objectives.{name}", struct_of(name))
        for name in sorted(_OBJECTIVE_KERNELS)
    ),
]
