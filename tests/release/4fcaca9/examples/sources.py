import pyarrow as pa
import pyarrow.parquet as pq

import aliquot

pq.write_table(pa.table({"day": range(1000), "price": range(1000)}), "sales.parquet")
source = aliquot.sources.open_source("sales.parquet", ["price"])
print(source.names, [len(batch) for batch in source.read(memory_limit="25kB")])

from pathlib import Path

from aliquot.sources import Files

Path("sales.txt").write_text("day:price\n31/01/2024:1,250\n")
files = Files("sales.txt", delimiter=":", decimal=",", date_format="%d/%m/%Y")
assert aliquot.sketch(files, ["price"]).maximum[0] == 1.25

import numpy as np


class Squares(aliquot.sources.Source):
    names = ("square",)
    n_rows = 1000

    def batches(self, rows):
        for start in range(0, self.n_rows, rows):
            yield np.arange(start, min(start + rows, self.n_rows))[:, None] ** 2


assert aliquot.sketch(Squares()).maximum[0] == 999**2
