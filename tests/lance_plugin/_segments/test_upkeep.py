"""Stock Lance and LanceDB search and keep up the segments that aliquot writes."""

import subprocess
import sys
from pathlib import Path

import lance
import numpy as np
import pytest

import aliquot_lance
from vector_data import INDEX_TYPES, bits_of, clustered, multivectors, table_of

VECTORS = clustered(1200, dim=32)
TABLES = {
    "plain": (table_of(VECTORS), "l2", {}),
    "dot": (table_of(VECTORS), "dot", {}),
    "stable ids": (table_of(VECTORS), "cosine", {"enable_stable_row_ids": True}),
    "float16": (table_of(VECTORS.astype("f2")), "l2", {"data_storage_version": "2.0"}),
    "float64": (table_of(VECTORS.astype("f8")), "cosine", {"data_storage_version": "2.2"}),
    "multivectors": (multivectors(VECTORS, np.tile([1, 2], 400)), "cosine", {}),
    "bits": (table_of(bits_of(clustered(1200, dim=64))), "hamming", {}),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("host", "kind"), [*(("lance", kind) for kind in TABLES), ("lancedb", "plain")]
)
def test_each_type_survives_upkeep_without_aliquot(tmp_path, host, kind):
    table, metric, options = TABLES[kind]
    types = INDEX_TYPES
    if kind == "bits":
        types = [name for name in types if name.endswith("FLAT")]
    if kind == "dot":  # Lance's upkeep gives wrong codes to the rows that it adds to these.
        types = [name for name in types if not name.endswith("PQ")]
    for name in types:
        dataset = lance.write_dataset(
            table, tmp_path / f"{name}.lance", max_rows_per_file=400, **options
        )
        shape = {"num_partitions": 3, "num_sub_vectors": 16 if name.endswith("PQ") else None}
        report = aliquot_lance.create_index(dataset, "v", name, metric=metric, **shape)
        assert not report.why_lance_wrote
    script = Path(__file__).with_name("stock_upkeep.py")
    done = subprocess.run([sys.executable, script, host, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (0, sorted(types)), done.stderr[-2000:]
