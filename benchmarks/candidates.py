"""Candidate samplers over a million ids, beside SciPy, NumPy and, if it is installed, TensorFlow.

python benchmarks/candidates.py

Each of aliquot's calls gives the ids and their expected counts. TensorFlow's run as traced
functions, which is its quickest way.
"""

import functools
import importlib.util
import os
import warnings

import numpy as np
from scipy.stats.sampling import DiscreteAliasUrn

from aliquot import candidates
from harness import alternate, print_machine, print_table

N = 1_000_000
WEIGHTS = np.random.default_rng(0).permutation(np.arange(1, N + 1) ** -0.75)
TRUE = np.random.default_rng(1).integers(N, size=(256, 1))
JOBS = {  # the ids, whether they are unique, and the calls to a timing
    "64 unique": (64, True, 1000),
    "8,192 unique": (8192, True, 20),
    "1,000,000 with replacement": (N, False, 1),
}


def per_call(calls, loops):
    def looped(call):
        return lambda: [None for _ in range(loops) if call() is None]

    seconds = alternate({name: looped(call) for name, call in calls.items()}, repeats=9)
    return {name: each / loops for name, each in seconds.items()}


def shown(seconds):
    return f"{seconds * 1e6:.0f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"


def against_numpy():
    ours, rng, p = (
        candidates.FixedUnigram(WEIGHTS),
        np.random.default_rng(0),
        WEIGHTS / WEIGHTS.sum(),
    )
    urn = DiscreteAliasUrn(p, random_state=rng)
    jobs = {
        ("1,000,000 weighted draws", "SciPy's alias table"): (
            lambda: ours.sample(N, unique=False),
            lambda: urn.rvs(N),
        ),
        ("8,192 unique weighted ids", "NumPy's `choice`"): (
            lambda: ours.sample(8192),
            lambda: rng.choice(N, 8192, replace=False, p=p),
        ),
        ("building the table", "SciPy's alias table"): (
            lambda: candidates.FixedUnigram(WEIGHTS),
            lambda: DiscreteAliasUrn(p),
        ),
    }
    for (job, peer), calls in jobs.items():
        a, b = per_call(dict(enumerate(calls)), 3).values()
        yield job, shown(a), peer, shown(b), f"{b / a:.1f}"


def tensorflow_call(name, count, unique):
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    import tensorflow as tf

    options = {"unigrams": WEIGHTS.tolist()} if name == "fixed_unigram" else {}
    sample, true = getattr(tf.random, f"{name}_candidate_sampler"), tf.constant(TRUE)
    traced = tf.function(lambda: sample(true, 1, count, unique, N, **options), autograph=False)
    return traced.get_concrete_function()


def against_tensorflow():
    learned = candidates.LearnedUnigram(N)
    samplers = {
        "uniform": candidates.Uniform(N),
        "log_uniform": candidates.LogUniform(N),
        "fixed_unigram": candidates.FixedUnigram(WEIGHTS),
        "learned_unigram": learned,
    }

    def learning(*request):  # as TensorFlow's does, in each call
        return learned.sample(*request), learned.update(TRUE)

    for name, sampler in samplers.items():
        for job, (count, unique, loops) in JOBS.items():
            call = learning if sampler is learned else sampler.sample
            calls = {
                "alone": functools.partial(sampler.sample, count, None, unique),
                "ours": functools.partial(call, count, TRUE, unique),
            }
            if importlib.util.find_spec("tensorflow"):
                calls["theirs"] = tensorflow_call(name, count, unique)
            alone, ours, *theirs = per_call(calls, loops).values()
            peer = [shown(theirs[0]), f"{theirs[0] / ours:.1f}"] if theirs else ["-", "-"]
            yield f"`{type(sampler).__name__}`", job, shown(alone), shown(ours), *peer


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*round-off error")  # SciPy's, as it builds its table
    print_machine("numba", "numpy", "scipy")
    print_table(["job", "aliquot", "peer", "its time", "times aliquot's"], against_numpy())
    header = ["sampler", "ids", "aliquot", "with 256 true ids", "TensorFlow", "times aliquot's"]
    print_table(header, against_tensorflow())
