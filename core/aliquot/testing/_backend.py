"""The contract of a backend: each kernel gives what its plain array version does."""

from typing import Any

import numpy as np

from aliquot._plugins.registry import Registry
from aliquot.backends import Backend
from aliquot.backends._self_check import alike, broken_promises
from aliquot.candidates import FixedUnigram, LearnedUnigram, LogUniform, Uniform
from aliquot.testing._assertions import require


def check_backend(device: str | Backend, *, registry: Registry | None = None) -> None:
    """Check that each kernel repeats, leaves its arguments, and agrees with the plain one."""
    backend = (registry or Registry.default()).backend(device)
    if broken := next(broken_promises(backend), None):
        raise AssertionError(broken)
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
