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
    broken = next(broken_promises(backend), None)
    if broken:
        raise AssertionError(broken)
    agree = alike(_candidate_results(backend), _candidate_results(Backend()), 1e-12)
    require(agree, "the kernels of candidates must agree with Backend's")
    mapped = list(backend.map(abs, range(-50, 0)))
    require(mapped == list(range(50, 0, -1)), "map must keep the order")


def _candidate_results(backend: Backend) -> tuple[Any, ...]:
    """Return draws and probabilities of each kind of sampler, which use the private kernels."""
    learned = LearnedUnigram(300, device=backend)
    learned.update([5, 5, 7], [90, 4, 2])
    samplers = [
        Uniform(300, device=backend),
        LogUniform(300, device=backend),
        FixedUnigram(np.arange(300), device=backend),
        learned,
    ]
    results = []
    for sampler in samplers:
        results.append(sampler.probability([5, 6]))
        for unique in False, True:
            results.extend(sampler.sample(20, [5, 6], unique))
    return tuple(map(backend.to_host, results))
