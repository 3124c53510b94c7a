"""The built-ins pass `aliquot.testing`, and each kind of broken plugin does not."""

from dataclasses import replace

import numpy as np
import pytest

import aliquot
from aliquot import candidates, testing
from aliquot.backends import Backend
from aliquot.rows import Bernoulli, RowSampler, Sample
from test_samplers import NAMES, WITHOUT_COLUMNS


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES + WITHOUT_COLUMNS)
def test_every_row_sampler_keeps_the_contract(name):
    testing.check_row_sampler(name)


class Spoilt(RowSampler):
    def __init__(self, spoil):
        self.spoil = spoil

    def plan(self, request):
        select = Bernoulli().plan(request)
        return lambda block: Sample(
            *self.spoil(select(block).indices, select(block).weights, block)
        )


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda rows, weights, block: (rows + 1, weights), "inside the block"),
        (lambda rows, weights, block: (rows // 2, weights), "no repeats"),
        (lambda rows, weights, block: (rows, weights * 1.08), "biased"),
        (lambda rows, weights, block: (rows, np.where(rows == 9, 1.5, weights)), "row 9"),
        (lambda rows, weights, block: (rows[1:], weights[1:]), "its block"),
        (lambda rows, weights, block: (rows, weights[:1]), "a weight for each"),
    ],
)
def test_a_broken_row_sampler_is_caught(spoil, cause):
    with pytest.raises(AssertionError, match=cause):
        testing.check_row_sampler(Spoilt(spoil))


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        (lambda r: r.independently("a", lambda b: 0.9), "size is biased"),
        (lambda r: replace(r, seed=0).independently("a", lambda b: r.rate), "another seed"),
        (lambda r: replace(r, step=0).independently("a", lambda b: r.rate), "another step"),
        (lambda r: r.independently("a", lambda b: np.arange(b.start, b.stop) % 2 / 2), "never"),
        (lambda r: r.independently("a", lambda b: sum(map(len, r.blocks)) / 800), "its worker"),
    ],
)
def test_a_row_sampler_that_ignores_its_request_is_caught(plan, cause):
    broken = type("Broken", (RowSampler,), {"needs": ["rate"], "plan": staticmethod(plan)})
    with pytest.raises(AssertionError, match=cause):
        testing.check_row_sampler(broken())


def test_a_row_sampler_with_a_generator_of_its_own_is_caught():
    rng = np.random.default_rng(0)

    def spoil(rows, weights, block):
        rows = np.flatnonzero(rng.random(len(block)) < 0.25)
        return rows, np.full(len(rows), 4.0)

    with pytest.raises(AssertionError, match="same seed"):
        testing.check_row_sampler(Spoilt(spoil))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "given", "count"),
    [
        ("all", 6, 6),
        ("uniform", 12, 4),
        ("log_uniform", 12, 4),
        ("learned_unigram", 12, 4),
        ("fixed_unigram", [5, 0, 1, 30, 2, 2, 9], 4),
    ],
)
def test_every_candidate_sampler_keeps_the_contract(name, given, count):
    sampler = aliquot.Registry.default().candidate_sampler(name, given, seed=1)
    testing.check_candidate_sampler(sampler, count)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda sample, k, t, u, a, s: sample(k, t, u, a, s, counts="tensorflow"), "biased"),
        (lambda sample, k, t, u, a, s: sample(k, t, u, None, s), "avoided"),
        (lambda sample, k, t, u, a, s: sample(k, t, u, a), "same step"),
        (lambda sample, k, t, u, a, s: sample(k, t, False, a, s), "not repeat"),
        (lambda sample, *given: (drawn := sample(*given))._replace(ids=drawn.ids + 8), "inside"),
    ],
)
def test_a_broken_candidate_sampler_is_caught(change, cause):
    class Broken(candidates.LogUniform):
        def sample(self, k, true_ids=None, unique=True, avoid=None, step=None):
            return change(super().sample, k, true_ids, unique, avoid, step)

    with pytest.raises(AssertionError, match=cause):
        testing.check_candidate_sampler(Broken(8))


class Unweighted(aliquot.QuantileSketch):
    def update(self, batch, weights=None):
        super().update(batch)


def test_the_sketchers_keep_the_contract_and_broken_ones_do_not():
    testing.check_sketcher("quantile", 0.002)
    testing.check_sketcher("exact", 0)

    for broken in Unweighted, lambda eps, **rest: aliquot.QuantileSketch(0.5, **rest):
        with pytest.raises(AssertionError, match="rank error"):
            testing.check_sketcher(broken, 0.0002)


@pytest.mark.parametrize(
    ("n_rows", "batches", "cause"),
    [
        (8, lambda rows: [np.ones((9, 2))], "n_rows is 8"),
        (9, lambda rows: [np.ones((9, 3))], "a column for each"),
        (None, lambda rows: [np.full((9, 2), rows)], "same rows"),
    ],
)
def test_a_broken_source_is_caught(n_rows, batches, cause):
    members = {"names": ["a", "b"], "n_rows": n_rows, "batches": staticmethod(batches)}
    with pytest.raises(AssertionError, match=cause):
        testing.check_source(type("Broken", (aliquot.sources.Source,), members)())


@pytest.mark.slow
def test_every_backend_keeps_the_contract(backend):
    testing.check_backend(backend)


def spoilt(value):
    """Return a kernel's result with one number wrong in each array."""
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(map(spoilt, value))
    value = np.array(value)
    value.flat[0] += 1
    return value


KERNELS = """
    random_words random_integers draw_rows draw_ids look_up sift_ids gradient_norms tally partition
    nearest nearest_bits bit_counts matmul codes residuals cluster_sums squared_lengths transpose
    summarize merge_summaries map _shaped_codes _ranking_gradient
""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", sorted(KERNELS))
def test_a_backend_with_any_one_kernel_wrong_is_caught(name):
    def wrong(*arguments, **keywords):
        found = getattr(Backend(), name)(*arguments, **keywords)
        if name == "transpose":
            arguments[1][-1, -1] += 1
            return None
        return sorted(found) if name == "map" else spoilt(found)

    backend = Backend()
    vars(backend).update({other: getattr(Backend(), other) for other in KERNELS})
    vars(backend)[name] = wrong
    with pytest.raises(AssertionError, match=f"^{name} must"):
        testing.check_backend(backend)


@pytest.mark.parametrize(("name", "count"), [("nearest", 3), ("codes", 2)])
def test_a_backend_that_ignores_a_kernel_s_options_is_caught(name, count):
    def wrong(self, *arguments, **keywords):
        return getattr(Backend(), name)(*arguments[:count])

    with pytest.raises(AssertionError, match=f"{name} must agree"):
        testing.check_backend(type("Wrong", (Backend,), {name: wrong})())


@pytest.mark.parametrize("name", ["_fused_draw", "_id_probabilities", "_add_weights"])
def test_a_backend_with_any_one_kernel_of_candidates_wrong_is_caught(cpu, name):
    def wrong(self, prepared, *arguments):
        found = getattr(cpu, name)(prepared, *arguments)
        return prepared.table.values.fill(1) if found is None else spoilt(found)

    with pytest.raises(AssertionError, match="candidates must agree"):
        testing.check_backend(type("Wrong", (type(cpu),), {name: wrong})())


@pytest.mark.parametrize(
    ("centroids", "cause"),
    [
        (lambda r: r.rows[np.random.default_rng().integers(2000, size=r.k)], "same seed"),
        (lambda r: aliquot.cluster.kmeans(r.rows, r.k, metric=r.metric).centroids, "from start"),
        (lambda r: r.rows[: 4 * r.k : 4], "far clusters apart"),
        (lambda r: r.rows[np.arange(r.k) % 4], "split large"),
        (lambda r: np.abs(r.rows, out=r.rows)[: r.k], "change"),
    ],
)
def test_the_clusterer_keeps_the_contract_and_broken_ones_do_not(centroids, cause):
    testing.check_clusterer("kmeans")
    broken = type("Broken", (aliquot.cluster.Clusterer,), {"centroids": staticmethod(centroids)})
    broken.supports = ["start"]
    with pytest.raises(AssertionError, match=cause):
        testing.check_clusterer(broken())
