"""The contract of a backend: each kernel gives what its plain array version does."""

from typing import Any

import numpy as np

from aliquot._plugins.registry import Registry
from aliquot.backends import Backend
from aliquot.backends._self_check import alike, broken_promises
from aliquot.candidates import FixedUnigram, LearnedUnigram, LogUniform, Uniform
from aliquot.testing._assertions import require
from aliquot.trees import Grower, LambdaRank, Rules, Table, logistic_gradients


def check_backend(device: str | Backend, *, registry: Registry | None = None) -> None:
    """Check that each kernel repeats, leaves its arguments, and agrees with the plain one."""
    backend = (registry or Registry.default()).backend(device)
    if broken := next(broken_promises(backend), None):
        raise AssertionError(broken)
    require(
        alike(_tree(backend), _tree(Backend())), "the kernels of trees must agree with Backend's"
    )
    agree = alike(_candidates(backend), _candidates(Backend()), 1e-12)
    require(agree, "the kernels of candidates must agree with Backend's")
    require(list(backend.map(abs, range(-50, 0))) == [*range(50, 0, -1)], "map must keep the order")


def _candidates(backend: Backend) -> tuple[Any, ...]:
    (learned := LearnedUnigram(300, device=backend)).update([5, 5, 7], [90, 4, 2])
    fixed = FixedUnigram(np.arange(300), device=backend)
    samplers = Uniform(300, device=backend), LogUniform(300, device=backend), fixed, learned
    draws = (s.sample(20, [5, 6], unique) for s in samplers for unique in (False, True))
    chances = (sampler.probability([5, 6]) for sampler in samplers)
    return tuple(map(backend.to_host, [*chances, *(array for draw in draws for array in draw)]))


def _tree(owner: Backend) -> tuple[Any, ...]:
    """Grow one tree, which takes every kernel of trees but those of gradients; and then those."""
    (backend := Backend())._trees = owner._trees  # they run on the host, whatever the device
    rows = np.random.default_rng(0).normal(size=(500, 3)).astype(np.float32)
    table, other = (Table([rows], 500, [np.arange(-2.0, 3)] * 3, backend) for _ in range(2))
    margins = [(each, np.zeros(500, np.float32)) for each in (table, other)]
    tree = Grower(table).grow(rows.sum(axis=1), np.ones(500), Rules(subsample=0.9), margins)
    lambdas = LambdaRank(rows[:8, 0] > 0, [8], backend)(rows[:8, 1])
    logistic = logistic_gradients(rows[:8, 1], rows[:8, 0] > 0, backend)
    gradients = np.round([*lambdas, *logistic], 3)
    return tree.feature, tree.threshold, *(m for _, m in margins), gradients
