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


def _of(takes: type[Struct], *names: str) -> list[NativeKernel]:
    return [NativeKernel(f"_trees.{name}", takes) for name in names]


_ON_PAIRS = (
    "partition.partition_block",
    "histogram.build_histogram",
    "histogram.complete_histogram",
    "split.find_split",
)
_SOMETIMES_ON_PAIRS = (
    "lists.add_lists",
    "split.build_fine",
    "split.find_fine_split",
    "categorical.split_categories",
)
_OF_OBJECTIVES = {*OBJECTIVES.values(), "cox.find_hazards", "cox.sum_risks", "quantiles.sum_roots"}

USUAL = [
    *_of(Cutting, "binning.cut_column"),
    *_of(Encoding, "binning.encode_tile"),
    *_of(Grower, "grower.grow_tree", "sampling.subsample_and_measure", "sampling.plan_sample"),
    *_of(FixedPointGrower, "quantize.quantize_block"),
    *_of(Grower, "grower.search_splits"),
    *_of(FixedPointGrower, *_ON_PAIRS),
    *_of(Grower, "columns.choose_tree_columns", "leaves.fit_leaves", "leaves.sum_block"),
    *_of(Grower, "leaves.add_block"),
]
"""The kernels that nearly every boosting job needs, in the order in which it asks for them."""

ALL = [
    *USUAL,
    NativeKernel("_jit.tasks.run_posted", Team),
    NativeKernel("_jit.tasks.serve", Team),
    *_of(Surveying, "binning.survey_tile"),
    *_of(Densifying, "binning.densify_tile"),
    *_of(Encoding, "binning.encode_columns"),
    *_of(Taking, "binning.take_column"),
    *_of(Twins, "binning.correlate_column"),
    *_of(Layout, "bundles.bundle_tile", "lists.list_tile"),
    *_of(Round, "rounds.run_round", "rounds.grow_group"),
    *_of(ScoredRows, "predict.predict_rows", "predict.predict_set"),
    *_of(FixedPointGrower, "bundles.add_bundles", *_SOMETIMES_ON_PAIRS),
    *_of(FloatingPointGrower, "quantize.list_block", *_ON_PAIRS, *_SOMETIMES_ON_PAIRS),
    *_of(Grower, "subsample.plan_subsample", "jobs.search_staged", "columns.choose_node_columns"),
    *_of(Grower, "quantile_leaves.fit_quantiles", "quantile_leaves.count_residuals"),
    *_of(Grower, "quantile_leaves.deal_residuals", "quantile_leaves.find_quantile"),
    *_of(Queries, "ranking.normalize_gains"),
    *_of(Scoring, "metrics.rmse", "metrics.mae", "metrics.error", "metrics.logloss"),
    *_of(Scoring, "metrics.mlogloss", "metrics.merror", "metrics.ndcg"),
    *_of(AreaScoring, "auc.choose_buckets", "auc.count_chunk", "auc.place_chunks"),
    *_of(AreaScoring, "auc.deal_chunk", "auc.sum_bucket"),
    *(
        NativeKernel(f"_trees.objectives.{name}", struct_of(name))
        for name in sorted(_OF_OBJECTIVES)
    ),
]
