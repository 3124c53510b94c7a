from pathlib import Path

import aliquot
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
