import doctest
import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import aliquot
import aliquot.testing
from aliquot.backends import Stream
from aliquot.rows import Block, Chunked, Request, RowSampler, Sample, as_sampler
from aliquot.rows._reservoir import ReservoirState

NAMES = ["uniform", "bernoulli", "chunked"]


def later_rows(block):
    return (np.arange(block.start, block.stop) % 100 + 1) / 100


def assert_well_formed(sample, n_rows):
    rows = sample.indices
    assert rows.dtype == np.int64
    assert (np.diff(rows, prepend=-1, append=n_rows) > 0).all()
    assert sample.weights.shape == rows.shape


def rates_fit(draw, chances, trials=2000):
    counts = sum(np.bincount(draw(seed), minlength=len(chances)) for seed in range(trials))
    worst = np.minimum(
        stats.binom.cdf(counts, trials, chances), stats.binom.sf(counts - 1, trials, chances)
    ).min()
    return worst * len(chances) > 0.0005


@pytest.mark.slow
@pytest.mark.parametrize(
    "sampler", ["uniform", "reservoir", "chunked", Chunked(4), Chunked(100), Chunked(5, 3)], ids=str
)
def test_every_small_request_gets_exactly_its_size(sampler):
    for n_rows in range(71):
        for size in range(n_rows + 1):
            sample = aliquot.sample(n_rows, size, sampler, seed=size)
            assert len(sample) == size
            assert_well_formed(sample, n_rows)


@given(n_rows=st.integers(1, 3000), share=st.floats(0.01, 1), window=st.integers(1, 50))
def test_chunked_takes_one_window_from_each_stratum(backend, n_rows, share, window):
    size = max(int(n_rows * share), 1)
    flags = np.zeros(n_rows, bool)
    drawn = aliquot.sample(n_rows, size, Chunked(window), seed=size, device=backend)
    flags[backend.to_host(drawn.indices)] = True
    length = -(-n_rows // -(-size // window))
    for start in range(0, n_rows, length):
        stratum = flags[start : start + length]
        assert abs(stratum.sum() - len(stratum) * size / n_rows) < 1
        assert (stratum != np.roll(stratum, 1)).sum() <= 2  # one run, around the circle


def test_a_spaced_window_takes_every_third_row_or_as_near_as_fits(backend):
    for size, step in (100, 3), (500, 2), (1000, 1):
        drawn = aliquot.sample(1000, size, Chunked(size // 5, spacing=3), device=backend)
        gaps = np.diff(backend.to_host(drawn.indices))
        assert gaps.min() >= 1
        assert np.count_nonzero(gaps != step) < 10  # five windows, each of which may wrap


def test_chunked_takes_few_reads():
    sample = aliquot.sample(1_000_003, 65_536, "chunked")
    assert len(sample) == 65_536
    assert_well_formed(sample, 1_000_003)
    assert len(sample.ranges) < 9000


@pytest.mark.slow
@pytest.mark.parametrize(
    "sampler", [*NAMES, "reservoir", Chunked(4), Chunked(13), Chunked(5, 3)], ids=str
)
@pytest.mark.parametrize("size", [5, 30, 80])
def test_every_row_is_equally_likely(sampler, size):
    chances = np.full(103, size / 103)
    assert rates_fit(lambda seed: aliquot.sample(103, size, sampler, seed).indices, chances)
    np.testing.assert_allclose(aliquot.sample(103, size, sampler).weights, 103 / size)


def test_the_check_of_rates_fails_windows_that_do_not_wrap():
    def unwrapped(seed):
        starts = np.arange(0, 100, 10) + np.random.default_rng(seed).integers(8, size=10)
        return (starts[:, None] + np.arange(3)).ravel()

    assert not rates_fit(unwrapped, np.full(100, 0.3))


@pytest.mark.slow
@pytest.mark.parametrize(("n_rows", "size"), [(6, 2), (6, 4), (33, 2)])
def test_uniform_makes_every_set_equally_likely(n_rows, size):
    counts = dict.fromkeys(itertools.combinations(range(n_rows), size), 0)
    for step in range(5000):
        counts[tuple(aliquot.sample(n_rows, size, step=step).indices)] += 1
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


@pytest.mark.parametrize("rate", [0.3, 2**-10, 0.0009, 1e-9])
def test_bernoulli_gaps_are_geometric(rate):
    n_rows = int(200_000 / rate)
    rows = aliquot.sample(n_rows, rate=rate, sampler="bernoulli").indices
    assert stats.binomtest(len(rows), n_rows, rate).pvalue > 0.001
    edges = np.unique(stats.geom.ppf(np.linspace(0.001, 0.999, 40), rate))
    observed = np.bincount(np.searchsorted(edges, np.diff(rows)))
    expected = np.diff(stats.geom.cdf(edges, rate), prepend=0, append=1) * observed.sum()
    assert stats.chisquare(observed, expected).pvalue > 0.001


@pytest.mark.parametrize("sampler", NAMES)
@pytest.mark.parametrize("n_rows", [2**40, 2**62])
def test_memory_follows_the_sample(sampler, n_rows):
    aliquot.sample(n_rows, 10, sampler)
    tracemalloc.start()
    sample = aliquot.sample(n_rows, 1000, sampler)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1_000_000
    assert abs(len(sample) - 1000) <= (130 if sampler == "bernoulli" else 0)
    assert_well_formed(sample, n_rows)
    assert stats.kstest(sample.indices / n_rows, "uniform").pvalue > 0.001


@pytest.mark.slow
@pytest.mark.parametrize("sampler", [*NAMES, "reservoir", later_rows])
@pytest.mark.parametrize("rate", [0.0005, 0.2])
def test_threads_blocks_and_backends_do_not_change_the_rows(sampler, rate, plain, cpu, monkeypatch):
    n = 1_200_000
    expected = aliquot.sample(n, None, sampler, 5, 2, rate=rate, device=plain)
    for threads in "127":
        monkeypatch.setenv("ALIQUOT_NUM_THREADS", threads)
        sample = aliquot.sample(n, None, sampler, 5, 2, rate=rate)
        np.testing.assert_array_equal(sample.indices, expected.indices)
    select = as_sampler(sampler).plan(Request(n, round(n * rate), rate, 5, 2, cpu, [Block(0, n)]))
    parts = [select(Block(*e)) for e in itertools.pairwise([0, 1, 1, 70, 4099, 1_100_001, n])]
    np.testing.assert_array_equal(np.concatenate([p.indices for p in parts]), expected.indices)
    np.testing.assert_array_equal(np.concatenate([p.weights for p in parts]), expected.weights)


@pytest.mark.parametrize("sampler", [*NAMES, "reservoir"])
def test_rates_of_zero_and_one_take_nothing_and_everything(sampler):
    assert aliquot.sample(1000, rate=0, sampler=sampler).ranges.shape == (0, 2)
    everything = aliquot.sample(1000, rate=1, sampler=sampler)
    assert everything.ranges.tolist() == [[0, 1000]]
    assert (everything.weights == 1).all()


@given(st.sets(st.integers(0, 40)))
def test_ranges_hold_the_same_rows(rows):
    ranges = Sample(np.array(sorted(rows), np.int64), np.ones(len(rows))).ranges
    assert [row for start, stop in ranges for row in range(start, stop)] == sorted(rows)
    assert (np.diff(ranges.ravel()) > 0).all()


def test_a_function_of_probabilities_is_a_sampler():
    chances = np.linspace(0, 1, 50)

    def draw(seed):
        sample = aliquot.sample(50, sampler=lambda block: block.weight, weight=chances, seed=seed)
        np.testing.assert_array_equal(sample.weights, 1 / chances[sample.indices])
        return sample.indices

    assert rates_fit(draw, chances)


class Rarest(RowSampler):
    needs = ("label",)

    def plan(self, request):
        rarest = request.reduce(lambda block: np.bincount(block.label, minlength=2)).argmin()

        def select(block):
            rows = np.flatnonzero(block.label == rarest) + block.start
            return Sample(rows, np.ones(len(rows)))

        return select


class Overrunning(RowSampler):
    def plan(self, request):
        return lambda block: Sample(np.array([block.stop]), np.ones(1))


def test_the_example_in_the_docstring_of_row_sampler_runs_and_keeps_the_contract():
    (example,) = doctest.DocTestFinder(recurse=False).find(RowSampler, globs={"__name__": __name__})
    results = doctest.DocTestRunner().run(example, clear_globs=False)
    assert results.attempted > 0
    assert results.failed == 0
    aliquot.testing.check_row_sampler(example.globs["FavourLabelled"]())


def test_a_subclass_of_a_built_in_sampler_is_not_taken_on_trust():
    class OverrunningChunked(Chunked):
        plan = Overrunning.plan

    with pytest.raises(aliquot.PluginError, match="OverrunningChunked"):
        aliquot.sample(10, 5, OverrunningChunked())


def test_a_sampler_can_plan_from_the_whole_table():
    assert aliquot.sample(5, sampler=Rarest(), label=[1, 0, 1, 1, 0]).indices.tolist() == [1, 4]


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({"size": 11}, ValueError, "size must be at most 10, not 11"),
        ({"size": -1}, ValueError, "size must be at least 0"),
        ({"size": 0.5}, TypeError, "pass rate=0.5"),
        ({"size": True}, TypeError, "whole number"),
        ({}, ValueError, "needs a size or rate"),
        ({"size": 1, "rate": 0.1}, ValueError, "not both"),
        ({"rate": float("nan")}, ValueError, "rate must lie between 0 and 1"),
        ({"size": 1, "seed": -1}, ValueError, "seed must be at least 0"),
        ({"size": 1, "sampler": "x"}, ValueError, "'x'; choose from .*chunked, .*uniform"),
        ({"size": 1, "sampler": Chunked}, TypeError, "pass an instance"),
        ({"size": 1, "device": "tpu"}, ValueError, "unknown device 'tpu'"),
        ({"sampler": Rarest()}, ValueError, "Rarest needs label="),
        ({"size": 1, "label": [0]}, ValueError, r"label has shape \(1,\)"),
        ({"sampler": lambda block: [0.5] * 3}, ValueError, "one probability for each row"),
        ({"sampler": lambda block: np.arange(10)}, ValueError, "row 2 the probability 2"),
        ({"sampler": Overrunning()}, aliquot.PluginError, r"Overrunning .* inside \[0, 10\)"),
    ],
)
def test_a_bad_request_names_its_fault(arguments, kind, message):
    with pytest.raises(aliquot.AliquotError, match=message) as caught:
        aliquot.sample(10, **arguments)
    assert isinstance(caught.value, kind)


@given(size=st.integers(0, 300), batches=st.lists(st.integers(0, 9000), max_size=8))
def test_a_reservoir_fed_in_any_batches_holds_the_sample_of_the_whole(cpu, size, batches):
    reservoir = ReservoirState(size, Stream(4, "reservoir"), cpu)
    offered = {row for count in batches for row in reservoir.offer(count)}
    expected = aliquot.sample(sum(batches), min(size, sum(batches)), "reservoir", 4).indices
    np.testing.assert_array_equal(reservoir.rows, expected)
    assert offered >= set(expected)


@pytest.mark.parametrize(
    "group", [np.arange(200).astype("M8[ns]"), [-1, *(2**63 + i for i in range(199))]]
)
def test_groups_that_differ_in_their_last_digit_are_not_merged(group):
    assert 70 < len(aliquot.sample(200, rate=0.5, sampler="group", group=group).indices) < 130
