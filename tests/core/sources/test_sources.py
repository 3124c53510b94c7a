import datetime as dt
import decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import aliquot
from aliquot.sources import Source, open_source
from aliquot.sources._source import as_bytes
from aliquot.testing import check_source

ROWS = np.random.default_rng(0).integers(1, 5000, (3000, 3)).astype(float)
TABLE = pa.table(dict(zip("abc", ROWS.T, strict=True)))
EXPECTED = np.quantile(ROWS, [0.1234, 0.9876], axis=0, method="inverted_cdf")


class OnlyDLPack:
    def __dlpack__(self, **options):
        return ROWS.__dlpack__(**options)

    def __dlpack_device__(self):
        return ROWS.__dlpack_device__()


def saved(path, write):
    write(path)
    return path


def folder(format, **options):
    def write(path):
        limits = {"max_rows_per_file": 700, "max_rows_per_group": 200}
        pyarrow.dataset.write_dataset(TABLE, path / "d", format=format, **limits, **options)
        (path / "d" / "_SUCCESS").touch()
        return path / "d"

    return write


ARRAYS = {
    "C order": lambda _: ROWS,
    "F order": lambda _: np.asfortranarray(ROWS, np.float32),
    "strided": lambda _: np.repeat(ROWS, 2, axis=1)[::-1, ::2],
    "big-endian integers": lambda _: ROWS.astype(">i4"),
    "lists": lambda _: ROWS.tolist(),
    "DLPack": lambda _: OnlyDLPack(),
    "memory map": lambda p: np.load(saved(p / "x.npy", lambda f: np.save(f, ROWS)), mmap_mode="r"),
    "npy": lambda p: saved(p / "x.npy", lambda f: np.save(f, ROWS)),
    "CSR": lambda _: sparse.csr_matrix(ROWS),
    "CSC": lambda _: sparse.csc_array(ROWS),
    "list of arrays": lambda _: np.array_split(ROWS, 7),
    "generator": lambda _: (part for part in np.array_split(ROWS, 7)),
}
TABLES = {
    "pyarrow": lambda _: TABLE,
    "reader": lambda _: TABLE.to_reader(500),
    "pandas": lambda _: TABLE.to_pandas().set_index(np.arange(3000) ** 2),
    "Polars": lambda _: pl.from_arrow(TABLE),
    "LazyFrame": lambda _: pl.from_arrow(TABLE).lazy(),
    "pattern": lambda p: f"{folder('parquet')(p)}/*",
    "DuckDB": lambda _: duckdb.connect().from_arrow(TABLE),
    "dict": lambda _: TABLE.to_pydict(),
    "function": lambda _: lambda: iter([TABLE[:9], TABLE[9:].select(["c", "a", "b"]).to_pandas()]),
    "dataset": lambda _: pyarrow.dataset.dataset(TABLE),
    "Parquet": lambda p: str(saved(p / "x.parquet", lambda f: pq.write_table(TABLE, f))),
    "Parquet folder": folder("parquet"),
    "Arrow folder": folder("arrow"),
    "CSV folder": folder("csv"),
    "gzipped CSV": lambda p: saved(p / "x.csv.gz", lambda f: TABLE.to_pandas().to_csv(f)),
}


@pytest.mark.parametrize("kind", ARRAYS | TABLES)
def test_every_kind_of_source_gives_the_same_quantiles(kind, tmp_path):
    make = (ARRAYS | TABLES)[kind]
    sketch = aliquot.sketch(make(tmp_path), memory_limit="100kB")
    np.testing.assert_array_equal(sketch.quantiles([0.1234, 0.9876]), EXPECTED)
    assert sketch.names == (tuple("abc") if kind in TABLES else None)


@pytest.mark.parametrize("kind", ARRAYS | TABLES)
def test_every_kind_of_source_keeps_the_contract(kind, tmp_path):
    check_source((ARRAYS | TABLES)[kind](tmp_path))


@pytest.mark.parametrize("kind", ARRAYS | TABLES)
def test_columns_are_chosen_in_order_and_batches_keep_to_the_limit(kind, tmp_path):
    source = open_source((ARRAYS | TABLES)[kind](tmp_path), [2, 0])
    batches = list(source.read("12.8kB"))
    assert max(batch.shape[0] for batch in batches) <= 100
    assert source.n_rows in (None, 3000)
    np.testing.assert_array_equal(aliquot.sketch(batches).quantiles(0.1234), EXPECTED[0, [2, 0]])


@pytest.mark.parametrize("kind", TABLES)
def test_a_filter_may_use_a_column_that_is_not_read(kind, tmp_path):
    sketch = aliquot.sketch(TABLES[kind](tmp_path), ["a"], filter=pc.field("b") < 100)
    chosen = ROWS[ROWS[:, 1] < 100, 0]
    assert (sketch.n_rows, sketch.maximum[0]) == (len(chosen), chosen.max())


@pytest.mark.parametrize("data", [ROWS, ROWS[::2, ::-1], OnlyDLPack()])
def test_arrays_are_not_copied(data):
    assert all(np.shares_memory(batch, ROWS) for batch in open_source(data).read("10kB"))


def test_an_array_on_a_device_stays_there():
    class OnCard:
        shape = (10, 2)
        dtype = np.dtype("f4")
        __dlpack__ = None

        def __dlpack_device__(self):
            return 2, 0

        def __getitem__(self, rows):
            return self

    card = OnCard()
    assert list(open_source(card).read()) == [card]


def test_absent_and_masked_entries_are_missing_and_stored_zeros_are_not():
    matrix = sparse.csr_array(([0.0, 2, 3], [0, 1, 1], [0, 3, 3]), shape=(2, 3))
    sketch = aliquot.sketch(matrix)
    assert (sketch.count.tolist(), sketch.maximum[1], matrix.nnz) == ([1, 1, 0], 5, 3)
    assert aliquot.sketch(np.ma.masked_greater([1, 2, 3], 2)).maximum == [2]


def test_a_wide_sparse_matrix_is_never_made_dense():
    matrix = sparse.eye_array(20_000, 200_000, format="csr")
    assert aliquot.sketch(matrix).count.sum() == 20_000


def test_arrow_types_are_read_as_numbers():
    noon = dt.datetime(1970, 1, 2, 12)
    columns = {
        "boolean": ([True, None], None, 1),
        "dictionary": ([70, None], pa.dictionary(pa.int8(), pa.int64()), 70),
        "nanoseconds": ([noon, None], pa.timestamp("ns"), 129_600),
        "zoned": ([noon, None], pa.timestamp("s", "UTC"), 129_600),
        "date": ([noon.date(), None], None, 86_400),
        "time": ([noon.time(), None], pa.time32("ms"), 43_200),
        "duration": ([dt.timedelta(seconds=1.5), None], None, 1.5),
        "decimal": ([decimal.Decimal("1.25"), None], None, 1.25),
        "half": (np.array([0.5, np.nan], "f2"), None, 0.5),
        "long": ([2**53 - 1, None], None, 2**53 - 1),
        "null": ([None, None], None, np.nan),
    }
    table = pa.table({name: pa.array(values, kind) for name, (values, kind, _) in columns.items()})
    with pytest.warns(aliquot.AliquotWarning, match="left out: 'text'"):
        sketch = aliquot.sketch(table.append_column("text", pa.array(["a", "b"])))
    np.testing.assert_array_equal(sketch.maximum, [value for *_, value in columns.values()])
    assert sketch.count.tolist() == [1] * 10 + [0]


def test_files_with_other_types_and_columns_are_unified(tmp_path):
    for year, table in [(2020, {"x": [1]}), (2021, {"x": [2.5], "y": [7]})]:
        (tmp_path / f"year={year}").mkdir()
        pd.DataFrame(table, index=["i"]).to_parquet(tmp_path / f"year={year}" / "part.parquet")
    sketch = aliquot.sketch(tmp_path)
    assert dict(zip(sketch.names, sketch.maximum, strict=True)) == {"x": 2.5, "year": 2021, "y": 7}
    assert aliquot.sketch(tmp_path, ["year"]).n_rows == 2
    assert aliquot.sketch(tmp_path, ["x"], filter=pc.field("year") == 2020).maximum == [1]


@pytest.mark.parametrize("kind", ["generator", "reader"])
def test_a_second_pass_over_what_can_be_read_once_is_an_error(kind):
    source = open_source((ARRAYS | TABLES)[kind](None))
    assert (source.repeatable, aliquot.sketch(source).n_rows) == (False, 3000)
    with pytest.raises(ValueError, match="can be read only once"):
        aliquot.sketch(source)


def test_a_plugins_source_comes_before_the_built_in_ones():
    class Counting(Source):
        names = ("n",)

        def batches(self, rows):
            yield np.arange(5.0)[:, None]

    class Plugin:
        @aliquot.hookimpl
        def aliquot_open_source(self, data):
            return Counting() if data == "count://" else None

    assert aliquot.sketch("count://", registry=aliquot.Registry(Plugin())).maximum == [4]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (object(), {}, "cannot read rows from a object"),
        ("no/such.csv", {}, "no file or folder 'no/such.csv'"),
        (__file__, {}, "cannot tell the format"),
        (aliquot.sources.Files(__file__, format="parquet"), {}, "cannot read .*test_sources"),
        (np.ones((1, 1, 1)), {}, "1 or 2 axes"),
        (np.array(["a"]), {}, "real numbers"),
        ([[1, 2], [3]], {}, "rows of one length"),
        (iter([]), {}, "no batches"),
        ([ROWS, ROWS[:, :2]], {}, "part 1 has the columns"),
        (TABLE, {"columns": ["z"]}, "no column 'z'; there are 'a', 'b', 'c'"),
        (TABLE, {"columns": ["a", "A"]}, "'a' occurs more than once"),
        (TABLE, {"filter": "a > 1"}, "pyarrow expression"),
        (TABLE, {"filter": pc.field("z") > 1}, "bad filter"),
        (TABLE, {"filter": pc.field("a") > 1, "weight": ROWS[:, 0]}, "weight as a column"),
        (TABLE, {"memory_limit": "lots"}, "a size such as"),
        ({"s": ["x"]}, {}, "no column holds numbers"),
    ],
)
def test_what_cannot_be_read_is_named(data, options, message):
    with pytest.raises(aliquot.AliquotError, match=message):
        aliquot.sketch(data, **options)


def test_a_failure_to_open_one_source_does_not_touch_the_next():
    class Fussy:
        @aliquot.hookimpl
        def aliquot_open_source(self, data):
            return open_source(ROWS[: 1 // data]) if isinstance(data, int) else None

    registry = aliquot.Registry(Fussy())
    with pytest.warns(aliquot.AliquotWarning, match="'Fussy' failed"), pytest.raises(TypeError):
        open_source(0, registry=registry)
    with pytest.raises(ZeroDivisionError):
        open_source(lambda: 1 / 0, registry=registry)
    assert [open_source(data, registry=registry).n_rows for data in (1, ROWS)] == [1, 3000]


def test_sizes_have_their_decimal_and_binary_units():
    sizes = [as_bytes(f"2 {unit}B") for unit in ("k", "M", "G", "Ki", "Mi", "Gi")]
    assert sizes == [2000, 2 * 10**6, 2 * 10**9, 2048, 2 * 1024**2, 2 * 1024**3]


@pytest.mark.parametrize(
    ("moment", "unit", "seconds"),
    [(253402214400 * 10**6, "us", 253402214400), (1, "ns", 1e-9), (-(10**16), "us", -(10**10))],
)
def test_old_parquet_timestamps_do_not_wrap_around(tmp_path, moment, unit, seconds):
    table = pa.table({"t": pa.array([moment, None], f"timestamp[{unit}]")})
    path = tmp_path / "t.pq"
    pq.write_table(table, path, use_deprecated_int96_timestamps=True, store_schema=False)
    assert aliquot.sketch(path).maximum[0] == seconds
    if unit == "us":  # a user's own dataset has settled on nanoseconds
        with pytest.raises(aliquot.InvalidValueError, match="out of bounds"):
            aliquot.sketch(pyarrow.dataset.dataset(path))


def write_numbered_parts(folder, format):
    """Write `part-2` and `part-10`, each with one row that holds its number."""
    write = {"parquet": pq.write_table, "csv": pyarrow.csv.write_csv}[format]
    for number in 2, 10:
        write(pa.table({"x": [number], "y": [0]}), folder / f"part-{number}.{format}")


@pytest.mark.parametrize(("order", "expected"), [("Number", [2, 10]), ("NAME", [10, 2])])
def test_the_order_of_files_may_be_given_in_any_letter_case(tmp_path, order, expected):
    write_numbered_parts(tmp_path, "parquet")
    source = open_source(aliquot.sources.Files(tmp_path, order=order))
    assert pa.Table.from_batches(source.read())["x"].to_pylist() == expected


@pytest.mark.parametrize("format", ["parquet", "csv"])
@pytest.mark.parametrize("filter", [None, pc.field("y") == 0])
def test_the_order_of_files_stays_in_doubt_when_a_source_is_narrowed(tmp_path, format, filter):
    write_numbered_parts(tmp_path, format)
    narrowed = open_source(tmp_path).narrow(["x"], filter)
    with pytest.raises(aliquot.InvalidValueError, match=r"part-10.*part-2.* order='number'"):
        aliquot.sketch(narrowed, weight=np.ones(2))
