"""`aliquot.trees`. The XGBoost plugin's tests compare its trees with XGBoost's own."""

from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aliquot
from aliquot.backends import Backend
from aliquot.hosts import limit_threads
from aliquot.trees import Grower, LambdaRank, Rules, Table, _grower, _splitter, logistic_gradients

CPU = aliquot.Registry.default().backend("cpu")


def problem(n, numbers=3, bins=20, levels=(3, 12), gaps=0.1, noise=0.3):
    rng = np.random.default_rng([n, numbers])
    x = np.column_stack([rng.normal(size=(n, numbers)), *(rng.integers(k, size=n) for k in levels)])
    y = np.sin(x).sum(axis=1) + noise * rng.normal(size=n)
    x[rng.random(x.shape) < gaps] = np.nan
    return x, y, [np.linspace(-2, 2, bins - 1, dtype="f4")] * numbers + list(levels)


def boost(backend, x, y, cuts, rules, rounds=2, seed=0):
    table = Table(np.array_split(x, 3), len(x), cuts, backend)
    grower, margin = Grower(table, seed=seed), np.zeros(len(x), np.float32)
    grow = grower.grow
    trees = [
        grow(margin - y, np.ones(len(y)), rules, [(table, margin)], step=s) for s in range(rounds)
    ]
    return trees, margin


def walk(tree, x):
    """Return each row's leaf, by what the tree says of itself."""
    nodes = np.zeros(len(x), int)
    for node in np.flatnonzero(tree.left >= 0):
        values = x[nodes == node, tree.feature[node]].astype("f4")
        listed = tree.categories.get(node)
        right = values >= tree.threshold[node] if listed is None else np.isin(values, listed)
        right = np.where(np.isnan(values), ~tree.default_left[node], right)
        nodes[nodes == node] = tree.left[node] + right
    return nodes


@settings(max_examples=40)
@given(
    shape=st.tuples(
        st.integers(1, 400), st.integers(0, 19), st.sampled_from([1, 17, 255, 256, 300])
    ),
    gaps=st.sampled_from([0, 0.3]),
    order=st.sampled_from("CF"),
    rules=st.builds(
        Rules,
        max_depth=st.integers(1, 4),
        min_child_weight=st.sampled_from([0, 1, 9]),
        reg_lambda=st.sampled_from([0, 5]),
        reg_alpha=st.sampled_from([0, 2]),
        max_delta_step=st.sampled_from([0, 0.5]),
        subsample=st.sampled_from([1, 0.5]),
        colsample_bytree=st.sampled_from([1, 0.9, 0.4]),
        colsample_bynode=st.sampled_from([1, 0.5]),
        max_cat_threshold=st.sampled_from([1, 3, 64]),
        sort_penalized=st.booleans(),
        min_cat_weight=st.sampled_from([0, 9]),
    ),
)
def test_the_tuned_kernels_grow_the_trees_of_the_plain_ones(shape, gaps, order, rules):
    x, y, cuts = problem(*shape, gaps=gaps)
    x = np.asarray(x, "f4", order)
    (tuned, margin), (plain, expected) = (boost(b, x, y, cuts, rules) for b in (CPU, Backend()))
    np.testing.assert_equal([astuple(t) for t in tuned], [astuple(t) for t in plain])
    np.testing.assert_array_equal(margin, expected)
    by_hand = sum(0.3 * tree.step[walk(tree, x)] for tree in tuned)
    np.testing.assert_allclose(margin, by_hand, atol=1e-6)


@pytest.mark.parametrize("levels", [(2,) * 20, (1, 2, 16, 16, 17), (2, 128, 129, 300)], ids=str)
@pytest.mark.parametrize("share", [1, 0.5])
def test_columns_that_share_a_code_keep_their_own_sums(levels, share):
    given = *problem(5000, 1, levels=levels, gaps=0), Rules(max_depth=4, colsample_bytree=share)
    tuned, plain = ([astuple(t) for t in boost(b, *given)[0]] for b in (CPU, Backend()))
    np.testing.assert_equal(tuned, plain)


def test_sampled_trees_are_the_same_with_any_kernels_and_threads_but_not_seeds(monkeypatch):
    given = *problem(150_000, 7, gaps=0), Rules(max_depth=1), 3
    trees, margin = boost(Backend(), *given)
    assert trees[-1].share < 0.8
    for threads in "1", "2", "7":
        monkeypatch.setenv("ALIQUOT_NUM_THREADS", threads)
        np.testing.assert_array_equal(boost(CPU, *given)[1], margin)
    assert (boost(CPU, *given, seed=1)[1] != margin).any()


def test_the_sample_grows_to_all_rows_as_the_gains_shrink():
    shares = [tree.share for tree in boost(CPU, *problem(200_000), Rules(max_depth=1), 150)[0]]
    assert shares[0] == 1
    assert max(shares[1:4]) < 0.7
    assert min(shares[-10:]) == 1


def test_pure_noise_is_never_sampled():
    x, y, cuts = problem(100_000)
    noise = np.random.default_rng(0).normal(size=len(y))
    assert {tree.share for tree in boost(CPU, x, noise, cuts, Rules(), 5)[0]} == {1}


def test_labels_with_a_heavy_tail_are_never_sampled():
    x, y, cuts = problem(200_000, 6, gaps=0)
    assert not any(tree.sampled for tree in boost(CPU, x, np.exp(2 * y), cuts, Rules(), 8)[0])


def test_each_round_and_output_gets_a_subsample_of_its_own():
    n, rules = 24, Rules(subsample=0.25, reg_lambda=0, min_split_loss=1e30)
    grower, bits = Grower(Table([np.zeros((n, 1))], n, [2], CPU)), 2.0 ** np.arange(n)
    trees = [grower.grow(bits, bits, rules, step=i // 2, output=i % 2) for i in range(400)]
    kept = np.array([int(tree.cover[0]) for tree in trees])[:, None] >> np.arange(n) & 1
    np.testing.assert_allclose(kept.mean(axis=0), 0.25, atol=0.08)
    for lag in 1, 2:
        assert (kept[lag:] & kept[:-lag]).mean() == pytest.approx(0.25**2, abs=0.01)


def test_a_sampled_tree_has_the_leaves_cover_gain_and_limits_of_all_rows(monkeypatch):
    monkeypatch.setattr(_grower, "TOLERANCE", 0.1)  # so that samples mislead
    x, y, cuts = problem(200_000)
    rules = Rules(
        learning_rate=0, max_depth=7, min_child_weight=700, min_split_loss=20, reg_lambda=50
    )
    for tree in boost(CPU, x, y, cuts, rules, 6)[0][1:]:
        assert tree.share < 0.7
        leaves, leaf = walk(tree, x), tree.left < 0
        count, sums = (np.bincount(leaves, w, len(leaf))[leaf] for w in (None, y))
        np.testing.assert_array_equal(tree.cover[leaf], count)
        np.testing.assert_allclose(tree.step[leaf], sums / (count + 50), atol=1e-6)
        gain = (sums**2 / (count + 50)).sum() - y.sum() ** 2 / (len(y) + 50)
        assert tree.gain.sum() == pytest.approx(gain, rel=1e-5)
        assert count.min() >= 700
        assert tree.gain[~leaf].min() >= 20


def test_a_level_too_wide_for_memory_is_searched_in_parts_to_the_same_end(monkeypatch):
    given = *problem(3000), Rules(max_depth=9)
    whole = boost(CPU, *given)[1]
    monkeypatch.setattr(_splitter, "_BATCH_BYTES", 1)
    np.testing.assert_array_equal(boost(CPU, *given)[1], whole)


@pytest.mark.parametrize("name", ["colsample_bytree", "colsample_bylevel", "colsample_bynode"])
def test_columns_are_drawn_for_each_tree_level_or_node(name):
    x = np.random.default_rng(0).normal(size=(4000, 8))
    cuts, rules = [np.float32([-1, 0, 1])] * 8, Rules(max_depth=2, learning_rate=0, **{name: 0.2})
    used = np.array([t.feature[:3] for t in boost(CPU, x, x.sum(axis=1), cuts, rules, 160)[0]])
    assert np.bincount(used[:, 0], minlength=8).min() > 8
    assert (used[:, 0] == used[:, 1]).all() == (name == "colsample_bytree")
    assert (used[:, 1] == used[:, 2]).all() == (name != "colsample_bynode")


@pytest.mark.parametrize("backend", [CPU, Backend()], ids=["tuned", "plain"])
@pytest.mark.parametrize("n", [0, 1, 17, 100_003])
def test_logistic_gradients_are_right_to_a_few_roundings(backend, n):
    margin = np.linspace(-86, 86, n, dtype="f4")
    grad, hess = logistic_gradients(margin, np.zeros(n), backend)
    np.testing.assert_allclose(grad, 1 / (1 + np.exp(-margin.astype("f8"))), rtol=4e-7)
    np.testing.assert_array_equal(hess, np.maximum(grad * (1 - grad), 1e-16))


@pytest.mark.parametrize("backend", [CPU, Backend()], ids=["tuned", "plain"])
def test_logistic_gradients_of_extreme_margins(backend):
    margin = np.tile([-np.inf, -1e30, 1e30, np.inf, np.nan], 4)  # past one vector
    grad, hess = logistic_gradients(margin, np.full(20, 0.25), backend)
    np.testing.assert_array_equal(grad, np.tile([-0.25, -0.25, 0.75, 0.75, np.nan], 4))
    np.testing.assert_array_equal(hess, np.tile(np.float32([1e-16] * 4 + [np.nan]), 4))


def test_gradients_far_below_one_unit_still_add_up():
    x = np.arange(100_001)[:, None] % 2
    grad = np.append(1e-9 * (2 * x[1:, 0] - 1), 1e3) * 1e4
    rows = np.append(x[1:], np.nan)[:, None]
    table = Table([rows], len(rows), [np.float32([1])], CPU)
    tree = Grower(table).grow(grad, np.ones(len(grad)), Rules(max_depth=2, reg_lambda=0))
    assert (tree.left < 0).sum() == 3


@given(
    sizes=st.lists(st.integers(1, 50) | st.just(600), min_size=1, max_size=4),
    options=st.fixed_dictionaries(
        {"top": st.sampled_from([1, 32]), **dict.fromkeys(["ndcg", "by_gap"], st.booleans())}
    ),
    spread=st.sampled_from([0, 3]),
)
def test_the_tuned_lambdas_are_the_plain_ones(sizes, options, spread):
    rng = np.random.default_rng(sizes)
    gains, scores = rng.integers(3, size=sum(sizes)), rng.normal(0, spread, sum(sizes)).round(1)
    tuned, plain = (LambdaRank(gains, sizes, b, **options)(scores) for b in (CPU, Backend()))
    np.testing.assert_allclose(tuned, plain, rtol=1e-3, atol=1e-5)


def test_a_limit_on_threads_holds_inside_and_ends(monkeypatch):
    monkeypatch.setenv("ALIQUOT_NUM_THREADS", "4")
    count = aliquot.backends._threads.thread_count
    with limit_threads(3):
        assert count() == 3
    with limit_threads(-1):
        assert count() == 4


ONES, SMALL = np.ones(4, "f4"), Table([np.zeros((4, 1))], 4, [2], CPU)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Table([np.zeros((4, 1))], 3, [2], CPU), "4 rows, not 3"),
        (lambda: Table([np.zeros((4, 1))], 5, [2], CPU), "4 rows, not 5"),
        (lambda: Table([np.zeros((4, 2))], 4, [2], CPU), "cannot be"),
        (lambda: Table([], 4, [70_000], CPU), "65,535 bins"),
        (lambda: Table([], 4, [np.float32([1, 0])], CPU), "ascend"),
        (lambda: Rules(subsample=2), "subsample"),
        (lambda: Grower(SMALL).grow(ONES[:3], ONES, Rules()), "grad must be"),
        (lambda: Grower(SMALL).grow(ONES * np.nan, ONES, Rules()), "not finite"),
        (lambda: Grower(SMALL).grow(ONES, ONES, Rules(), [(SMALL, np.ones(4))]), "float32"),
        (lambda: logistic_gradients(ONES, ONES[:2], CPU), "one number a row"),
        (lambda: LambdaRank(ONES, [2, 3], CPU), "add up"),
        (lambda: LambdaRank(ONES, [4], CPU)(ONES * np.nan), "finite"),
    ],
)
def test_what_would_be_read_out_of_bounds_is_refused(call, message):
    with pytest.raises(aliquot.InvalidValueError, match=message):
        call()
