import pickle
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

import aliquot
from aliquot import QuantileSketch
from aliquot.backends import Segments
from aliquot.quantiles import _levels

SHARES = np.linspace(0, 1, 1001)


def hard_columns(n, seed=0):
    rng = np.random.default_rng(seed)
    ramp = np.arange(n, dtype=float)
    return np.column_stack(
        [
            ramp,
            -ramp,
            np.full(n, 3.5),
            rng.integers(2, size=n),
            rng.standard_cauchy(n),
            np.where(rng.random(n) < 0.9, 0, rng.lognormal(0, 8, n)),
            np.where(rng.random(n) < 0.5, np.nan, ramp % 4097),
            1e15 + rng.integers(10**5, size=n),
            np.where(rng.random(n) < 0.01, 1e300, 1 + rng.random(n) / 1e9),
        ]
    )


def true_error(sketch, rows, weights=None):
    weights = np.ones(len(rows)) if weights is None else weights
    worst = []
    for column, found in zip(rows.T, sketch.quantiles(SHARES).T, strict=True):
        order = np.argsort(column)[: np.count_nonzero(column == column)]
        ranks = np.append(0, np.cumsum(weights[order])) / weights[order].sum()
        below, through = (
            ranks[np.searchsorted(column[order], found, s)] for s in ("left", "right")
        )
        assert (through > below).all()  # each answer is one of the column's values
        worst.append(max((below - SHARES).max(), (SHARES - through).max()))
    return np.array(worst) - 1e-12


def test_an_empty_sketch_has_no_columns():
    sketch = QuantileSketch.from_bytes(QuantileSketch().to_bytes())
    assert (sketch.quantiles([0.5]).shape, sketch.cuts(), sketch.rank_error) == ((1, 0), [], 0)


def test_an_empty_batch_changes_nothing_and_an_empty_column_has_no_answers(backend):
    sketch = aliquot.sketch(np.array([[7, np.nan]]), device=backend)
    before = sketch.to_bytes()
    sketch.update(np.empty((0, 2)))
    assert sketch.to_bytes() == before
    np.testing.assert_array_equal(sketch.quantiles([0, 1]), [[7, np.nan]] * 2)
    np.testing.assert_array_equal([sketch.minimum, sketch.maximum], [[7, np.nan]] * 2)
    assert [len(cuts) for cuts in sketch.cuts()] == [0, 0]
    assert (sketch.count.tolist(), sketch.missing_count.tolist()) == ([1, 0], [0, 1])


@pytest.mark.parametrize("eps", [0.3, 0.002])
def test_up_to_1024_distinct_values_are_exact(eps):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=1024)[rng.zipf(1.2, (300_000, 2)) % 1024]
    sketch = aliquot.sketch(rows, eps=eps)
    assert sketch.rank_error == 0
    shares = rng.random(500)
    expected = np.quantile(rows, shares, axis=0, method="inverted_cdf")
    np.testing.assert_array_equal(sketch.quantiles(shares), expected)


def test_the_exact_sketcher_keeps_every_value():
    rows = np.random.default_rng(0).permutation(100_000)
    sketch = aliquot.sketch(rows, sketcher="exact")
    np.testing.assert_array_equal(sketch.cuts(100_000)[0], np.arange(1, 100_000))


@pytest.mark.slow
@pytest.mark.parametrize("eps", [0.002, 0.0003])
@pytest.mark.parametrize("weighting", ["none", "whole", "wild"])
def test_hard_columns_keep_within_the_reported_error(eps, weighting):
    rows = hard_columns(600_000)
    rng = np.random.default_rng(1)
    weights = {"whole": rng.integers(4, size=len(rows)), "wild": rng.lognormal(0, 4, len(rows))}
    sketch = aliquot.sketch(rows, weight=weights.get(weighting), eps=eps)
    assert (true_error(sketch, rows, weights.get(weighting)) <= sketch.rank_errors).all()
    assert 0 < sketch.rank_error <= eps
    np.testing.assert_array_equal(sketch.count, (rows == rows).sum(axis=0))
    np.testing.assert_array_equal(sketch.minimum, np.nanmin(rows, axis=0))
    np.testing.assert_array_equal(sketch.maximum, np.nanmax(rows, axis=0))


def test_the_check_of_ranks_fails_a_sketch_of_other_rows():
    rows = np.arange(10_000.0)[:, None]
    assert true_error(aliquot.sketch(rows[100:]), rows)[0] > 0.002


@pytest.mark.slow
@pytest.mark.parametrize("parts", [3, 200])
def test_merging_in_any_order_keeps_the_guarantee(parts):
    rows = hard_columns(400_000)
    rng = np.random.default_rng(parts)
    sketches = list(
        map(aliquot.sketch, np.split(rows, np.sort(rng.integers(len(rows), size=parts))))
    )
    while len(sketches) > 1:
        other = sketches.pop(rng.integers(len(sketches)))
        sketches[rng.integers(len(sketches))].merge(other)
    assert (true_error(sketches[0], rows) <= sketches[0].rank_errors).all()
    assert (sketches[0].n_rows, sketches[0].rank_error <= 0.002) == (len(rows), True)


def test_counts_are_exact_up_to_the_limit_and_size_is_logarithmic():
    rng = np.random.default_rng(0)
    sketch = QuantileSketch()
    sketch.update(rng.random(40_001))
    for doubling in range(1, 47):
        sketch.merge(sketch)
        assert sketch.count[0] == 40_001 * 2**doubling
        assert sketch.rank_error <= 0.002
    assert len(sketch.to_bytes()) < 16 * 1200 * 47**2 / 2
    with pytest.raises(ValueError, match=r"at most 2\*\*62 rows"):
        sketch.merge(sketch)


def test_the_shares_of_all_levels_add_up_to_less_than_eps():
    assert sum(1 / (2 * _levels.size_of(level, 0.001)) for level in range(52)) < 0.001


@pytest.mark.parametrize("weighted", [False, True])
def test_threads_batches_layouts_and_backends_give_the_same_bytes(weighted, plain, monkeypatch):
    rows = hard_columns(140_000)[:, :7].astype(np.float32)
    weights = np.random.default_rng(0).random(len(rows)) if weighted else None
    expected = aliquot.sketch(rows, weight=weights, device=plain).to_bytes()
    for threads, data in zip(
        "127", [rows, np.asfortranarray(rows), rows.astype(float)], strict=True
    ):
        monkeypatch.setenv("ALIQUOT_NUM_THREADS", threads)
        assert aliquot.sketch(data, weight=weights, memory_limit="3MB").to_bytes() == expected
    sketch = QuantileSketch()
    for part in np.split(np.arange(len(rows)), [1, 5, 999, 32_768, 100_000]):
        sketch.update(
            rows[part].astype("f8" if len(part) % 2 else "f4"), weights[part] if weighted else None
        )
    assert sketch.to_bytes() == expected
    present = np.nonzero(rows == rows)
    assert (
        aliquot.sketch(sparse.csr_array((rows[present], present)), weight=weights).to_bytes()
        == expected
    )


@given(data=st.data(), width=st.sampled_from([32, 64]), size=st.integers(1, 50))
def test_the_tuned_kernels_agree_with_the_plain_ones(plain, kernels, data, width, size):
    values = data.draw(arrays(f"float{width}", st.integers(0, 80), elements=st.floats(width=width)))
    weights = data.draw(
        st.none() | arrays(float, len(values), elements=st.sampled_from([0, 0.1, 7]))
    )
    edges = np.array([0, len(values) // 3, len(values) // 3, len(values)])
    halves = [
        Segments(v, edges[:-1], edges[1:], weights, edges[:-1]) for v in (values, values[::-1])
    ]
    found = []
    for backend in (plain, kernels):
        parts = [backend.summarize(half, size) for half in halves]
        found.append(
            [
                (s.values[a:b].tobytes(), s.ranks[a:b].tobytes(), [f[c] for f in s[4:]])
                for s in (*parts, backend.merge_summaries(*parts, size))
                for c, (a, b) in enumerate(zip(s.starts, s.stops, strict=True))
            ]
        )
    assert found[0] == found[1]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array, lambda x: pa.table({"x": x[:, 0]})])
def test_a_missing_value_is_skipped_and_the_input_untouched(dtype, kind):
    rows = np.array([[0.1], [2], [np.nan], [np.inf]], dtype)
    sketch = aliquot.sketch(kind(rows), missing=0.1)
    assert (sketch.missing_count[0], sketch.minimum[0], sketch.maximum[0]) == (2, 2, np.inf)
    assert rows[0, 0] == np.array(0.1, dtype)


def test_few_values_get_a_bin_each_and_a_heavy_value_takes_only_one():
    rng = np.random.default_rng(0)
    few = rng.choice(16, 50_000, p=np.append(0.985, [0.001] * 15))
    spike = np.where(rng.random(50_000) < 0.9, 0, rng.normal(size=50_000))
    even = rng.random(50_000)
    cuts = aliquot.sketch(np.column_stack([few, spike, even])).cuts(16)
    np.testing.assert_array_equal(cuts[0], np.arange(1, 16))
    assert len(cuts[1]) == 15
    np.testing.assert_allclose(np.bincount(np.digitize(even, cuts[2])) / 50_000, 1 / 16, atol=0.004)


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_a_bad_weight_names_its_row_and_changes_nothing(bad):
    rows = hard_columns(200_000)
    sketch = QuantileSketch()
    sketch.update(rows[:1000])
    before = sketch.to_bytes()
    weights = np.ones(len(rows))
    weights[-1] = bad
    with pytest.raises(ValueError, match="weight of row 199999"):
        sketch.update(np.array_split(rows, 5), weights)
    assert sketch.to_bytes() == before


def test_tables_are_matched_by_name():
    sketch = aliquot.sketch(pa.table({"a": [1], "w": [3], "b": [10]}), weight="w")
    sketch.update(pa.table({"b": [20], "a": [2]}))
    assert (sketch.names, sketch.quantiles(0.8).tolist()) == (("a", "b"), [2, 20])
    sketch.merge(aliquot.sketch({"b": [0], "a": [3]}))
    assert (sketch.minimum.tolist(), sketch.maximum.tolist()) == ([1, 0], [3, 20])


@pytest.mark.parametrize("add", [aliquot.sketch, lambda table: QuantileSketch().update(table)])
def test_the_warning_of_a_column_that_is_left_out_points_at_the_caller(add):
    with pytest.warns(aliquot.AliquotWarning, match="left out: 'text'") as caught:
        add({"number": [1], "text": ["x"]})
    assert caught[0].filename == __file__


def test_round_shares_fall_where_numpy_puts_them():
    rows = np.arange(100.0)
    shares = np.arange(101) / 100
    expected = np.quantile(rows, shares, method="inverted_cdf")
    np.testing.assert_array_equal(aliquot.sketch(rows).quantiles(shares)[:, 0], expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda k: QuantileSketch(1), "eps must be"),
        (lambda k: k.quantiles([50]), "between 0 and 1"),
        (lambda k: aliquot.sketch([1], missing=0, sketcher=k), "its own eps and missing"),
        (lambda k: k.update([[1, 2]], np.ma.masked_all(1)), "weight of row 0 is nan"),
        (lambda k: k.cuts(1), "max_bin must be at least 2"),
        (lambda k: k.update(np.ones((1, 3))), "has 2 columns, not 3"),
        (lambda k: k.update(np.ones((2, 2)), [1]), "1 weights, but more rows"),
        (lambda k: k.update(np.ones((2, 2)), [1] * 3), "3 weights, but 2 rows"),
        (lambda k: k.update({"a": [1], "c": [1]}), "no column 'b'"),
        (lambda k: k.update({"a": [1], "b": ["x"]}), "'b' holds string"),
        (lambda k: k.merge(QuantileSketch(0.1)), "eps=0.1"),
        (lambda k: k.merge(aliquot.sketch({"b": [1], "c": [1]})), "has the columns"),
    ],
)
def test_a_bad_request_names_its_fault(call, message):
    with pytest.raises(aliquot.AliquotError, match=message):
        call(aliquot.sketch({"a": [1], "b": [2]}))


def test_a_stored_sketch_goes_on_as_an_unbroken_one():
    rows = hard_columns(100_000)
    sketch = aliquot.sketch(rows[:40_000], missing=3.5)
    for copy in (pickle.loads(pickle.dumps(sketch)), QuantileSketch.from_bytes(sketch.to_bytes())):
        assert copy.to_bytes() == sketch.to_bytes()
        copy.update(rows[40_000:])
        assert copy.to_bytes() == aliquot.sketch(rows, missing=3.5).to_bytes()


def test_a_sketch_of_format_1_loads():
    sketch = QuantileSketch.from_bytes(Path(__file__).with_name("sketch-v1.bin").read_bytes())
    assert (sketch.names, sketch.n_rows, sketch.eps) == (("ramp", "digit"), 33_000, 0.01)
    assert sketch.count.tolist() == [33_000, 29_700]
    ramp, digit = sketch.quantiles(0.5)
    assert (abs(ramp - 16_500) <= 33_000 * sketch.rank_error + 1, digit) == (True, 4)


@given(st.data())
def test_damaged_bytes_are_refused_or_harmless(data):
    stored = bytearray(aliquot.sketch({"a": [1, 2, 3], "b": [None, 5, 5]}).to_bytes())
    stored[data.draw(st.integers(0, len(stored) - 5))] ^= data.draw(st.integers(1, 255))
    for damaged in (stored, stored[: len(stored) // 2]):
        with pytest.raises(aliquot.InvalidValueError):
            QuantileSketch.from_bytes(damaged)
    stored[-4:] = zlib.crc32(stored[:-4]).to_bytes(4, "little")
    try:
        sketch = QuantileSketch.from_bytes(stored)
    except aliquot.InvalidValueError:
        return
    sketch.merge(sketch)
    assert (np.diff(sketch.quantiles([0, 0.5, 1]), axis=0) >= 0).all()


def test_a_header_whose_summaries_are_no_list_is_refused():
    stored = aliquot.sketch([1.0]).to_bytes()
    body = stored[:-4].replace(b'"summaries": [true]', b'"summaries":{"a":1}')
    with pytest.raises(aliquot.InvalidValueError, match="header is not consistent"):
        QuantileSketch.from_bytes(body + zlib.crc32(body).to_bytes(4, "little"))


@pytest.mark.parametrize("as_table", [False, True])
def test_a_column_of_weights_weights_the_rows(as_table):
    rows = np.array([[1.0, 1], [2, 1], [3, 9]])
    data = pa.table({"f0": rows[:, 0], "f1": rows[:, 1]}) if as_table else rows
    assert aliquot.sketch(data, weight="f1").quantiles(0.5).tolist() == [3]


def test_sketches_that_skip_different_values_do_not_merge():
    with pytest.raises(aliquot.InvalidValueError, match=r"missing=-1\.0 into missing=None"):
        aliquot.sketch([1.0]).merge(aliquot.sketch([1.0], missing=-1))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("n", [1, 127, 129, 4096, 4097, 9000, 20_000, 70_000])
def test_the_sorting_network_orders_any_length(cpu, n, dtype):
    values = np.random.default_rng(n).standard_cauchy(n).astype(dtype)
    values[: n // 9] = np.resize([np.inf, -np.inf, -0.0, 1e-44, np.nan], n // 9)
    summary = cpu.summarize(aliquot.backends.Segments(values, np.array([0]), np.array([n])), n)
    distinct, counts = np.unique(values[values == values], return_counts=True)
    np.testing.assert_array_equal(summary.values[: summary.stops[0]], distinct)
    np.testing.assert_array_equal(summary.ranks[: summary.stops[0]], counts.cumsum())


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_columns_on_either_side_of_the_hash_table_s_limit_match_the_array_version(
    cpu, dtype, weighted
):
    """One thread takes them all, so each column meets the table as the last one left it."""
    rng = np.random.default_rng(0)
    n = 12_000
    columns = []
    for distinct in 5, 999, 1000, 1001, 3, 4096, 4097, 12_000, 700:
        values = np.append([np.nan, -np.inf, 0], rng.normal(size=distinct - 3))
        columns += [np.resize(values, n), np.resize(values.repeat(2), n)]
    starts = n * np.arange(len(columns))
    weights = (rng.integers(4, size=n) / 8, 0 * starts) if weighted else ()
    segments = aliquot.backends.Segments(
        np.concatenate(columns, dtype=dtype), starts, starts + n, *weights
    )
    with aliquot.hosts.limit_threads(1):
        found = cpu.summarize(segments, 512)
    expected = aliquot.backends.Backend.summarize(cpu, segments, 512)
    np.testing.assert_array_equal(found[4:], expected[4:])
    for column in range(len(columns)):
        ours, plain = (
            [field[s.starts[column] : s.stops[column]] for field in s[:2]]
            for s in (found, expected)
        )
        np.testing.assert_array_equal(ours, plain)
