import json
import signal
from pathlib import Path

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import aliquot
from aliquot._cli import main


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = (f'{i:05};{2**60 + i};{i % 10},50;"a;{i}"\n' for i in range(20_000))
    (tmp_path / "t.csv").write_text("zip;id;price;note\n" + "".join(lines))
    pq.write_table(pa.table({"n": range(20_000), "x": [None, 1.0] * 10_000}), "t.parquet")


def run(capsys, *arguments):
    assert main([*arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.slow
def test_sketch_prints_a_line_for_each_column(capsys):
    assert main(["sketch", "t.parquet", "-q", "0.5"]) == 0
    header, n, x = (line.split() for line in capsys.readouterr().out.splitlines())
    assert header[:6] == ["column", "count", "missing", "min", "50%", "max"]
    assert n[:7] == ["n", "20,000", "0", "0", "9999", "19999", "exact"]
    assert x == ["x", "10,000", "10,000", "1", "1", "1", "exact", "█"]


def test_saved_sketches_merge_with_each_other_and_with_tables(capsys):
    run(capsys, "sketch", "t.parquet", "-c", "N", "--eps", "0.01", "-o", "a.sketch")
    run(capsys, "sketch", "a.sketch", "a.sketch", "t.parquet", "-o", "b.sketch")
    (column,) = run(capsys, "sketch", "b.sketch")["columns"]
    assert (column["name"], column["count"]) == ("n", 60_000)
    assert abs(column["quantiles"]["0.25"] - 5000) <= 20_000 * column["rank_error"] + 1


@pytest.mark.slow
def test_a_csv_sample_is_the_reservoirs_and_keeps_each_cell_as_written(capsys, tmp_path):
    rows = aliquot.sample(20_000, 50, "reservoir", seed=3).indices
    for output in ("s.csv", "s.parquet"):
        command = f"sample t.csv --size 50 --seed 3 -o {output} --memory-limit 50kB"
        facts = run(capsys, *command.split())
        assert (facts["rows_read"], facts["rows_written"]) == (20_000, 50)
    expected = [f'"{i:05}";"{2**60 + i}";"{i % 10},50";"a;{i}"' for i in rows]
    assert (tmp_path / "s.csv").read_text().splitlines()[1:] == expected
    typed = [
        {"zip": f"{i:05}", "id": 2**60 + int(i), "price": i % 10 + 0.5, "note": f"a;{i}"}
        for i in rows
    ]
    assert pq.read_table("s.parquet").to_pylist() == typed


@pytest.mark.parametrize("sampler", ["uniform", "chunked", "bernoulli"])
def test_a_table_of_known_length_takes_any_sampler(capsys, sampler):
    run(capsys, "sample", "t.parquet", "--rate", "0.1", "--sampler", sampler, "-o", "s.arrow")
    expected = aliquot.sample(20_000, rate=0.1, sampler=sampler).indices
    np.testing.assert_array_equal(pa.ipc.open_file("s.arrow").read_all()["n"], expected)


def test_a_size_past_the_end_takes_every_row_and_says_so(capsys):
    assert main(["sample", "t.csv", "-n", "99999", "-o", "s.tsv"]) == 0
    out, err = capsys.readouterr()
    assert "20,000 of 20,000" in out
    assert "only 20,000 rows" in err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("sample t.csv -n 5 -o ./t.csv", "would overwrite the input"),
        ("sample t.csv -n 5 -o link.csv", "would overwrite the input"),
        ("sketch t.parquet -o t.parquet", "would overwrite the input"),
        ("sample . -n 5 -o s.csv", "become part of it"),
        ("sample t.csv -n 5 -o none/s.csv", "a folder that exists"),
        ("sample t.csv -n 5 -o s.xlsx", "must end in"),
        ("sample t.csv -o s.csv", "--size"),
        ("sample lists.parquet -n 1 -o t.csv", "cannot write t.csv"),
        ("sketch t.csv --decimal . -c price", "'0,50' in row 1"),
        ("sketch t.csv -c note", "'note' holds string"),
    ],
)
def test_a_mistake_is_one_line_and_changes_no_file(capsys, tmp_path, arguments, cause):
    (tmp_path / "link.csv").symlink_to("t.csv")
    pq.write_table(pa.table({"list": [[1]]}), "lists.parquet")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert main(arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("role", "sampler", "column", "values"),
    [
        ("label", "stratified", "price", np.arange(20_000) % 10 + 0.5),
        ("group", "group", "id", 2**60 + np.arange(20_000)),
        ("weight", "weighted", "PRICE", np.arange(20_000) % 10 + 0.5),
    ],
)
def test_a_column_brings_the_sampler_that_reads_it(capsys, role, sampler, column, values):
    run(capsys, "sample", "t.csv", "--rate", "0.1", f"--{role}", column, "-o", "s.parquet")
    rows = aliquot.sample(20_000, rate=0.1, sampler=sampler, **{role: values}).indices
    np.testing.assert_array_equal(pq.read_table("s.parquet")["id"], 2**60 + rows)


def test_a_formula_is_named_or_escaped_and_a_number_is_neither(capsys, tmp_path):
    (tmp_path / "f.csv").write_text("@name,n\n=1+1,-3.5\nplain,+4\n")
    assert main(["sample", "f.csv", "-n", "2", "-o", "s.csv"]) == 0
    assert "--escape-formulas" in capsys.readouterr().err
    assert (tmp_path / "s.csv").read_text() == '"@name","n"\n"=1+1","-3.5"\n"plain","+4"\n'
    assert main(["sample", "f.csv", "-n", "2", "-o", "s.csv", "--escape-formulas"]) == 0
    assert not capsys.readouterr().err
    assert (tmp_path / "s.csv").read_text() == """"'@name","n"\n"'=1+1","-3.5"\n"plain","+4"\n"""


@pytest.mark.parametrize(
    "arguments",
    ["sketch \x1b[2J.csv", "sketch no\x1b.csv", "sample t.csv -n 1 -o \x1b[2J.tsv", "sketch -\x1b"],
)
def test_terminal_escapes_are_shown_and_not_obeyed(capsys, tmp_path, arguments):
    (tmp_path / "\x1b[2J.csv").write_text("\x1b[2Ja,b\n1,2\n\x1b[2J\n3,4\n")
    main(arguments.split(" "))
    shown = "".join(capsys.readouterr())
    assert "\x1b" not in shown
    assert r"\x1b" in shown


def test_a_parquet_footer_that_miscounts_is_not_trusted(capsys, tmp_path):
    pq.write_table(pa.table({"n": range(60)}), "z.parquet", row_group_size=30)
    stored = (tmp_path / "z.parquet").read_bytes()
    total = b"\x16\x78\x19"  # Thrift: an i64 field of 60, and then the list of row groups
    (tmp_path / "z.parquet").write_bytes(stored.replace(total, b"\x16\x00\x19"))
    assert pq.read_metadata("z.parquet").num_rows == 0
    assert run(capsys, "sample", "z.parquet", "--rate", "1", "-o", "s.csv")["rows_written"] == 60


def test_a_sample_keeps_an_index_without_a_name_and_rows_that_are_one_null(capsys, tmp_path):
    (tmp_path / "frame.csv").write_text(",a\nr1,1\nr2,2\n")
    run(capsys, "sample", "frame.csv", "-n", "2", "-o", "out.csv")
    assert (tmp_path / "out.csv").read_text().replace('"', "") == ",a\nr1,1\nr2,2\n"
    pq.write_table(pa.table({"x": [1, None, 3]}), "nulls.parquet")
    run(capsys, "sample", "nulls.parquet", "-n", "3", "-o", "out.csv")
    (batch,) = aliquot.sources.open_source("out.csv").read()
    assert batch["x"].to_pylist() == [1, None, 3]


def test_a_column_of_records_is_no_label(capsys):
    pq.write_table(pa.table({"x": [{"a": 1}, {"a": 2}]}), "records.parquet")
    assert main(["sample", "records.parquet", "-n", "1", "--label", "x", "-o", "out.arrow"]) != 0
    assert "there is no column 'x'; there are 'x.a'" in capsys.readouterr().err


def test_the_fields_of_records_are_columns_and_stay_nested_in_a_sample(capsys):
    rows = [{"id": n, "size": {"width": n, "of": {"lid": 2.5 * n}}} for n in range(1, 5)]
    pq.write_table(pa.Table.from_pylist(rows), "boxes.parquet")
    assert main(["sketch", "boxes.parquet", "--json"]) == 0
    columns = json.loads(capsys.readouterr().out)["columns"]
    maxima = {column["name"]: column["max"] for column in columns}
    assert maxima == {"id": 4, "size.width": 4, "size.of.lid": 10}
    assert main(["sample", "boxes.parquet", "-n", "4", "-o", "out.parquet"]) == 0
    assert pq.read_table("out.parquet").select(["id", "size"]).to_pylist() == rows


def test_a_row_of_units_is_not_sampled(capsys):
    Path("units.csv").write_text("price,weight\nEUR,kg\n" + "1.5,20\n" * 30)
    assert main(["sample", "units.csv", "-n", "31", "-o", "out.parquet"]) != 0
    assert "words such as 'EUR'" in capsys.readouterr().err


def test_an_infinite_value_is_shown_in_the_table(capsys):
    Path("values.csv").write_text("x\n1.5\ninf\n2.5\n")
    assert main(["sketch", "values.csv"]) == 0
    assert {"1.5", "2.5", "inf"} <= set(capsys.readouterr().out.split())


def test_dates_and_numbers_in_separate_files_are_not_sketched_together(capsys):
    Path("dates.csv").write_text("day,n\n2024-01-31,1\n")
    Path("serial.csv").write_text("day,n\n45322,1\n")
    assert main(["sketch", "dates.csv", "serial.csv"]) != 0
    assert "'day' holds numbers, and dates or timestamps in an earlier" in capsys.readouterr().err


def test_a_sample_of_local_times_keeps_their_offset(capsys):
    Path("times.csv").write_text("at,n\n2024-01-31 09:30:00-05:00,1\n")
    run(capsys, "sample", "times.csv", "-n", "1", "-o", "out.parquet")
    assert pq.read_table("out.parquet")["at"][0].as_py().isoformat() == "2024-01-31T09:30:00-05:00"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_that_a_library_turns_into_its_own_error_is_still_one(capsys, number):
    @click.command()
    def search():
        try:
            signal.raise_signal(number)
        except KeyboardInterrupt:
            raise pa.ArrowInvalid("External error: KeyboardInterrupt") from None

    class Plugin:
        @aliquot.hookimpl
        def aliquot_commands(self):
            return [search]

    previous = signal.signal(number, signal.SIG_DFL)  # a background job may have it ignored
    try:
        assert main(["search"], aliquot.Registry(Plugin())) == 128 + number
    finally:
        signal.signal(number, previous)
    assert capsys.readouterr().err == "aliquot: error: interrupted\n"
