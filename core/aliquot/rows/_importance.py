"""The importance samplers, which favour the rows with the largest weights or gradients."""

import math
from dataclasses import dataclass
from functools import lru_cache
from numbers import Real

from aliquot._errors import InvalidTypeError, InvalidValueError, check_rate
from aliquot.backends import Array, Backend
from aliquot.rows._built_in import BuiltInSampler
from aliquot.rows._plans import rate_of
from aliquot.rows._protocol import Block, Plan, Request
from aliquot.rows._threshold import MAX_SCORE, Scorer, find_threshold


class Weighted(BuiltInSampler):
    """Draws each row independently, with probability `min(1, weight / mu)`.

    `mu` is such that the probabilities add up to the sample's size, to one part in a million. A
    row of weight 0 is never drawn, even if that leaves the sample short.
    """

    __module__ = "aliquot.rows"

    needs = ("rate", "weight")

    def plan(self, request: Request) -> Plan:
        backend = request.backend

        def weights(block: Block) -> Array:
            if _as_matrix(block.weight, "weight").shape[1] != 1:
                raise InvalidValueError(
                    f"weight has shape {block.weight.shape}; give one weight for each row"
                )
            return block.weight.reshape(-1).astype(backend.xp.float64, copy=False)

        score = _checked_scorer(backend, "weight", weights)
        return _plan_in_proportion(request, "weighted", score, draw_zeros=False)


@dataclass(frozen=True)
class MVS(BuiltInSampler):
    """Minimal variance sampling (Ibragimov and Gusev, 2019).

    Each row is drawn independently, with probability `min(1, score / mu)`, where `mu` is such that
    the probabilities add up to the sample's size. A row's score is
    `sqrt(grad**2 + regularization * hess**2)`, with the squares summed over targets. Rows that
    score 0 share whatever room is left in the sample. If `hess` is not given, every hessian is 1.
    """

    __module__ = "aliquot.rows"

    regularization: float = 0.1

    needs = ("rate", "grad")

    def __post_init__(self) -> None:
        if not (isinstance(self.regularization, Real) and 0 <= self.regularization < math.inf):
            message = f"regularization must be finite and not negative, not {self.regularization!r}"
            raise InvalidValueError(message)

    def plan(self, request: Request) -> Plan:
        backend = request.backend

        def norms(block: Block) -> Array:
            grad, hess = _gradients_and_hessians(backend, block)
            return backend.gradient_norms(grad, hess, float(self.regularization))

        score = _checked_scorer(backend, "gradient's size", norms)
        return _plan_in_proportion(request, "mvs", score, draw_zeros=True)


@dataclass(frozen=True)
class GOSS(BuiltInSampler):
    """Gradient-based one-side sampling (Ke and others, 2017), scored as LightGBM does.

    The fraction `top` of the rows with the largest `sum(|grad * hess|)` is kept, by default half of
    the sample. The rest of the sample is drawn evenly and independently from the other rows. Rows
    that tie at the threshold share the top places that are left. If `hess` is not given, every
    hessian is 1.
    """

    __module__ = "aliquot.rows"

    top: float | None = None

    needs = ("rate", "grad")

    def __post_init__(self) -> None:
        if self.top is not None:
            check_rate("top", self.top)

    def plan(self, request: Request) -> Plan:
        backend = request.backend
        xp = backend.xp
        rate = rate_of(request)
        top = rate / 2 if self.top is None else float(self.top)
        if 0 < rate < 1 and top >= rate:
            raise InvalidValueError(f"top={top} leaves none of rate={rate} for the other rows")

        def products(block: Block) -> Array:
            grad, hess = _gradients_and_hessians(backend, block)
            targets = zip(grad.T, hess.T, strict=True)
            return sum(xp.abs(g.astype(xp.float64) * h) for g, h in targets)

        score = _checked_scorer(backend, "gradient's size", products)
        threshold = find_threshold(request, score, _size_of_top, top)
        if rate in (0, 1) or not threshold.n_tied:
            return request.independently("goss", lambda block: rate)

        other_rate = (rate - top) / (1 - top)
        top_places_left = top * threshold.n_rows - threshold.n_above
        tied_rate = other_rate + (1 - other_rate) * top_places_left / threshold.n_tied

        def probabilities(block: Block) -> Array:
            scores = score(block)
            if_not_below = xp.where(scores >= threshold.high, 1.0, tied_rate)
            return xp.where(scores >= threshold.low, if_not_below, other_rate)

        return request.independently("goss", probabilities)


def _size_of_top(thresholds: Array, n_at_least: Array, sum_below: Array) -> Array:
    """Return the sample's size if just the rows that reach a threshold are kept."""
    return n_at_least


def _size_in_proportion(thresholds: Array, n_at_least: Array, sum_below: Array) -> Array:
    """Return the sample's expected size if each probability is `min(1, score / threshold)`."""
    return n_at_least + sum_below / thresholds


def _plan_in_proportion(request: Request, purpose: str, score: Scorer, *, draw_zeros: bool) -> Plan:
    """Return the plan that draws each row with probability `min(1, score / mu)`.

    With `draw_zeros`, the rows that score 0 share any room that the others leave in the sample.
    """
    xp = request.backend.xp
    rate = rate_of(request)
    threshold = find_threshold(request, score, _size_in_proportion, rate)
    if rate == 0 or threshold.n_rows == 0:
        return request.independently(purpose, lambda block: 0.0)

    places_left = rate * threshold.n_rows - threshold.n_above  # for rows that are not certain
    if threshold.low > 0 and rate < 1:
        mu = threshold.sum_under_high / places_left if places_left > 0 else threshold.high
        return request.independently(purpose, lambda block: xp.minimum(score(block), mu) / mu)

    # The sample has room for every row whose score is above 0.
    if draw_zeros:
        zero_rate = 1.0 if rate == 1 else places_left / threshold.n_tied
    elif threshold.n_above or threshold.sum_under_high:
        zero_rate = 0.0
    else:
        raise InvalidValueError("every weight is 0")
    return request.independently(purpose, lambda block: xp.where(score(block) > 0, 1.0, zero_rate))


def _checked_scorer(backend: Backend, name: str, score: Scorer) -> Scorer:
    """Return `score`, made to refuse scores that are out of range, which an error calls `name`.

    The latest block's scores are cached, so a table of one block is scored only once.
    """

    @lru_cache(maxsize=1)
    def checked_score(block: Block) -> Array:
        scores = score(block)
        if len(scores) and not (float(scores.min()) >= 0 and float(scores.max()) <= MAX_SCORE):
            is_valid = (scores >= 0) & (scores <= MAX_SCORE)
            row = int(backend.xp.flatnonzero(~is_valid)[0])
            raise InvalidValueError(
                f"the {name} of row {block.start + row} is {float(scores[row])}; "
                f"it must lie between 0 and {MAX_SCORE:g}"
            )
        return scores

    return checked_score


def _gradients_and_hessians(backend: Backend, block: Block) -> tuple[Array, Array]:
    """Return both as `(rows, targets)`. If the block has no hessians, they are 1."""
    grad = _as_matrix(block.grad, "grad")
    hess = backend.xp.ones_like(grad) if block.hess is None else _as_matrix(block.hess, "hess")
    if grad.shape != hess.shape or not grad.shape[1]:
        raise InvalidValueError(
            f"grad has shape {grad.shape} and hess {hess.shape}; "
            "they must have the same shape, with at least one target"
        )
    return grad, hess


def _as_matrix(column: Array, name: str) -> Array:
    """Return a column of real numbers as `(rows, targets)`."""
    if column.dtype.kind not in "fiub" or column.ndim > 2:
        raise InvalidTypeError(
            f"{name} must be numbers in 1 or 2 axes, not {column.dtype} of shape {column.shape}"
        )
    return column[:, None] if column.ndim == 1 else column
