import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from aliquot_lance._segments.spill import Spill


@given(st.lists(st.lists(st.integers(0, 5), max_size=30), max_size=6), st.data())
def test_any_span_reads_back_by_partition_in_any_memory(tmp_path_factory, batches, data):
    columns = {"id": np.dtype("u8"), "code": np.dtype(("u1", (3,)))}
    memory = data.draw(st.sampled_from([1, 200, 10**6]))
    labels = np.array([label for batch in batches for label in batch], int)
    rows = Spill(columns, 7, memory, data.draw(st.integers(0, 200)), tmp_path_factory.mktemp("s"))
    ids = np.arange(len(labels), dtype="u8")
    codes = (ids[:, None] + np.arange(3)).astype("u1")
    for own in np.split(ids, np.cumsum([*map(len, batches)], dtype=int)):
        rows.add(labels[own], [own, codes[own]])
    rows.finish(data.draw(st.booleans()))
    assert rows.sizes.tolist() == np.bincount(labels, minlength=7).tolist()
    if len(ids):
        start = data.draw(st.integers(0, len(ids) - 1))
        stop = data.draw(st.integers(start + 1, len(ids)))
        expected = np.argsort(labels, kind="stable")[start:stop]
        np.testing.assert_array_equal(rows.read("id", start, stop), expected)
        np.testing.assert_array_equal(rows.read("code", start, stop), codes[expected])
