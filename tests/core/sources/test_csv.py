import datetime as dt

import pyarrow as pa
import pytest

import aliquot
from aliquot.sources import Files, open_source

CLEAN = (
    "day,city,price,sold\n2024-01-31,Oslo,1.5,true\n2024-02-01,Köln,,false\n2024-02-13,,20,true\n"
)
VALUES = {
    "day": [dt.datetime(2024, 1, 31), dt.datetime(2024, 2, 1), dt.datetime(2024, 2, 13)],
    "city": ["Oslo", "Köln", None],
    "price": [1.5, None, 20],
    "sold": [True, False, True],
}
DAY_FIRST = (
    CLEAN.replace("2024-01-31", "31/01/2024")
    .replace("2024-02-01", "01/02/2024")
    .replace("2024-02-13", "13/02/2024")
)


@pytest.fixture
def read(tmp_path):
    def read(text, columns=None, **options):
        (path := tmp_path / "table.CSV").write_bytes(
            text.encode() if isinstance(text, str) else text
        )
        source = open_source(Files(path, **options), columns)
        return pa.Table.from_batches(source.read(), source.schema).to_pydict()

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("1.5", '"1,5"'),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n,,,\n  \n"),
        "Sales report\n\n" + CLEAN,
        "Sales report,,,\n,,,\n" + CLEAN,
        "Sales, by day\n" + CLEAN,
        CLEAN.replace("true", "TRUE").replace(",,f", ",N/A,F"),
        CLEAN.replace("-", "/"),
        CLEAN.replace("-31", "-31T01:00:00+01:00")
        .replace("-02-01", "-02-01 00:00Z")
        .replace("-13", "-13 00:00:00"),
        "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_files_values(read, text):
    assert read(text) == VALUES


def test_options_settle_what_is_ambiguous(read):
    assert read(DAY_FIRST, date_format="%d/%m/%Y") == VALUES
    assert read(DAY_FIRST, ["PRICE"]) == {"price": VALUES["price"]}
    assert read("a;b\n1,234;5\n", decimal=",") == {"a": [1.234], "b": [5]}
    assert read("1 2\n3 4\n", delimiter=" ", header=False) == {"f0": [1, 3], "f1": [2, 4]}
    assert read("zip\n007\n", text_columns=["zip"]) == {"zip": ["007"]}
    assert read("one,title\na,b\n1,2\n", skip_rows=1) == {"a": [1], "b": [2]}
    assert read("a,b\n") == {"a": [], "b": []}


def test_a_type_is_not_fixed_by_the_first_rows(read):
    assert read("a,b\n" + "1,\n" * 500_000 + "2.5,3\n")["b"][-1] == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DAY_FIRST, "'day' .* '31/01/2024' in row 1 .* date_format="),
        ("a;b\n1,234;5\n", "'a' .* '1,234' in row 1 .* decimal="),
        ("a;b\n1,5;5\n1.234;5\n", "'a' .* in row"),
        ("a,b\n1,2\n3,4\n$5,6\n", r"'\$5' in row 3"),
        ("a,b\n1,2\n3,4\nTotal,6\n", "'Total' in row 3"),
        ("1,2\n3,4\n", "line 1 .* numbers where column names should be"),
        ("a,b\n1,2\n3,4\n5\n6,7\n", "Expected 2 columns, got 1"),
        ("a,b\n1,2,3\n4,5,6\n7,8,9\n", "line 2 .* numbers where"),
        ("a,a\n1,2\n", "'a' occurs more than once"),
        ("Report\nprice\n1\n2\n", "skip_rows="),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("", "no rows"),
    ],
)
def test_what_is_doubtful_is_an_error_that_names_the_cause(read, text, message):
    with pytest.raises(aliquot.InvalidValueError, match=message):
        read(text)
