"""The samplers that read columns."""

import itertools
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import aliquot
from aliquot._plugins.builtins import aliquot_row_samplers
from aliquot.rows import GOSS, MVS, Balanced, Block, Request, as_sampler, draw
from test_rows import assert_well_formed, rates_fit

COLUMNS_READ = {
    "weighted": ["weight"],
    "stratified": ["label"],
    "balanced": ["label"],
    "group": ["group"],
    "mvs": ["grad", "hess"],
    "goss": ["grad", "hess"],
}
NAMES = list(COLUMNS_READ)
WITHOUT_COLUMNS = ["uniform", "bernoulli", "chunked", "reservoir"]


def columns(n, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "label": rng.choice([-1, 3, 10**12], n, p=[0.8, 0.15, 0.05]),
        "group": rng.integers(n // 3 + 1, size=n),
        "weight": rng.lognormal(size=n),
        "grad": rng.standard_t(3, size=(n, 2)).astype(np.float32),
        "hess": rng.random((n, 2)).astype(np.float32),
    }


def read_by(name, table):
    return {column: table[column] for column in COLUMNS_READ[name]}


def test_the_built_in_samplers_are_those_that_these_tests_list():
    assert sorted(aliquot_row_samplers()) == sorted(NAMES + WITHOUT_COLUMNS)


@pytest.mark.parametrize("name", NAMES)
def test_a_sampler_refuses_each_column_that_it_does_not_read(name):
    table = columns(10)
    for unread in table.keys() - set(COLUMNS_READ[name]):
        given = read_by(name, table) | {unread: table[unread]}
        with pytest.raises(aliquot.InvalidValueError, match=f"does not read {unread}="):
            aliquot.sample(10, 5, name, **given)


def capped(scores, size):
    mu = optimize.brentq(lambda mu: np.minimum(scores / mu, 1).sum() - size, 1e-9, 1e9, xtol=1e-14)
    return np.minimum(scores / mu, 1)


def published_chances(name, rate, label, group, weight, grad, hess):
    n = len(label)
    grad = grad.astype(float)
    hess = hess.astype(float)
    if name == "goss":
        ranks = stats.rankdata(-np.abs(grad * hess).sum(axis=1))
        return np.where(ranks <= n * rate / 2, 1, (rate / 2) / (1 - rate / 2))
    scores = {
        "weighted": weight,
        "mvs": np.sqrt((grad**2 + 0.1 * hess**2).sum(axis=1)),
        "balanced": 1 / (label == label[:, None]).sum(axis=1),
    }
    return capped(scores.get(name, np.ones(n)), rate * n)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("rate", [0.1, 0.7])
def test_rows_are_drawn_at_the_published_rates_and_weighted_by_their_inverse(name, rate):
    table = columns(60)
    chances = published_chances(name, rate, **table)

    def rows(step):
        sample = aliquot.sample(60, sampler=name, rate=rate, step=step, **read_by(name, table))
        np.testing.assert_allclose(sample.weights, 1 / chances[sample.indices], rtol=1e-6)
        return sample.indices

    assert rates_fit(rows, chances, trials=600)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_weighted_gradient_sums_are_unbiased(name):
    table = columns(500)
    values = np.abs(table["grad"][:, 0]) + (table["label"] > 0)
    samples = [
        aliquot.sample(500, 100, name, step=step, **read_by(name, table)) for step in range(400)
    ]
    sums = [values[sample.indices] @ sample.weights for sample in samples]
    assert stats.ttest_1samp(sums, values.sum()).pvalue > 0.001
    unweighted = [values[sample.indices].sum() for sample in samples]
    assert stats.ttest_1samp(unweighted, values.sum()).pvalue < 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_threads_blocks_and_backends_do_not_change_the_rows(name, plain, backend, monkeypatch):
    n = 300_000
    table = columns(300_000)
    expected = aliquot.sample(n, None, name, 5, 2, rate=0.2, device=plain, **read_by(name, table))
    assert_well_formed(expected, n)
    for threads in "127":
        monkeypatch.setenv("ALIQUOT_NUM_THREADS", threads)
        sample = aliquot.sample(
            n, None, name, 5, 2, rate=0.2, device=backend, **read_by(name, table)
        )
        np.testing.assert_array_equal(backend.to_host(sample.indices), expected.indices)
        np.testing.assert_array_equal(backend.to_host(sample.weights), expected.weights)
    whole = Block(0, n, **{name: backend.to_device(column) for name, column in table.items()})
    blocks = [whole.part(*edges) for edges in itertools.pairwise([0, 1, 1, 70, 4099, n])]
    with backend.active():
        select = as_sampler(name).plan(Request(n, n // 5, 0.2, 5, 2, backend, blocks))
        parts = [select(whole.part(*edges)) for edges in itertools.pairwise([0, 9, 9, 100_000, n])]
    for field in "indices", "weights":
        joined = np.concatenate([backend.to_host(getattr(part, field)) for part in parts])
        np.testing.assert_array_equal(joined, getattr(expected, field))


@pytest.mark.parametrize("name", NAMES)
def test_workers_that_exchange_counts_draw_the_sample_of_the_whole(name, cpu):
    whole = Block(0, 1000, **columns(1000))
    edges = [0, 300, 300, 1000]
    posted = [None] * 3
    found = [None] * 3
    meeting = threading.Barrier(3, timeout=30)

    def work(rank):
        def exchange(mine):
            posted[rank] = mine
            meeting.wait()
            everyone = [array for arrays in posted for array in arrays]
            meeting.wait()
            return everyone

        block = whole.part(edges[rank], edges[rank + 1])
        found[rank] = draw(as_sampler(name), block, cpu, rate=0.3, n_rows=1000, exchange=exchange)

    workers = [threading.Thread(target=work, args=[rank]) for rank in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    expected = draw(as_sampler(name), whole, cpu, rate=0.3)
    np.testing.assert_array_equal(np.concatenate([s.indices for s in found]), expected.indices)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("n", [0, 1, 50])
def test_rates_of_zero_and_one_take_nothing_and_everything(name, n):
    table = columns(n)
    table["grad"][::2] = table["hess"][::2] = 0
    assert len(aliquot.sample(n, rate=0, sampler=name, **read_by(name, table))) == 0
    assert (
        aliquot.sample(n, rate=1, sampler=name, **read_by(name, table)).weights.tolist() == [1] * n
    )


@given(
    weights=st.lists(st.sampled_from([0, 1e-200, 1e-3, 1, 1, 2.5, 1e9, 1e200]), max_size=30),
    rate=st.floats(0.01, 1),
)
def test_weighted_chances_add_up_to_the_size_at_any_scale(cpu, weights, rate):
    weights = np.array([*weights, 1.0])
    seen = []

    class Watching(type(cpu)):
        def draw_rows(self, stream, start, stop, chances):
            seen.append(np.minimum(chances, 1))
            return super().draw_rows(stream, start, stop, chances)

    aliquot.sample(len(weights), rate=rate, sampler="weighted", weight=weights, device=Watching())
    assert seen[0].sum() == pytest.approx(min(rate * len(weights), np.count_nonzero(weights)))
    assert not seen[0][weights == 0].any()


@pytest.mark.parametrize("sampler", ["mvs", "goss", GOSS(top=0), MVS(0)], ids=str)
@pytest.mark.parametrize("grad", [0.0, 0.5])
def test_equal_gradients_give_an_even_sample(sampler, grad):
    sample = aliquot.sample(10_000, 2000, sampler, grad=np.full(10_000, grad))
    np.testing.assert_allclose(sample.weights, 5)
    assert stats.binomtest(len(sample), 10_000, 0.2).pvalue > 0.001


@given(labels=st.lists(st.integers(-2, 6), min_size=1, max_size=200), share=st.floats(0, 1))
def test_stratified_gives_each_class_its_share_to_within_a_row(backend, labels, share):
    labels = np.array(labels)
    size = int(share * len(labels))
    drawn = aliquot.sample(len(labels), size, "stratified", size, label=labels, device=backend)
    chosen = labels[backend.to_host(drawn.indices)]
    assert len(chosen) == size
    for label in set(labels):
        assert abs((chosen == label).sum() - (labels == label).mean() * size) < 1


def test_stratified_covers_the_range_of_a_measurement():
    label = np.random.default_rng(0).normal(size=16_000)
    rows = aliquot.sample(16_000, 160, "stratified", label=label).indices
    sixteenths = np.bincount(label.argsort().argsort()[rows] // 1000)
    assert np.abs(sixteenths - 10).max() <= 1


@pytest.mark.parametrize(
    "spelling", [(0, 1), (False, True), (0.0, 1.0), ("ok", "fraud"), (0.25, 0.5)], ids=str
)
def test_balanced_keeps_a_rare_class_and_as_many_of_the_rest(spelling):
    rare = np.arange(20_000) % 100 == 0
    label = np.where(rare, spelling[1], spelling[0])
    for options, share in [({}, 1 / 99), ({"rate": {spelling[0]: 0.1}}, 0.1)]:
        sample = aliquot.sample(20_000, sampler="balanced", label=label, **options)
        assert rare[sample.indices].sum() == 200
        np.testing.assert_allclose(sample.weights, np.where(rare[sample.indices], 1, 1 / share))


def test_ids_and_classes_match_whatever_their_precision():
    days = np.arange(1000).astype("M8[D]")
    drawn = [aliquot.sample(1000, 500, "group", group=days.astype(u)) for u in ("M8[D]", "M8[ns]")]
    np.testing.assert_array_equal(drawn[0].indices, drawn[1].indices)
    label = np.array([0.1, 0.9], np.float32)
    assert aliquot.sample(2, sampler="balanced", rate={0.1: 0}, label=label).indices.tolist() == [1]


def test_a_group_is_in_or_out_whole_in_every_table_that_has_it():
    ids = np.random.default_rng(0).choice([f"customer {n}" for n in range(300)], 5000)
    kept = set(ids[aliquot.sample(5000, rate=0.3, sampler="group", group=ids).indices])
    assert 60 < len(kept) < 120
    other = ids[::-2].astype(object)
    rows = aliquot.sample(2500, rate=0.3, sampler="group", group=other).indices
    np.testing.assert_array_equal(rows, np.flatnonzero(np.isin(other, list(kept))))


@pytest.mark.parametrize(
    ("sampler", "arguments", "message"),
    [
        ("weighted", {"weight": [1, -1, 1]}, "weight of row 1 is -1"),
        ("weighted", {"weight": [1, 1, np.nan]}, "weight of row 2 is nan"),
        ("weighted", {"weight": [0, 0, 0]}, "every weight is 0"),
        ("weighted", {"weight": ["a", "b", "c"]}, "weight must be numbers"),
        ("mvs", {"grad": [np.inf, 1, 1]}, "of row 0 is inf"),
        ("mvs", {"grad": np.ones((3, 2)), "hess": np.ones(3)}, r"grad has shape \(3, 2\)"),
        ("goss", {}, "GOSS needs grad="),
        (GOSS(top=0.5), {"grad": [1, 2, 3]}, "leaves none of rate"),
        ("stratified", {"label": [0, np.nan, 1]}, "label of row 1 is missing"),
        ("stratified", {"label": [0.5, np.nan, 1]}, "label of row 1 is missing"),
        ("group", {"group": ["a", "b", None]}, "group of row 2 is missing"),
        ("group", {"group": np.ma.array([1, 2, 3], mask=[0, 1, 0])}, "row 1 is missing"),
        (Balanced({2: 0.5}), {"label": [0, 1, 1]}, "no row has any of the labels"),
        (Balanced({"0": 0.5, 1: 1}), {"label": [0, 1, 1]}, "the class '0' is text"),
        (Balanced({"a": 0.5}), {"label": np.arange(3).astype("M8[D]")}, "the class 'a' is not"),
        ("stratified", {"label": np.ones((3, 0))}, r"label has shape \(3, 0\)"),
        ("uniform", {"weight": [0, 1, 1]}, "Uniform does not read weight="),
    ],
)
def test_a_bad_column_is_named(sampler, arguments, message):
    with pytest.raises(aliquot.AliquotError, match=message):
        aliquot.sample(3, rate=0.5, sampler=sampler, **arguments)


@pytest.mark.parametrize("n", [0, 1, 335_997])
@pytest.mark.parametrize(("low", "high", "n_parts"), [(0, 1, 2), (1, 2, 2), (0, 2, 2), (0, 9, 11)])
@pytest.mark.parametrize("threads", "17")
def test_partition_keeps_every_index_in_order(backend, n, low, high, n_parts, threads, monkeypatch):
    monkeypatch.setenv("ALIQUOT_NUM_THREADS", threads)
    rng = np.random.default_rng(n)
    indices = rng.integers(2**40, size=n)
    keys = rng.integers(low, high, n)
    parts = aliquot.partition(indices, keys, n_parts, device=backend)
    assert len(parts) == n_parts
    for key, part in enumerate(parts):
        np.testing.assert_array_equal(backend.to_host(part), indices[keys == key], strict=True)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ([0, 2], r"keys\[1\] is 2, outside \[0, 2\)"),
        ([-1, 0], r"keys\[0\] is -1"),
        ([0, 2**32], "outside"),
        ([0.0, 1.0], "keys must be integers"),
        ([0], "one key for each index"),
    ],
)
def test_partition_refuses_keys_that_name_no_part(keys, message):
    with pytest.raises(aliquot.AliquotError, match=message):
        aliquot.partition([7, 8], keys, 2)
