"""Samples that favour the rows that count for most."""

import math
from dataclasses import dataclass
from numbers import Real

from aliquot._errors import InvalidValueError, check_rate
from aliquot.backends import Array, Backend
from aliquot.rows._protocol import Block, Plan, Request, RowSampler, rate_of
from aliquot.rows._threshold import Scores, checked, find_threshold, numbers


class Weighted(RowSampler):
    """Each row independently, with probability `min(1, weight / mu)`.

    `mu` is such that the probabilities add up to the sample's size, to one part in a million. A
    row of weight 0 is never drawn, even if that leaves the sample short.
    """

    needs = ("rate", "weight")

    def plan(self, request: Request) -> Plan:
        def weights(block: Block) -> Array:
            if numbers(block.weight, "weight").shape[1] != 1:
                raise InvalidValueError(f"weight has shape {block.weight.shape}; give one a row")
            return block.weight.reshape(-1).astype(request.backend.xp.float64, copy=False)

        scores = checked(request.backend, "weight", weights)
        return _in_proportion(request, "weighted", scores, fill=False)


@dataclass(frozen=True)
class MVS(RowSampler):
    """Minimal variance sampling (Ibragimov and Gusev, 2019).

    As `Weighted`, with `sqrt(grad**2 + regularization * hess**2)` as the weight, and the squares
    summed over targets. Rows that score 0 share whatever room is left. Without `hess`, it is 1.
    """

    regularization: float = 0.1

    needs = ("rate", "grad")

    def __post_init__(self) -> None:
        if not (isinstance(self.regularization, Real) and 0 <= self.regularization < math.inf):
            message = f"regularization must be finite and not negative, not {self.regularization!r}"
            raise InvalidValueError(message)

    def plan(self, request: Request) -> Plan:
        backend = request.backend

        def norms(block: Block) -> Array:
            return backend.gradient_norms(*_gradients(backend, block), float(self.regularization))

        return _in_proportion(request, "mvs", checked(backend, "gradient's size", norms), fill=True)


@dataclass(frozen=True)
class GOSS(RowSampler):
    """Gradient-based one-side sampling (Ke and others, 2017), scored as LightGBM does.

    The share `top` of the rows with the largest `sum(|grad * hess|)` is kept, by default half of
    the sample. The rest of the sample is drawn evenly and independently from the other rows. Rows
    that tie at the threshold share its places. Without `hess`, it is 1.
    """

    top: float | None = None

    needs = ("rate", "grad")

    def __post_init__(self) -> None:
        if self.top is not None:
            check_rate("top", self.top)

    def plan(self, request: Request) -> Plan:
        backend, xp, rate = request.backend, request.backend.xp, rate_of(request)
        top = rate / 2 if self.top is None else float(self.top)
        if 0 < rate < 1 and top >= rate:
            raise InvalidValueError(f"top={top} leaves none of rate={rate} for the other rows")

        def products(block: Block) -> Array:
            grad, hess = (part.T for part in _gradients(backend, block))
            return sum(xp.abs(g.astype(xp.float64) * h) for g, h in zip(grad, hess, strict=True))

        scores = checked(backend, "gradient's size", products)
        found = find_threshold(request, scores, lambda _, at_least, __: at_least, top)
        if rate in (0, 1) or not found.tied:
            return request.independently("goss", lambda block: rate)
        other = (rate - top) / (1 - top)
        places = top * (found.above + found.tied + found.below) - found.above
        tied = other + (1 - other) * places / found.tied

        def chances(block: Block) -> Array:
            values = scores(block)
            return xp.where(values >= found.low, xp.where(values >= found.high, 1.0, tied), other)

        return request.independently("goss", chances)


def _gradients(backend: Backend, block: Block) -> tuple[Array, Array]:
    grad = numbers(block.grad, "grad")
    hess = backend.xp.ones_like(grad) if block.hess is None else numbers(block.hess, "hess")
    if grad.shape != hess.shape or not grad.shape[1]:
        raise InvalidValueError(f"grad has shape {grad.shape} and hess {hess.shape}")
    return grad, hess


def _in_proportion(request: Request, purpose: str, scores: Scores, *, fill: bool) -> Plan:
    """Draw with probability `min(1, score / mu)`; with `fill`, scores of 0 take what is left."""
    xp, rate = request.backend.xp, rate_of(request)
    found = find_threshold(request, scores, lambda mu, at_least, under: at_least + under / mu, rate)
    n_rows = found.above + found.tied + found.below
    quota = rate * n_rows - found.above  # for the rows that are not certain
    if rate == 0 or n_rows == 0:
        return request.independently(purpose, lambda block: 0.0)
    if found.low == 0 or rate == 1:  # there is room for every row that scores anything
        if not (fill or found.above or found.rest):
            raise InvalidValueError("every weight is 0")
        spare = 0.0 if not fill else 1.0 if rate == 1 else quota / found.tied
        return request.independently(purpose, lambda b: xp.where(scores(b) > 0, 1.0, spare))
    mu = found.rest / quota if quota > 0 else found.high
    return request.independently(purpose, lambda block: xp.minimum(scores(block), mu) / mu)
