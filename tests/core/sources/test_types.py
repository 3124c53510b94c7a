"""Any column of any library gives its exact value, correctly rounded, or else a clear error."""

import decimal
import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import aliquot
from aliquot import candidates, cluster
from aliquot.sources._numbers import as_numbers

TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
INTEGERS = [np.iinfo(f"{sign}{size}") for sign in "iu" for size in (1, 2, 4, 8)]


def column(kind, values, exact=Fraction):
    return st.lists(values | st.none(), min_size=1, max_size=5).map(
        lambda cells: (
            pa.array(cells, kind),
            [np.nan if c is None else float(exact(c)) for c in cells],
        )
    )


COLUMNS = st.one_of(
    *(column(pa.from_numpy_dtype(i.dtype), st.integers(int(i.min), int(i.max))) for i in INTEGERS),
    *(column(f"float{bits}", st.floats(allow_nan=False, width=bits), float) for bits in (32, 64)),
    column(pa.bool_(), st.booleans()),
    column(pa.date32(), st.integers(-(10**5), 10**6), lambda days: 86_400 * days),
    column(
        pa.decimal128(38, 12),
        st.integers(-(10**37), 10**37).map(lambda n: decimal.Decimal(f"{n}e-12")),
    ),
    *(
        column(
            kind(unit), st.integers(-9 * 10**9 * n, 9 * 10**9 * n), lambda t, n=n: Fraction(t, n)
        )
        for unit, n in TICKS.items()
        for kind in (pa.timestamp, pa.duration)
    ),
)
HOLDERS = {
    "Arrow": lambda table: table,
    "sliced": lambda table: pa.concat_tables([table, table]).combine_chunks()[len(table) :],
    "dictionary": lambda table: pa.table({"x": table["x"].dictionary_encode()}),
    "pandas": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "Polars": pl.from_arrow,
}


@pytest.mark.parametrize("holder", HOLDERS)
@given(COLUMNS)
def test_a_column_gives_its_values_correctly_rounded(holder, drawn):
    source = aliquot.sources.open_source(HOLDERS[holder](pa.table({"x": drawn[0]})))
    found = np.concatenate([as_numbers(batch["x"], "x") for batch in source.read(200)])
    np.testing.assert_array_equal(found, drawn[1])


@settings(max_examples=40)
@given(
    st.lists(st.text("a.$[]*^ é\\'`", min_size=1, max_size=4), min_size=2, max_size=3, unique=True)
)
def test_any_names_are_found_in_every_format(tmp_path_factory, names):
    table = pa.table({name: [float(place)] for place, name in enumerate(names)})
    folder = tmp_path_factory.mktemp("names")
    pq.write_table(table, folder / "t.parquet")
    pyarrow.feather.write_feather(table, folder / "t.arrow")
    for data in *folder.iterdir(), table.to_pandas(), pl.from_arrow(table).lazy():
        assert aliquot.sketch(data, names[::-1]).maximum.tolist() == [*range(len(names))][::-1]


ONES = np.ones(40)
ARRAYS = {
    "half": ONES.astype("f2"),
    "long double": ONES.astype(np.longdouble),
    "big-endian": ONES.astype(">f8"),
    "big-endian integers": ONES.astype(">i4"),
    "unsigned": ONES.astype("u8"),
    "bool": ONES > 0,
    "objects": ONES.astype(object),
    "strided": np.ones(80)[::-2],
    "unaligned": np.frombuffer(b"x" + ONES.tobytes(), offset=1),
    "masked": np.ma.array(7 * ONES, mask=True),
    "complex": ONES + 1j,
    "text": np.full(40, "one"),
    "records": np.ones(40, "f4,f4"),
    "times": ONES.astype("i8").astype("M8[D]"),
    "pandas": pd.Series(ONES, index=range(40, 0, -1)),
    "nullable": pd.Series(ONES, dtype="Int64"),
    "sparse": pd.Series(ONES, dtype=pd.SparseDtype(float, 1.0)),
    "categorical": pd.Series(ONES, dtype="category"),
    "Polars": pl.Series(ONES),
    "Arrow": pa.chunked_array([ONES]),
}


def as_rows(x):
    return x[:, None] if isinstance(x, np.ndarray) else getattr(x, "to_frame", lambda: x)()


CALLS = {
    "sketch": lambda x: aliquot.sketch(x).quantiles(0.5),
    "sketch's weight": lambda x: aliquot.sketch(np.arange(40), weight=x).quantiles(0.5),
    "weight": lambda x: aliquot.sample(40, 9, "weighted", weight=x).indices,
    "grad": lambda x: aliquot.sample(40, 9, "mvs", grad=x).indices,
    "label": lambda x: aliquot.sample(40, 9, "stratified", label=x).indices,
    "keys": lambda x: aliquot.partition(np.arange(40), x, 2)[1],
    "indices": lambda x: aliquot.partition(x, np.zeros(40, int), 2)[0],
    "unigrams": lambda x: candidates.FixedUnigram(x).sample(5).ids,
    "true_ids": lambda x: candidates.LogUniform(9).sample(5, x).true_expected,
    "avoid": lambda x: candidates.LogUniform(9).sample(5, avoid=x).ids,
    "kmeans": lambda x: cluster.kmeans(as_rows(x), 1).centroids,
}


@pytest.mark.parametrize("kind", ARRAYS)
@pytest.mark.parametrize("call", CALLS)
def test_every_call_takes_an_array_for_its_values_or_refuses_it(call, kind):
    expected = CALLS[call](ONES.astype(int))
    try:
        with warnings.catch_warnings(action="ignore", category=aliquot.AliquotWarning):
            found = CALLS[call](ARRAYS[kind])
    except aliquot.AliquotError:
        assert kind not in ("big-endian integers", "unsigned")
    else:
        is_missing = (call, kind) == ("sketch", "masked")
        np.testing.assert_array_equal(found, [np.nan] if is_missing else expected)
