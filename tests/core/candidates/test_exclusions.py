import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import aliquot
from aliquot.candidates import FixedUnigram, LogUniform, Uniform

SEEN = st.lists(st.lists(st.integers(0, 59), max_size=50), min_size=1, max_size=6)


def as_csr(lists, width):
    edges = np.cumsum([0, *map(len, lists)])
    ids = [id for row in lists for id in row]
    return sparse.csr_array((np.ones(len(ids)), ids, edges), (len(lists), width))


@given(SEEN, st.booleans())
def test_every_form_of_exclusions_draws_as_true_ids_that_are_padded_do(seen, unique):
    sampler = LogUniform(61, seed=3)
    true = np.full(len(seen), 60)
    padded = [[60, *row, *[60] * (50 - len(row))] for row in seen]
    expected = sampler.sample(9, padded, unique, step=0, per_row=True)
    forms = seen, [*map(set, seen)], as_csr(seen, 60), as_csr(seen, 61).tocsc(), pa.array(seen)
    for avoid in forms:
        drawn = sampler.sample(9, true, unique, avoid, 0, per_row=True)
        assert not any(set(ids) & {60, *row} for ids, row in zip(drawn.ids, seen, strict=True))
        np.testing.assert_array_equal(drawn.ids, expected.ids)
        np.testing.assert_allclose(drawn.expected, expected.expected, 1e-9)
        np.testing.assert_allclose(drawn.true_expected, expected.true_expected[:, 0], 1e-9)


@pytest.mark.parametrize("unique", [False, True])
def test_counts_are_unbiased_for_what_each_row_has_not_seen(backend, unique):
    seen = [[], [0, 1], [*range(3, 20)]]
    rows = 6000
    sampler = FixedUnigram(np.arange(24, 0, -1), device=backend)
    drawn = sampler.sample(4, unique=unique, avoid=seen * rows, per_row=True)
    ids, counts = (backend.to_host(array) for array in drawn[:2])
    for kind, own in enumerate(seen):
        totals = np.bincount(ids[kind::3].ravel(), 1 / counts[kind::3].ravel(), 24) / rows
        np.testing.assert_allclose(totals[:20], ~np.isin(range(20), own), atol=0.12)


def test_one_long_list_does_not_lengthen_the_others():
    sampler = Uniform(10**6)
    seen = [[row] for row in range(5000)] + [range(100_000)]
    sampler.sample(5, avoid=[[1]], per_row=True)
    tracemalloc.start()
    drawn = sampler.sample(5, avoid=seen, per_row=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (peak < 50e6, drawn.ids[-1].min() >= 100_000) == (True, True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"avoid": [[1], [2, 3]]}, "per_row=True"),
        ({"avoid": as_csr([[1]], 40)}, "per_row=True"),
        ({"avoid": [[1], [40]], "per_row": True}, "the id 40"),
        ({"avoid": [[1], 2], "per_row": True}, "row 1 of avoid"),
        ({"avoid": [[1], [1], range(39)], "per_row": True}, "in row 2: 1 have"),
    ],
)
def test_exclusions_that_cannot_be_met_are_named(options, cause):
    with pytest.raises(aliquot.AliquotError, match=cause):
        Uniform(40).sample(2, **options)


def test_too_many_reserved_ids_are_refused_before_any_is_held():
    tracemalloc.start()
    with pytest.raises(aliquot.InvalidValueError, match="reserved"):
        FixedUnigram([1, 2], num_reserved_ids=2**30)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frame_is_read_by_its_rows_and_a_mapping_is_refused(library):
    frame = pytest.importorskip(library).DataFrame({"a": [0, 2], "b": [1, 3]})
    drawn = Uniform(4).sample(2, avoid=frame, per_row=True)
    assert np.sort(drawn.ids).tolist() == [[2, 3], [0, 1]]
    with pytest.raises(aliquot.InvalidTypeError, match="mapping"):
        Uniform(4).sample(2, avoid={0: [1], 1: [2]}, per_row=True)
