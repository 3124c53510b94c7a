"""The parameters of the objectives."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class ObjectiveOptions:
    """The parameters of all the objectives.

    The first two fields follow XGBoost's version. The others have its names and its defaults.
    """

    bounds_steps: bool
    """Whether some losses replace their hessian by a curvature that bounds the size of a step."""
    smooths_quantiles: bool
    """Whether the quantile and absolute losses have smooth gradients."""
    scale_pos_weight: float = 1
    huber_slope: float = 1
    max_delta_step: float = 0.7
    tweedie_variance_power: float = 1.5
    expectile_alpha: Sequence[float] = ()
    quantile_alpha: Sequence[float] = ()
    aft_loss_distribution: str = "normal"
    aft_loss_distribution_scale: float = 1
    lambdarank_pair_method: str = "topk"
    lambdarank_num_pair_per_sample: int | None = None
    lambdarank_normalization: bool = True
    lambdarank_score_normalization: bool = True
    lambdarank_unbiased: bool = False
    lambdarank_bias_norm: float = 1
    ndcg_exp_gain: bool = True
