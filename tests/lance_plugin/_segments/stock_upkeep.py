"""What users do to an indexed table, by Lance or LanceDB alone: stock_upkeep.py HOST FOLDER."""

import datetime
import itertools
import re
import sys
from pathlib import Path

import lance
import numpy as np
import pyarrow as pa


def check(step, indexed=True):
    step = f"{path.stem}, after {step}"
    dataset = lance.dataset(path)
    rows = dataset.to_table(["v"], filter="id % 3 = 1")["v"]
    if indexed:
        assert dataset.stats.index_stats("v_idx")["num_unindexed_rows"] == 0, step
    asked = rows[:: len(rows) // 5].to_pylist()
    hits = 0
    batches = asked if pa.types.is_list(rows.type) else [asked]  # a multivector is one query
    for batch, filter in itertools.product(batches, (None, "id % 3 = 1")):
        nearest = {"column": "v", "q": batch, "k": 10, "nprobes": 99, "refine_factor": 10}
        options = {"columns": ["id", "_distance"], "filter": filter, "prefilter": True}
        scanner = dataset.scanner(nearest=nearest, **options)
        assert re.search("ANN|Warp", scanner.explain_plan()), step  # Warp: multivectors
        exact = dataset.to_table(nearest=nearest | {"use_index": False}, **options)
        found, exact = (
            each["_distance"].to_numpy().reshape(-1, 10) for each in (scanner.to_table(), exact)
        )
        hits += (found <= exact[:, -1:] + 1e-3).sum()
    assert hits >= 0.95 * 20 * len(asked), (step, hits, len(asked))


def more(first):
    rows = lance.dataset(path).head(40)
    return rows.set_column(0, "id", [np.arange(first, first + 40)])


def with_lance():
    dataset = lance.dataset(path)
    dataset.optimize.compact_files(target_rows_per_fragment=800)
    check("compaction")
    dataset.insert(more(10_000))
    check("append", indexed=False)
    dataset.optimize.optimize_indices()
    check("optimize_indices")
    dataset.delete("id % 7 = 0")
    check("delete")
    dataset.optimize.compact_files()
    check("compaction after deletes")
    dataset.insert(more(20_000))
    dataset.optimize.optimize_indices(num_indices_to_merge=9)
    assert len(dataset.describe_indices()[0].segments) == 1
    check("merge")
    dataset.cleanup_old_versions(datetime.timedelta(0))
    check("cleanup")


def with_lancedb():
    import lancedb

    table = lancedb.connect(path.parent).open_table(path.stem)
    table.add(more(10_000))
    table.delete("id % 7 = 0")
    table.optimize(cleanup_older_than=datetime.timedelta(0))
    check("optimize")
    search = table.search(table.head(1)["v"][0].as_py(), "v").where("id > 100").limit(5)
    assert "ANNSubIndex" in search.explain_plan()
    assert len([row for row in search.to_list() if row["id"] > 100]) == 5


for path in sorted(Path(sys.argv[2]).glob("*.lance")):
    print(path.stem, flush=True)
    check("the build")
    {"lance": with_lance, "lancedb": with_lancedb}[sys.argv[1]]()
assert not [name for name in sys.modules if name.startswith("aliquot")]
