import lance
import lancedb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import aliquot

TABLE = pa.table({"id": np.arange(5000), "Odd one": np.arange(5000) % 2, "name": ["x"] * 5000})


@pytest.mark.parametrize("given", ["dataset", "path", "table"])
@pytest.mark.parametrize("filter", [None, "id < 3000", pc.field("id") < 3000])
def test_the_live_rows_of_a_dataset_are_a_source(tmp_path, given, filter):
    dataset = lance.write_dataset(TABLE, tmp_path / "t.lance", max_rows_per_file=900)
    dataset.delete("id < 1000 AND id % 2 = 0")
    table = lancedb.connect(tmp_path).open_table("t")
    data = {"dataset": dataset, "path": tmp_path / "t.lance", "table": table}[given]
    sketch = aliquot.sketch(data, ["Odd one", "id"], filter=filter, memory_limit="50kB")
    end = 5000 if filter is None else 3000
    assert (sketch.n_rows, *sketch.minimum, *sketch.maximum) == (end - 500, 0, 1, 1, end - 1)


def test_a_bad_filter_is_named(tmp_path):
    with pytest.raises(aliquot.InvalidValueError, match=r"bad filter.*nope"):
        aliquot.sketch(lance.write_dataset(TABLE, tmp_path), ["id"], filter="nope > 1")


def test_a_list_of_datasets_is_one_table(write):
    first, second = (write(np.ones((rows, 2), "f4"), name=str(rows)) for rows in (3, 5))
    sketch = aliquot.sketch([first, second.uri], ["id"])
    assert (sketch.n_rows, sketch.maximum[0]) == (8, 4)
