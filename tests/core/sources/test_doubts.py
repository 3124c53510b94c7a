"""Columns and folders that could be misread give their values, or an error that names the cause."""

from datetime import date
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest

import aliquot
from aliquot.sources import Files, open_source


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(data):
    return pa.Table.from_batches(open_source(data).read())


def column_of(*cells):
    Path("t.csv").write_text("x|n\n" + "".join(f"{cell}|1\n" for cell in cells))
    return "t.csv"


def folder_of(*texts):
    Path("parts").mkdir()
    for number, text in enumerate(texts):
        Path(f"parts/{number}.csv").write_text(text)
    return "parts"


@pytest.mark.parametrize(
    ("pattern", "option"),
    [
        ("CHF 4'7{}", "units"),
        ("4,7{} kr", "units"),
        ("{}JAN2024", "date_format="),
        ("2024. 01. {}.", "date_format="),
        ("2024-01-{} 09:30 EST", "date_format="),
    ],
)
def test_amounts_and_dates_in_rarer_spellings_do_not_become_text(pattern, option):
    path = column_of(*(pattern.format(number) for number in range(10, 30)))
    with pytest.raises(aliquot.InvalidValueError, match=f"'x' .*{option}"):
        read(path)


def test_the_name_of_a_zone_can_only_be_passed_over():
    path = column_of("2024-01-31 09:30 EST")
    with pytest.raises(aliquot.InvalidValueError, match="names of zones"):
        Files(path, date_format="%Y-%m-%d %H:%M %Z")
    times = read(Files(path, date_format="%Y-%m-%d %H:%M EST"))["x"]
    assert times[0].as_py().isoformat() == "2024-01-31T09:30:00"


@pytest.mark.parametrize("n_first", [1, 60_000])
@pytest.mark.parametrize("zones", [("+09:00", ""), ("", "+09:00")])
def test_local_times_are_refused_beside_times_without_a_zone(zones, n_first):
    first, last = (f"2024-01-31 09:30:00{zone}" for zone in zones)
    with pytest.raises(aliquot.InvalidValueError, match="both with a zone and without"):
        read(column_of(*[first] * n_first, last))


def test_files_that_spell_a_column_in_different_ways_do_not_make_it_text():
    days = range(13, 29)
    day_first = "day,n\n" + "".join(f"{day}/01/2024,1\n" for day in days)
    month_first = "day,n\n" + "".join(f"02/{day}/2024,1\n" for day in days)
    with pytest.raises(aliquot.InvalidValueError, match=r"'day' .* several ways.*0.csv.*1.csv"):
        read(folder_of(day_first, month_first))


def test_a_file_with_another_delimiter_does_not_inherit_the_decimal_mark():
    with pytest.raises(aliquot.InvalidValueError, match=r"'x' .*1.csv.* decimal="):
        read(folder_of("x,n\n0.5,1\n12.25,2\n", "x;n\n1.234;1\n2.345;2\n"))


def test_a_hive_folder_whose_files_hold_their_keys_keeps_their_types():
    frame = pl.DataFrame({"day": [date(2024, 1, 1), date(2024, 1, 2)], "n": [1, 2]})
    frame.write_parquet("days", partition_by="day")
    assert read("days").to_pydict() == frame.to_dict(as_series=False)
