import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import aliquot
import emulator
from aliquot.backends import IdTable, Stream
from aliquot.backends._cpu.candidates import CpuCandidateKernels
from aliquot.candidates import All, FixedUnigram, LearnedUnigram, LogUniform, Uniform
from aliquot.candidates._alias import alias_entries

ROWS = 100_000


def taught(size, ids, counts=None, **options):
    (sampler := LearnedUnigram(size, **options)).update(ids, counts)
    return sampler


MAKERS = {
    "uniform": lambda **options: Uniform(50, **options),
    "log-uniform": lambda **options: LogUniform(50, **options),
    "fixed": lambda **options: FixedUnigram(0.7 ** np.arange(50), **options),
    "learned": lambda **options: taught(50, np.arange(50), 2 ** np.arange(50) // 99, **options),
}
each_sampler = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


def inclusion(weights, k):
    """Each id's chance of being among `k` successive draws, by listing every order."""
    chances = np.zeros(len(weights))
    for order in map(list, itertools.permutations(np.flatnonzero(weights), k)):
        left = [np.delete(weights, order[:j]).sum() for j in range(k)]
        chances[order] += np.prod(weights[order] / left)
    return chances


def many_sets(sampler, k, **options):
    """Independent sets, whose rows all leave out the last id."""
    return sampler.sample(k, np.full(ROWS, sampler.range_max - 1), per_row=True, **options)


def test_probabilities_are_the_known_ones():
    ids = np.arange(10)
    assert LogUniform(10).probability(ids) == pytest.approx(
        np.log((ids + 2) / (ids + 1)) / np.log(11)
    )
    assert taught(10, [3] * 10).probability([3, 4]) == pytest.approx([0.55, 0.05])
    assert taught(10, np.repeat(ids, ids)).probability(ids) == pytest.approx((ids + 1) / 55)
    fixed = FixedUnigram(2 ** ids[:9], distortion=0.8)
    assert fixed.probability(ids[:9]) == pytest.approx(2 ** (0.8 * ids[:9]) / 197.05, rel=1e-4)
    assert (
        Uniform(2**62).probability(2**62 - 1) == All(4).probability([[3]])[0, 0] / 2**60 == 2.0**-62
    )


@given(st.lists(st.just(0) | st.floats(1e-30, 1e30), min_size=1).filter(any), st.floats(-2, 2))
def test_distortion_is_a_power_that_keeps_zeros(weights, power):
    expected = np.array([weight and weight**power for weight in weights])
    found = FixedUnigram(weights, power).probability(np.arange(len(weights)))
    np.testing.assert_allclose(found, expected / expected.sum(), rtol=1e-12)


@given(st.lists(st.integers(0, 4) | st.floats(1e-25, 1e3), min_size=1, max_size=70).filter(any))
def test_an_alias_table_holds_each_ids_mass(weights):
    chances, n = np.array(weights) / sum(weights), len(weights)
    bits = (n - 1).bit_length()
    entries, bucket = alias_entries(chances), 2 ** (62 - bits)
    masses = entries >> bits
    np.add.at(masses, entries % 2**bits, bucket - (entries >> bits))
    assert ((entries >= 0) & (entries >> bits <= bucket)).all()
    np.testing.assert_allclose(masses / (n * bucket), chances, rtol=1e-12, atol=1e-18)
    assert ((masses > 0) == (chances > 0)).all()


@each_sampler
def test_draws_with_replacement_follow_the_probabilities(make):
    sampler, avoid = make(), [1, 49]
    chances = sampler.probability(np.arange(50))
    chances[avoid] = 0
    drawn = sampler.sample(ROWS, np.arange(50), unique=False, avoid=avoid)
    expected, hits = ROWS * chances / chances.sum(), np.bincount(drawn.ids, minlength=50)
    assert (
        stats.poisson.cdf(hits, expected).min() > 1e-5 < stats.poisson.sf(hits - 1, expected).min()
    )
    np.testing.assert_allclose(drawn.expected, expected[drawn.ids])
    np.testing.assert_allclose(drawn.true_expected[drawn.ids], drawn.expected)


@pytest.mark.parametrize("zeros", [0, 20], ids=["sorted by time", "thrown back"])
def test_unique_log_uniform_ids_have_the_known_rates_and_only_our_counts_are_unbiased(zeros):
    sampler = FixedUnigram([*LogUniform(8).probability(np.arange(8)), *[0] * zeros, 0.3])
    means = {}
    for counts in "unbiased", "tensorflow":
        drawn = many_sets(sampler, 4, counts=counts)
        means[counts] = np.bincount(drawn.ids.ravel(), 1 / drawn.expected.ravel()) / ROWS
    rates = [0.8642, 0.7042, 0.5774, 0.4827, 0.4121, 0.3586, 0.3170, 0.2838]
    assert np.bincount(drawn.ids.ravel()) / ROWS == pytest.approx(rates, abs=0.006)
    assert means["unbiased"] == pytest.approx(1, abs=0.02)
    assert np.abs(means["tensorflow"] - 1).max() > 0.05


@pytest.mark.slow
def test_tensorflows_counts_have_its_known_bias():
    sampler, totals = LogUniform(8), np.zeros(8)
    for _ in range(10_000):
        drawn = sampler.sample(4, counts="TensorFlow")
        totals[drawn.ids] += 1 / drawn.expected
    assert [totals.min(), totals.max()] == pytest.approx([8900, 11_100], abs=400)


@pytest.mark.slow
@pytest.mark.parametrize("zeros", [0, 20], ids=["sorted by time", "thrown back"])
@pytest.mark.parametrize(
    ("weights", "avoid"),
    [
        ([1e30, 1, 2, 3, 4, 1], None),
        ([1e30, 1e15, 2, 3, 4, 1], None),
        ([1e30, 1, 2, 3, 4, 5, 1], [0]),
        ([1, 1, 2, 3, 4, 1e200], None),
        ([2000, 1, 2, 3, 0, 5, 1], [3]),
    ],
)
def test_what_is_left_after_a_giant_keeps_its_proportions_and_its_counts(weights, avoid, zeros):
    weights = [*weights[:-1], *[0] * zeros, weights[-1]]
    drawn = FixedUnigram(weights).sample(
        3, np.full(20_000, len(weights) - 1), True, avoid, per_row=True
    )
    left = np.array(weights, float)
    left[[-1, *(avoid or [])]] = 0
    ids, n = drawn.ids.ravel(), len(left)
    assert np.bincount(ids, minlength=n) / 20_000 == pytest.approx(inclusion(left, 3), abs=0.015)
    weighted = np.bincount(ids, 1 / drawn.expected.ravel(), n) / 20_000
    assert weighted == pytest.approx(1.0 * (left > 0), abs=0.06)


@each_sampler
@given(data=st.data(), unique=st.booleans())
def test_each_row_gets_ids_that_it_may_have_or_else_an_error(make, data, unique):
    some = st.integers(0, 49)
    avoid = data.draw(
        st.sets(some, max_size=50) | st.builds(set(range(50)).difference, st.sets(some))
    )
    true = np.array(data.draw(st.lists(st.tuples(some, some), min_size=1, max_size=4)))
    k = data.draw(st.integers(1, 50))
    allowed = [set(range(50)) - avoid - set(row) for row in true]
    if min(map(len, allowed)) < (k if unique else 1):
        with pytest.raises(aliquot.InvalidValueError, match="cannot draw"):
            make().sample(k, true, unique, avoid, per_row=True)
        return
    drawn = make().sample(k, true, unique, avoid, per_row=True)
    for ids, counts, choices in zip(drawn.ids, drawn.expected, allowed, strict=True):
        assert set(ids) <= choices
        assert not unique or len(set(ids)) == k
        assert (counts == 1).all() if unique and len(choices) == k else (counts > 0).all()
    assert not drawn.accidental_hits().any()
    first = make().sample(k, true[:1], unique, avoid, per_row=True)
    np.testing.assert_array_equal(first.ids, drawn.ids[:1])  # the other rows make no difference


def test_small_known_cases():
    assert Uniform(100).sample(98, avoid=[17, 23]).ids.sum() == 4910
    drawn = FixedUnigram([1, 0, 2], num_reserved_ids=1).sample(2, [0, 1])
    assert (sorted(drawn.ids), drawn.expected.tolist()) == ([1, 3], [1, 1])
    assert drawn.true_expected.tolist() == [0, 1]
    shard = FixedUnigram([1, 2, 3, 4], num_reserved_ids=1, num_shards=2, shard=0)
    assert shard.probability([0, 1, 2]) == pytest.approx([0, 1 / 3, 2 / 3])
    drawn = All(4).sample(4, [2])
    assert (drawn.ids.tolist(), {*drawn.expected, *drawn.true_expected}) == ([0, 1, 2, 3], {1})
    assert All(4).sample(2, [2, 0], avoid=[1], per_row=True).ids.tolist() == [[0, 3], [2, 3]]
    assert Uniform(1).sample(0).ids.shape == (0,)
    assert Uniform(9).sample(2, np.empty((0, 3), int), per_row=True).true_expected.shape == (0, 3)


def test_every_bit_of_a_huge_range_is_drawn():
    ids = Uniform(2**62).sample(20_000).ids
    assert (ids[:, None] >> np.arange(62) & 1).mean(axis=0) == pytest.approx(0.5, abs=0.02)
    for bits in 40, 62:
        ids = LogUniform(2**bits).sample(200_000, unique=False).ids
        spread = np.log2(ids + 1 + np.random.default_rng(0).random(len(ids))) / bits
        assert stats.kstest(spread, "uniform").pvalue > 1e-3
        top = ids[ids > 2 ** (bits - 1)]
        assert (top[:, None] >> np.arange(20) & 1).mean(axis=0) == pytest.approx(0.5, abs=0.04)


@pytest.mark.slow
def test_the_last_of_very_many_weights_is_reached():
    (weights := np.zeros(2**25, np.uint8))[[0, -1]] = 1
    assert sorted(set(FixedUnigram(weights).sample(99, unique=False).ids)) == [0, 2**25 - 1]


def test_a_whole_range_can_be_drawn_in_order_of_weight_or_not():
    assert np.array_equal(np.sort(LogUniform(50_000).sample(50_000).ids), np.arange(50_000))
    assert FixedUnigram(1e-20 ** np.arange(12)).sample(12).ids.tolist() == list(range(12))


@each_sampler
def test_steps_repeat_and_advance(make, monkeypatch):
    sampler = make(seed=3)
    first, named, second = (sampler.sample(9, step=step).ids for step in (None, 0, None))
    assert (first.tolist(), sampler.step) == (named.tolist(), 2)
    assert second.tolist() != first.tolist() != make(seed=4).sample(9).ids.tolist()
    assert (
        pickle.loads(pickle.dumps(sampler)).sample(9).ids.tolist() == sampler.sample(9).ids.tolist()
    )
    found = []
    for threads in "1", "7":
        monkeypatch.setenv("ALIQUOT_NUM_THREADS", threads)
        found.append(make().sample(5, np.arange(30_000) % 50, per_row=True).ids)
    np.testing.assert_array_equal(*found)


@pytest.mark.slow
@each_sampler
@pytest.mark.parametrize("options", [{}, {"per_row": True}, {"unique": False}, {"avoid": range(8)}])
@pytest.mark.parametrize("k", [16, 30])
def test_every_device_draws_the_same(make, options, k, backend):
    ours, expected = (
        make(device=d).sample(k, [[1, 2], [49, 49]], **options) for d in (backend, "cpu")
    )
    np.testing.assert_array_equal(backend.to_host(ours.ids), expected.ids)
    for field in "expected", "true_expected":
        np.testing.assert_allclose(backend.to_host(getattr(ours, field)), getattr(expected, field))


def test_a_kernel_refuses_a_table_that_it_would_read_past(cpu):
    with pytest.raises(aliquot.InvalidValueError, match="draw_ids"):
        cpu.draw_ids(Stream(0, ""), IdTable("alias", 9, np.zeros(8, int)), np.arange(1), 0, 4)


@each_sampler
def test_cupy_ids_are_answered_on_their_card(make, machine):
    with emulator.cupy.cuda.Device(1):
        true, logits = emulator.cupy.asarray([3, 0]), emulator.cupy.zeros((2, 9), "f4")
    drawn, expected = make().sample(9, true), make().sample(9, [3, 0])
    assert drawn.ids.device.id == make().probability(true).device.id == 1
    np.testing.assert_array_equal(drawn.accidental_hits().get(), expected.accidental_hits())
    corrected = drawn.correct(logits[:, 0], logits)[1].get()
    np.testing.assert_allclose(corrected[0], -np.log(expected.expected), rtol=1e-6, atol=1e-12)


def test_hits_are_marked_and_logits_lose_the_log_of_their_counts():
    drawn = Uniform(4).sample(8, [[0, 1], [3, 3]], unique=False)
    hits = [[id in row for id in drawn.ids] for row in ([0, 1], [3])]
    assert drawn.accidental_hits().tolist() == hits
    true, sampled = drawn.correct(np.ones((2, 2), "f4"), np.zeros((2, 8), "f2"))
    assert (true.dtype, sampled.dtype) == ("f4", "f2")
    assert (true[0, 0], sampled[1, 7]) == pytest.approx((1 - np.log(2), -np.log(2)), abs=1e-3)
    padding = FixedUnigram([0, 1]).sample(1, [0]).correct(np.zeros((1, 1)), np.zeros((1, 1)))[0]
    assert (padding.shape, 50 < padding[0, 0] < 99) == ((1, 1), True)


def test_corrected_logits_estimate_the_softmaxs_denominator():
    logits, sampler = np.random.default_rng(0).normal(size=200), LogUniform(200)
    drawn = many_sets(sampler, 10)
    _, corrected = drawn.correct(np.zeros(ROWS), logits[drawn.ids])
    assert np.exp(corrected).sum() / ROWS == pytest.approx(np.exp(logits[:-1]).sum(), rel=0.01)


def test_learning_goes_on_past_two_to_the_31_and_merges():
    sampler = taught(3, [0], [2**33])
    sampler.update([1, 1])
    sampler.merge(taught(3, [2, 1], [2**34, 1]))
    weights = np.array([2**33 + 1, 4, 2**34 + 1])
    assert sampler.probability([0, 1, 2]).tolist() == (weights / weights.sum()).tolist()
    assert (sampler.sample(9999, unique=False).ids == 2).mean() == pytest.approx(2 / 3, abs=0.02)
    for ids, counts in ([0, 3], None), ([0], [2**53]), ([0], [-1]), ([0], [0.5]), ([0], [1, 2]):
        with pytest.raises(aliquot.InvalidValueError):
            sampler.update(ids, counts)
    assert sampler.probability(0) == weights[0] / weights.sum()


def test_draws_see_whole_updates_while_other_threads_learn():
    sampler, seen = LearnedUnigram(100), []

    def work():
        for _ in range(200):
            sampler.update([7, 8] * 50)
            seen.append(sampler.sample(1, np.arange(100), unique=False).true_expected)

    for thread in (threads := [threading.Thread(target=work) for _ in range(4)]):
        thread.start()
    for thread in threads:
        thread.join()
    assert np.sum(seen, axis=1) == pytest.approx(1)
    assert all(counts[7] == counts[8] for counts in seen)
    assert (sampler.step, sampler.probability(7)) == (800, 40_001 / 80_100)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_in_the_midst_of_an_update_gives_a_child_that_can_draw():
    sampler, stop = LearnedUnigram(10**5), threading.Event()

    def learn():
        while not stop.wait(0.001):
            sampler.update(np.arange(10**5))

    sampler.sample(4)
    (thread := threading.Thread(target=learn)).start()
    try:
        for _ in range(3):
            if not (child := os.fork()):
                signal.alarm(20)
                os._exit(int(sampler.sample(1, [7], unique=False).true_expected[0] != 1e-5))
            assert os.waitpid(child, 0)[1] == 0
    finally:
        stop.set()
        thread.join()


def test_an_interrupted_update_is_undone(monkeypatch):
    sampler, add = taught(4, [1]), CpuCandidateKernels._add_weights

    def interrupted(self, table, ids, amounts):
        add(self, table, ids[:1], amounts[:1])
        raise KeyboardInterrupt

    monkeypatch.setattr(CpuCandidateKernels, "_add_weights", interrupted)
    with pytest.raises(KeyboardInterrupt):
        sampler.update([3, 3, 0])
    np.testing.assert_array_equal(sampler._sums, [0, 5, 3, 2, 1, 2, 1, 1])


@pytest.mark.slow
@pytest.mark.parametrize("unique", [False, True])
def test_a_few_ids_are_drawn_from_a_large_range_with_its_giant_avoided(unique):
    sampler = taught(2**16, [0, 5], [10**15, 2**16 - 3])
    drawn = [sampler.sample(2, [5], unique, avoid=[0]) for _ in range(300)]
    assert min(each.ids.min() for each in drawn) > 0
    assert np.mean([each.ids[0] == 5 for each in drawn]) == pytest.approx(0.5, abs=0.1)
    assert np.mean([(1 / d.expected[d.ids == 5]).sum() for d in drawn]) == pytest.approx(1, abs=0.2)


def test_a_saved_sampler_goes_on_where_it_was(tmp_path):
    sampler = taught(10, [3, 9], [10, 2**40], seed=2**63 + 1)
    sampler.sample(2)
    sampler.save(path := tmp_path / "learned")
    expected = sampler.sample(6)
    for file in path, Path(__file__).with_name("learned-v1.npz"):
        drawn = LearnedUnigram.load(file).sample(6)
        assert (drawn.ids.tolist(), drawn.expected.tolist()) == (
            expected.ids.tolist(),
            expected.expected.tolist(),
        )
    stored = dict(np.load(path))
    for change in {"aliquot_learned_unigram": 2}, {"ids": [3, 10]}, {"ids": np.array([3, None])}:
        np.savez(bad := tmp_path / "bad.npz", **stored | change)
        with pytest.raises(aliquot.InvalidValueError, match="not a LearnedUnigram"):
            LearnedUnigram.load(bad)


@pytest.mark.parametrize(
    "text",
    [
        'a,b,1\n\n"quoted,2.5\n日本\u2028語,0\n,,5e-1',
        '\ufeff"a,b","1"\r\n,\r\nb, 2.5 \r\nc,0\r\nd,.5\r\n',
        "a,b\t1\nb\t2.5\nc d\t0\nd\t0.5\n",
        "a;1\n;\nb;2.5\nc,9;0\nd;0.5\n",
        "route 66,1\nb 1,2.5\nc 2,0\nd 3,0.5\n",
        "the 1\nof 2.5\n, 0\nin 0.5\n",
        "\ufeff1\n2.5\n0\n0.5",
        "a,1,\nb,2.5,\n,,\nc,0,\nd,0.5,\n",
        "a;1\nb;2,5\nc;0\nd;0,5\n",
        'a,500\nb,"1,250.00"\nc,0\nd,250\n',
        "Word counts,\n,\na,1\nb,2.5\nc,0\nd,0.5\n",
        "# Made on Monday\n#,1\nb,2.5\nc,0\nd,0.5\n",
        "a;1;;\nb;2.5;;\nc;0;;\nd;0.5;;\n",
    ],
)
def test_a_vocabulary_is_read_however_it_was_saved(tmp_path, text):
    (path := tmp_path / "words.csv").write_bytes(text.encode())
    sampler = FixedUnigram.from_file(path, num_reserved_ids=1)
    assert sampler.probability(range(5)).tolist() == [0, 0.25, 0.625, 0, 0.125]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,1\n\nb,x\n", "line 3"),
        ("a,1\nb,-1\n", "line 2"),
        ("a,1\nb,nan\n", "line 2"),
        ("a,1\nb\n", "line 2"),
        ("a,1\nb,2,\n", "line 2"),
        ("a,\nb,\n", "line 1"),
        ("a,1\n1984\nb,2\n", "line 2"),
        ("a,1\n;\nb,2\n", "line 2"),
        ("a;1,500\nb;2\n", "decimal="),
        ("a,1,000\nb,2\n", "thousands"),
        ("word,count\na,1\n", "skip_rows=1"),
        (",0\na,1\n", "skip_rows=1"),
        ("\n\n", "no words"),
        ("a,0\n", "no id with a weight"),
    ],
)
def test_a_bad_vocabulary_is_refused_by_line(tmp_path, text, cause):
    (path := tmp_path / "words.csv").write_text(text)
    with pytest.raises(aliquot.InvalidValueError, match=cause):
        FixedUnigram.from_file(path)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: FixedUnigram([1, 0, 2], num_reserved_ids=1).sample(3), "3 unique ids: 2 have"),
        (lambda: Uniform(2).sample(1, unique=False, avoid=[0, 1]), "0 have"),
        (lambda: Uniform(2).sample(1, [[0, 0], [0, 1]], per_row=True), "in row 1"),
        (lambda: Uniform(5).sample(1, [5]), "true_ids has the id 5"),
        (lambda: Uniform(5).sample(1, avoid=np.int8([-1])), "avoid has the id -1"),
        (lambda: Uniform(5).probability([1.0]), "whole numbers"),
        (lambda: Uniform(5).sample(1, per_row=True), "needs true_ids"),
        (lambda: Uniform(5).sample(1, counts="tf"), "unknown counts"),
        (lambda: Uniform(5).sample(1).accidental_hits(), "true_ids"),
        (lambda: Uniform(5).sample(2, [1]).correct(np.ones(1), np.ones(3)), "do not fit"),
        (lambda: Uniform(5).sample(2, [1]).correct(np.ones(1), np.ones(2, int)), "floats"),
        (lambda: Uniform(5).sample(1, [0], avoid=[[1], []], per_row=True), "as many of both"),
        (lambda: FixedUnigram({5, 1}), "list of numbers"),
        (lambda: LearnedUnigram(3).save(3), "path must be"),
        (lambda: Uniform(2**62 + 1), "range_max"),
        (lambda: LearnedUnigram(2**40), "range_max"),
        (lambda: All(5).sample(4), "must be 5"),
        (lambda: FixedUnigram([1, -1]), "weight 1 is -1"),
        (lambda: FixedUnigram([1, np.inf]), "weight 1 is inf"),
        (lambda: FixedUnigram([0, 0]), "no id"),
        (lambda: FixedUnigram("words.csv"), "from_file"),
        (lambda: FixedUnigram([1], num_shards=2, shard=1), "shard 1"),
    ],
)
def test_an_impossible_request_names_its_cause(call, cause):
    with pytest.raises(aliquot.AliquotError, match=cause):
        call()


@pytest.mark.slow
def test_samplers_are_found_by_name_and_import_no_framework():
    code = (
        "import sys, aliquot; s = aliquot.Registry.default().candidate_sampler('log_uniform', 9);"
        "print(len(s.sample(3).ids), {'torch', 'tensorflow', 'jax'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "3 set()\n"
