import csv
import datetime as dt
import io
import warnings

import pyarrow as pa
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import aliquot
from aliquot.sources import Files, open_source
from aliquot.sources._numbers import as_ids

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
        path = tmp_path / "table.CSV"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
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
        DAY_FIRST,
        CLEAN.replace("1.5", "$1.50").replace(",20,", ",$20,"),
        CLEAN.replace("-31", "-31T01:00:00+01:00")
        .replace("-02-01", "-02-01 00:00Z")
        .replace("-13", "-13 00:00:00 UTC"),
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
    assert read("a;b\n1.250,5;1.200\n") == {"a": [1250.5], "b": [1200]}
    assert read("a,b\n" + '1,"x|y\nz|w"\n' * 2) == {"a": [1, 1], "b": ["x|y\nz|w"] * 2}
    assert read("a,b\n") == {"a": [], "b": []}


def test_options_are_taken_at_their_word(read):
    assert read("ann,\nbob,3\n", header=False) == {"f0": ["ann", "bob"], "f1": [None, 3]}
    assert read("day,n\n20240304,123411\n", date_format="%Y%m%d") == {
        "day": [dt.datetime(2024, 3, 4)],
        "n": [123411],
    }
    assert read("t,n\n24 03 04 1.5,1\n", date_format="%y %m %d %S.%f")["t"] == [
        dt.datetime(2024, 3, 4, 0, 0, 1, 500_000)
    ]
    with pytest.raises(aliquot.InvalidValueError, match="unknown encoding 'rot13'"):
        read(CLEAN, encoding="rot13")


def test_between_commas_a_point_is_a_decimal_point_unless_the_file_has_decimal_commas(read):
    assert read("lat,phone\n48.856,612.345.678\n")["lat"] == [48.856]
    with pytest.raises(aliquot.InvalidValueError, match=r"'lat' .* two ways .* decimal="):
        read('lat,tags\n48.856,"1,2"\n')
    assert read('lat,tags\n48.856,"1,2"\n', ["lat"], decimal=".")["lat"] == [48.856]


@pytest.mark.parametrize("delimiter", ";,\t")
def test_points_that_may_mark_thousands_are_an_error_that_an_option_settles(read, delimiter):
    text = "town;people\nAu;950\nBad;1.234\nCelle;69.540\n".replace(";", delimiter)
    with pytest.raises(aliquot.InvalidValueError, match=r"'people' .* '1\.234' .* decimal="):
        read(text)
    assert read(text, decimal=",")["people"] == [950, 1234, 69540]
    assert read(text, decimal=".")["people"] == [950, 1.234, 69.54]


def test_rows_between_two_stray_quotes_are_refused_unless_they_are_meant(read):
    text = 'x,note\n0,a\n1,"5 inch\n2,b\n3,6 inch"\n4,c\n'
    with pytest.raises(aliquot.InvalidValueError, match=r"row 2 .* has 2 lines .* quoted_rows="):
        read(text)
    assert read(text, quoted_rows=True)["x"] == [0, 1, 4]


@pytest.mark.parametrize("text", ["the,1,161,396\nof,593\n", "the 1 161 396\nof 593\nto 7\n"])
def test_a_vocabularys_thousands_are_not_taken_for_part_of_the_word(tmp_path, text):
    path = tmp_path / "words.txt"
    path.write_text(text)
    with pytest.raises(aliquot.InvalidValueError, match=r"line 1 .* thousands"):
        aliquot.candidates.FixedUnigram.from_file(path)


def test_a_second_header_is_no_row_of_data(read):
    rows = "Au,1.5,20\n" * 30
    with pytest.raises(aliquot.InvalidValueError, match=r"words such as 'EUR' .* units"):
        read("town,price,weight\n,EUR,kg\n" + rows)
    grouped = "Place,Money,Size\ntown,price,weight\n" + rows
    with pytest.raises(aliquot.InvalidValueError, match=r"words such as 'price' .* skip_rows=1"):
        read(grouped)
    assert read(grouped, skip_rows=1)["price"] == [1.5] * 30


def test_a_type_is_not_fixed_by_the_first_rows(read):
    assert read("a,b\n" + "1,\n" * 500_000 + "2.5,3\n")["b"][-1] == 3


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("day,n\n01/01/2024,1\n01/02/2024,2\n", "'day' .* '01/02/2024' in row 2 .* date_format="),
        ("day,n\n01/31/24,1\n", "'01/31/24' in row 1 .* date_format="),
        ("day,n\n1 Jan 2024,1\n2 Jan 2024,1\n30 Feb 2024,2\n", "'30 Feb 2024' in row 3"),
        ("a,b\n4 Mar 2024,01/02/2024\n", "'01/02/2024' in row 1 .* two ways"),
        ("a,b\n5%,1\n", "'5%' in row 1 .* without units"),
        ("a;b\n1,5;52.520\n", "'52.520' in row 1 .* two ways"),
        ("x,note\n" + "2,b\n" * 300 + '1,"5 inch\n' + "2,b\n" * 9000, "line 302 .* quote"),
        ('x,note\n1,"5 inch\n2,b\n3,"6 inch\n4,c\n', "line 2 .* quote"),
        ("x,note\n" + "2,b\n" * 10 + "1," + "a" * 2_200_000 + "\n", "line 12 .* over 1 MiB"),
        ("a,b\n1,2\n3,4\n\nSource: a survey\n", "line 5 .* skip_footer="),
        ("a,b\n1,Köln\n".encode("cp1252"), "not UTF-8.* encoding="),
        ("a;b\n1,234;5\n", "'a' .* '1,234' in row 1 .* decimal="),
        ("a;b\n1,5;5\n1.234;5\n", "'a' .* in row"),
        ("a,b\n1,2\n3,4\n5 kg,6\n", "'5 kg' in row 3"),
        ("a,b\n1,2\n3,4\nTotal,6\n", "'Total' in row 3"),
        ("1,2\n3,4\n", "line 1 .* numbers where column names should be"),
        ("a,b\n1,2\n3,4\n5\n6,7\n", "Expected 2 columns, got 1"),
        ("a,b\n1,2,3\n4,5,6\n7,8,9\n", "line 1 .* a row that the next ones do not fit"),
        ("a,a\n1,2\n", "'a' occurs more than once"),
        ("Report\nprice\n1\n2\n", "skip_rows="),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        ("", "no rows"),
        ("name,age\nann,31,\nbob,32,\n", "line 1 .* is a title, or a row"),
        ('name, city, age\nann, "Paris, FR", 31\nbob, "Rome, IT", 32\n', "line 1 .* is a title"),
        ("name,city\nr1,ann,Paris\nr2,bob,Rome\n", "line 1 .* is a title"),
        ("tags\na;b\nc;d\ne;f\n", "line 1 .* is a title"),
        ("name,\nann,\nbob,\n", "is a title"),
        ("7,\n2,3\n", "line 1 .* numbers where"),
        ("a\n" + "7\n" * 1000 + "".join(f"<{i}\n" for i in range(11)), "'<0' in row 1,001"),
        ("a,b\n$5,1\n$6,1\n€5,1\n", "'€5' in row 3"),
        ("a,b\n" + "2024-01-01 1:00 am,1\n" * 2 + "2024-01-01 13:00 am,1\n", "in row 3"),
        ("a,b\n" + "2024-01-01 01:00+01,1\n" * 2 + "2024-01-01 01:00+99,1\n", "in row 3"),
        ("lat;phone\n48.856;612.345.678\n", "'48.856' in row 1 .* two ways"),
    ],
    ids=lambda value: repr(value[:40]),
)
def test_what_is_doubtful_is_an_error_that_names_the_cause(read, text, message):
    with pytest.raises(aliquot.InvalidValueError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,250.50", "\u22123.75", "(12)", "+4", "1,000"], [1250.5, -3.75, -12, 4, 1000]),
        (["1.250,50", "-3,75 €", "1\u202f000", "2.000"], [1250.5, -3.75, 1000, 2000]),
        (["1'250.5", "7-", "1e3", "-inf"], [1250.5, -7, 1000, -float("inf")]),
        (["Mar 4 2019", "March 5th, 2019"], [dt.datetime(2019, 3, 4), dt.datetime(2019, 3, 5)]),
        (["31 Jan 2024", "01-FEB-2024"], [dt.datetime(2024, 1, 31), dt.datetime(2024, 2, 1)]),
        (
            ["1/2/2024 12:05 AM", "1/13/2024 1:00:01.5 pm"],
            [dt.datetime(2024, 1, 2, 0, 5), dt.datetime(2024, 1, 13, 13, 0, 1, 500_000)],
        ),
        (
            ["1969-12-31T23:30-01:30", "2024-02-29"],
            [dt.datetime(1970, 1, 1, 1), dt.datetime(2024, 2, 29)],
        ),
        (["2020-01-01T05"], [dt.datetime(2020, 1, 1, 5)]),
        (["$1", "-nan"], [1, None]),
        ([str(2**60 + 1), "1.0"], [2**60 + 1, 1]),
        *(([str(n), "7"], [n, 7]) for n in (2**60 + 1, -(2**63), 2**64 - 1, 10**30 + 1)),
    ],
)
def test_a_spelling_that_leaves_no_doubt_is_read(read, cells, values):
    assert read("x,n\n" + "".join(f'"{cell}",1\n' for cell in cells))["x"] == values


@pytest.mark.parametrize(
    "cells",
    [
        ["1.2.3", "1.10.0"],
        ["192.168.100.200", "172.200.100.101"],
        ["555-123-4567", "(555) 123"],
        ["10-20-30", "12 Main 1000"],
        ["0x1F", "0x20"],
        ["1,2,3", "4,5"],
        ["2024-13-45", "2024-00-00"],
        [*map(str, range(30)), *(f"A/5 {i}" for i in range(12))],
        ["a" * 140_000, "x,,\n" * 70_000 + "y"],
        ['5" nail', 'say ""hi""'],
    ],
    ids=lambda cells: cells[0][:20],
)
def test_text_that_resembles_a_value_is_text(read, cells):
    text = io.StringIO()
    csv.writer(text).writerows([("x", "n"), *((cell, 1) for cell in cells)])
    assert read(text.getvalue())["x"] == cells


def test_rows_that_say_nothing_of_a_spelling_do_not_fix_it(read):
    assert read("a,b\n" + "1,\n" * 400_000 + "2,hello\n")["b"][-2:] == [None, "hello"]
    days = read("a,b\n" + "1,01/02/2024\n" * 100_000 + "2,01/13/2024\n")["b"]
    assert days[0] == dt.datetime(2024, 1, 2)


def test_long_ids_that_come_late_keep_their_digits(tmp_path):
    ids = [*range(300_000), 2**60, 2**60 + 1]
    path = tmp_path / "t.csv"
    path.write_text("id\n" + "\n".join(map(str, ids)))
    parts = [batch["id"] for batch in open_source(path).read("1MB")]
    assert as_ids(parts, "id").tolist() == ids


def test_a_total_is_named_and_can_be_left_out(read, tmp_path):
    text = "item,n\na,1\nb,5\n\nTotal,6\n,\n"
    with pytest.raises(aliquot.InvalidValueError, match=r"line 5 .*'Total,6'.* skip_footer=1"):
        read(text)
    assert read(text, skip_footer=0)["n"] == [1, 5, 6]
    assert read(text + "Made on Monday", skip_footer=2)["n"] == [1, 5]
    path = tmp_path / "words.csv"
    path.write_text(text.partition("\n")[2])
    with pytest.raises(aliquot.InvalidValueError, match=r"line 4 .*'Total,6'.* skip_footer=1"):
        aliquot.candidates.FixedUnigram.from_file(path)
    assert aliquot.candidates.FixedUnigram.from_file(path, skip_footer=0).range_max == 3
    assert aliquot.candidates.FixedUnigram.from_file(path, skip_footer=1).range_max == 2


def test_other_encodings_and_impossible_days_under_options(read):
    assert read(CLEAN.encode("utf-16"), encoding="utf-16") == VALUES
    with pytest.raises(aliquot.InvalidValueError, match="'30/02/24' in row 2"):
        read("a,b\n02/03/24,1\n30/02/24,1\n01/01/24,1\n", date_format="%d/%m/%y")


WORDS = st.text('ab,;|\t"\n\r é1.', max_size=8).map(lambda text: f"x{text}x")
CELLS = [
    WORDS,
    st.floats(allow_nan=False),
    st.integers(-(2**63), 2**63 - 1),
    st.booleans(),
    st.datetimes(dt.datetime(1000, 1, 1)),
    WORDS | st.none(),
    st.integers(0, 10**6) | st.none(),
]


@pytest.mark.slow
@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_any_table_reads_back_whole_however_it_is_written_and_split(tmp_path_factory, data):
    kinds = data.draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=4))
    rows = data.draw(st.lists(st.tuples(st.integers(0, 99), *kinds), min_size=1, max_size=12))
    names = [f"c{i}" for i in range(len(kinds) + 1)]
    folder = tmp_path_factory.mktemp("csv")
    dialect = {
        "delimiter": data.draw(st.sampled_from(",;|\t")),
        "quoting": data.draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
    }
    cut = data.draw(st.integers(0, len(rows)))
    for name, part in ("a.csv", rows[:cut]), ("b.csv", rows[cut:]):
        with (folder / name).open("w", newline="", encoding="utf-8") as file:
            csv.writer(file, **dialect).writerows([names, *part])
    with warnings.catch_warnings(action="ignore"):
        batches = open_source(folder).read(data.draw(st.integers(1, 2000)))
        assert [tuple(row.values()) for batch in batches for row in batch.to_pylist()] == rows


@pytest.mark.slow
@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from([*'a1.,;"\n\r\t -/\0é', "2024-01-01", "e9", "Total", "\ufeff"])),
    st.sampled_from([{}, {"header": False}, {"skip_rows": 1}, {"skip_footer": 1}]),
)
def test_any_text_is_read_or_refused(read, tmp_path, pieces, options):
    def as_words():
        aliquot.candidates.FixedUnigram.from_file(tmp_path / "table.CSV")

    for call in lambda: read("".join(pieces), **options), as_words:
        with warnings.catch_warnings(action="ignore", category=aliquot.AliquotWarning):
            refusal = "table.CSV"
            try:
                call()
            except aliquot.AliquotError as error:
                refusal = str(error)
        assert any(cause in refusal for cause in ("table.CSV", "column", "weight"))
